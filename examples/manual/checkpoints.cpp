#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  CpuMatrix w(1, 1), g(1, 1);
  g.assign(1);

  Optimizer first(Sgd{.learningRate = 0.1, .momentum = 0.5});
  first.add("w", w, g);
  first.step();
  first.save("run.safetensors");

  // Later, perhaps in another process: add the same parameters, and load.
  w.zero();
  Optimizer second(Sgd{});
  second.add("w", w, g);
  second.load("run.safetensors");  // the weights, the momentum, the settings and the step count
  second.step();
  std::printf("%.2f\n", w.getElement(0, 0));  // prints -0.25
}
