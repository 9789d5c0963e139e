#include "Line.h"

int main() {
  using namespace gradstep;
  Line line;
  CpuMatrix weight(2, 1), m(2, 1), v(2, 1), bias(1, 1);

  for (int t = 1; t <= 400; ++t) {
    line.backward(weight, bias);
    adamApply(weight, line.weightGrad, m, v, 0.9, 0.999, std::pow(0.9, t), std::pow(0.999, t), 1e-8,
              0.1);
    sgdApply(bias, line.biasGrad, /*learningRate=*/0.2);
  }
  Line::print(weight, bias);  // prints y = 2.00 x0 -3.00 x1 +0.50
}
