#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  CpuMatrix w(1000, 1024), g(1000, 1024);

  Optimizer optimizer(AdamW{}, {.stateStorage = StateStorage::k8Bit});
  optimizer.add("w", w, g);
  optimizer.step();

  const double bytes = double(optimizer.stateBytes()) / double(w.getElementCnt());
  std::printf("%.2f bytes a parameter\n", bytes);  // prints 2.03 bytes a parameter
}
