#include <gradstep/gradstep.h>
#include <mpi.h>

#include <cstdio>

int main(int argc, char** argv) {
  using namespace gradstep;
  int granted = 0, rank = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &granted);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  Team team{.rank = size_t(rank), .size = 2};
  team.addUp = [](const AnyMatrix& row) {
    BaseMatrixT<double> sums(row);
    MPI_Allreduce(MPI_IN_PLACE, sums.getData(), int(sums.getElementCnt()), MPI_DOUBLE, MPI_SUM,
                  MPI_COMM_WORLD);
  };

  // Each of two processes holds half the rows of a 10 x 10 weight.
  CpuMatrix myRows(5, 10), myGrad(5, 10);
  myGrad.assign(1);
  Optimizer optimizer(Lamb{}, {}, team);
  optimizer.add("fc.weight", myRows, myGrad, {.wholeCount = 100});

  const double norm = optimizer.step({.maxGradNorm = 1.0}).gradNorm();  // of the whole gradient
  if (rank == 0) std::printf("%g\n", norm);                             // prints 10
  MPI_Finalize();
}
