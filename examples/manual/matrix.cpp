#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  const float inputs[] = {1, 0, 0, 2};          // two samples of two features
  const float weights[] = {0, 0, 1, 0, 1, -1};  // two features by three classes
  const CpuMatrix x(inputs, 2, 2), w(weights, 2, 3);

  CpuMatrix y(2, 3);
  y.mul(x, w);   // the logits
  y.softmax(y);  // along each row, in place
  CpuMatrixT<int32_t> best(2, 1);
  best.rowArgMax(y);

  std::printf("%d %d\n", best.getElement(0, 0), best.getElement(1, 0));  // prints 2 1
  std::printf("%.3f\n", y.getElement(0, 2));                             // prints 0.576
}
