#include <gradstep/gradstep.h>

#include <cstdio>

using namespace gradstep;

CpuMatrix train(int threads) {
  setNumThreads(threads);
  CpuMatrix w(1000, 1000), g(1000, 1000);
  Optimizer optimizer(AdamW{});
  optimizer.add("w", w, g);
  for (uint64_t step = 0; step < 5; ++step) {
    g.randomizeNormal(0, 1, /*seed=*/step);
    optimizer.step();
  }
  return w;
}

int main() {
  CpuMatrix difference = train(1);
  difference.add(train(7), -1);
  std::printf("%g\n", difference.getAbsMax());  // prints 0
}
