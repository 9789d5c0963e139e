#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  CpuMatrix w(1, 1), g(1, 1), squareAvg(1, 1);
  g.assign(2);

  // torch.optim.RMSprop(params, lr=0.1, alpha=0.5), after 100 steps
  Optimizer optimizer(TorchRmsprop{.learningRate = 0.1, .alpha = 0.5});
  optimizer.add("w", w, g);
  squareAvg.assign(28);  // state["square_avg"]
  optimizer.writeState("w", "meanSquare", squareAvg);
  optimizer.setStepCount("w", 100);  // state["step"]

  optimizer.step();
  std::printf("%.2f\n", w.getElement(0, 0));  // prints -0.05
}
