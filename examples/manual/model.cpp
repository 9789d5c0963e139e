#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  CpuMatrix weight(4, 5), weightGrad(4, 5), bias(1, 4), biasGrad(1, 4);

  Optimizer optimizer(AdamW{.learningRate = 0.01, .weightDecay = 0.1});
  optimizer.add("fc.weight", weight, weightGrad);
  optimizer.add("fc.bias", bias, biasGrad, {.weightDecay = 0.0});
  optimizer.setSchedule(Schedule::cosine(1000).withWarmup(10));

  weightGrad.assign(1);  // your backward pass goes here
  biasGrad.assign(2);
  const StepReport report = optimizer.step({.maxGradNorm = 1.0, .zeroGrad = true});

  std::printf("norm %g\n", report.gradNorm());      // prints norm 6
  std::printf("rate %g\n", report.learningRate());  // prints rate 0.001
}
