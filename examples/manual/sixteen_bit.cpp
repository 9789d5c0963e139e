#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  CpuMatrixT<bfloat16> w(1, 1), g(1, 1);
  w.assign(bfloat16(1.0F));
  g.assign(bfloat16(1.0F));

  // Each step is too small to change a bfloat16 of 1, but none is lost.
  Optimizer optimizer(Sgd{.learningRate = 0.001});
  optimizer.add("w", w, g);
  for (int step = 0; step < 250; ++step) optimizer.step();
  std::printf("%g\n", float(w.getElement(0, 0)));  // prints 0.75
}
