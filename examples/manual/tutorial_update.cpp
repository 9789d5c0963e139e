#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  float weights[] = {1, 1};
  const float gradient[] = {3, -4};

  gradstep::CpuMatrix w(weights, 1, 2), g(gradient, 1, 2);  // these borrow your arrays
  gradstep::CpuMatrix m(1, 2), v(1, 2);                     // Adam's state, which starts at zero

  gradstep::adamApply(w, g, m, v, /*beta1=*/0.9, /*beta2=*/0.999, /*beta1Power=*/0.9,
                      /*beta2Power=*/0.999, /*epsilon=*/1e-8, /*learningRate=*/0.1);
  std::printf("%.2f %.2f\n", weights[0], weights[1]);  // prints 0.90 1.10
}
