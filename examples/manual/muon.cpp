#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  CpuMatrix hidden(2, 2), hiddenGrad(2, 2), bias(1, 2), biasGrad(1, 2);

  Optimizer optimizer(AdamW{.learningRate = 3e-4});
  optimizer.addGroup("matrices", Muon{.learningRate = 0.02});
  optimizer.add("fc.weight", hidden, hiddenGrad, {.group = "matrices"});
  optimizer.add("fc.bias", bias, biasGrad, {.weightDecay = 0.0});

  // One direction's gradient is 100 times the other's, and yet their steps come out alike.
  hiddenGrad.setElement(0, 0, 100);
  hiddenGrad.setElement(1, 1, 1);
  optimizer.step({.maxGradNorm = 1.0});
  std::printf("%.3f\n", hidden.getElement(0, 0));  // prints -0.014
  std::printf("%.3f\n", hidden.getElement(1, 1));  // prints -0.014
}
