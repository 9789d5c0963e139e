#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  CpuMatrix w(1, 1), g(1, 1);
  Optimizer optimizer(Prodigy{});  // no learning rate to tune
  optimizer.add("w", w, g);

  for (int step = 0; step < 500; ++step) {
    g.copyFrom(w);  // the gradient of (w - 300)^2 / 2
    g.addScalar(-300);
    optimizer.step();
  }
  std::printf("%.1f\n", w.getElement(0, 0));  // prints 300.0
}
