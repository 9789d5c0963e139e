#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  CpuMatrix w(1, 1), g(1, 1), m(1, 1), v(1, 1);
  g.assign(4);

  // With a function, you keep the state and count the steps.
  adamwApply(w, g, m, v, AdamW{.learningRate = 0.1}, /*step=*/1);
  std::printf("%.2f\n", w.getElement(0, 0));  // prints -0.10

  // An Optimizer does both for you. It takes a settings struct, or a name and a rate.
  Optimizer optimizer(Sgd{.learningRate = 0.1, .momentum = 0.9});
  optimizer.add("w", w, g);
  optimizer.step();
  std::printf("%.2f\n", w.getElement(0, 0));  // prints -0.50
}
