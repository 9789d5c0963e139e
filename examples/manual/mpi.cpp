#include <gradstep/ShardedOptimizer.h>

#include <cstdio>

void train(int rank) {
  using namespace gradstep;
  CpuMatrix w(100, 100), g(100, 100);

  ShardedOptimizer optimizer(MPI_COMM_WORLD, Sgd{.learningRate = 0.1, .momentum = 0.9});
  optimizer.add("w", w, g);  // the same tensors, in the same order, on every rank

  g.assign(rank == 0 ? 1 : 3);  // each rank's own backward pass
  optimizer.step();             // steps on the mean of the ranks' gradients

  if (rank == 0) std::printf("%.1f\n", w.getMax());  // prints -0.2
}

int main(int argc, char** argv) {
  int granted = 0, rank = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &granted);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  train(rank);
  MPI_Finalize();
}
