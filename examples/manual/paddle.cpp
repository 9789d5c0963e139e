#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  CpuMatrix input(1, 4), output(1, 4);
  input.assign(-2);
  input.setElement(0, 0, 3);
  output.relu(input);                    // was: input.relu(output)
  std::printf("%g\n", output.getSum());  // prints 3

  // The updates keep their names and the order of their arguments.
  CpuMatrix value(1, 4), mom(1, 4), accumBuffer(1, 4), accum(1, 4), lr(1, 4);
  adagradApply(value, /*grad=*/input, mom, accumBuffer, accum, lr, /*epsilon=*/1e-6,
               /*learningRate=*/0.1, /*momentum=*/0, /*decayRate=*/0);
  std::printf("%.1f\n", value.getElement(0, 0));  // prints -0.1
}
