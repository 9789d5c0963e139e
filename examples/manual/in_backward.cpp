#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  CpuMatrix first(64, 64), second(64, 64);
  CpuMatrix buffer(64, 64);  // holds one gradient at a time

  Optimizer optimizer(Sgd{.learningRate = 0.1});
  optimizer.addWithoutGrad("first", first);
  optimizer.addWithoutGrad("second", second);

  optimizer.beginStep();               // takes the same options as step()
  buffer.assign(2);                    // the backward pass through the second layer
  optimizer.update("second", buffer);  // after the pass has finished reading that weight
  buffer.assign(3);                    // the backward pass through the first layer
  optimizer.update("first", buffer);
  optimizer.endStep();

  std::printf("%.1f %.1f\n", first.getMax(), second.getMax());  // prints -0.3 -0.2
}
