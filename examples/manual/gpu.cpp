#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  const Device device = gpuAvailable() ? Device::gpu(0) : Device::cpu();
  BaseMatrix w(256, 784, device), g(256, 784, device);
  g.assign(1);

  Optimizer optimizer(AdamW{.learningRate = 0.1});
  optimizer.add("w", w, g);
  optimizer.step({.maxGradNorm = 1.0});  // on a GPU, this queues the work and returns

  std::printf("%.2f\n", w.getMax());  // prints -0.10
}
