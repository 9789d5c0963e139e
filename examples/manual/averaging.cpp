#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  CpuMatrix w(1, 1), g(1, 1);
  g.assign(-1);
  Optimizer optimizer(Sgd{.learningRate = 1});
  optimizer.add("w", w, g);
  optimizer.keepAverage(/*decay=*/0.5);

  for (int step = 0; step < 3; ++step) optimizer.step();  // w is 1, then 2, then 3

  optimizer.eval();                         // puts the average in w, for you to test the model
  std::printf("%g\n", w.getElement(0, 0));  // prints 2.25
  optimizer.train();                        // puts the latest weights back
  std::printf("%g\n", w.getElement(0, 0));  // prints 3
}
