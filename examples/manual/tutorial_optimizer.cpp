#include "Line.h"

int main() {
  using namespace gradstep;
  Line line;
  CpuMatrix weight(2, 1), bias(1, 1);

  Optimizer optimizer(Adam{.learningRate = 0.1});
  optimizer.addGroup("biases", Sgd{.learningRate = 0.2});
  optimizer.add("weight", weight, line.weightGrad);
  optimizer.add("bias", bias, line.biasGrad, {.group = "biases"});
  optimizer.setSchedule(Schedule::cosine(380).withWarmup(20));

  for (int step = 0; step < 400; ++step) {
    line.backward(weight, bias);
    optimizer.step({.maxGradNorm = 1.0});
  }
  Line::print(weight, bias);  // prints y = 2.00 x0 -3.00 x1 +0.50
}
