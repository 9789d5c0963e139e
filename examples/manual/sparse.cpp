#include <gradstep/gradstep.h>

#include <cstdio>

int main() {
  using namespace gradstep;
  CpuMatrix table(100'000, 8);
  Optimizer optimizer(Sgd{.learningRate = 0.1});
  optimizer.addSparse("embedding", table);

  const int64_t tokens[] = {7, 42, 7};  // the rows that this batch has read
  CpuMatrix gradRows(3, 8);             // one gradient row for each of them
  gradRows.assign(1);
  optimizer.setSparseGrad("embedding", CpuMatrixT<int64_t>(tokens, 1, 3), gradRows);
  optimizer.step();

  std::printf("%.1f %.1f\n", table.getElement(7, 0), table.getElement(42, 0));  // prints -0.2 -0.1
}
