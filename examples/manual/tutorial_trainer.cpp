#include "Line.h"

using namespace gradstep;

/// Trains up to that step, from the checkpoint if there is one.
void train(int64_t lastStep, const std::filesystem::path& checkpoint) {
  Line line;
  CpuMatrixT<bfloat16> weight(2, 1), bias(1, 1);

  Optimizer optimizer(Adam{.learningRate = 0.1});
  optimizer.addGroup("biases", Sgd{.learningRate = 0.2});
  optimizer.add("weight", weight, line.weightGrad);
  optimizer.add("bias", bias, line.biasGrad, {.group = "biases"});
  optimizer.setSchedule(Schedule::cosine(380).withWarmup(20));

  if (std::filesystem::exists(checkpoint)) optimizer.load(checkpoint);
  std::printf("from step %d\n", int(optimizer.stepCount()));

  for (int64_t step = optimizer.stepCount(); step < lastStep; ++step) {
    line.backward(weight.cast<float>(), bias.cast<float>());
    optimizer.step({.maxGradNorm = 1.0});
  }
  optimizer.save(checkpoint);
  if (lastStep == 400) Line::print(weight.cast<float>(), bias.cast<float>());
}

int main() {
  train(30, "line.safetensors");   // prints from step 0
  train(400, "line.safetensors");  // prints from step 30
                                   // prints y = 2.00 x0 -3.00 x1 +0.50
  std::filesystem::remove("line.safetensors");
}
