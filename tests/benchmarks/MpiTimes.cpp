// A sharded AdamW step on 30M floats, against MPI_Allreduce and a plain step.
// It prints a table whose columns are at least two spaces apart, which report.py reads.

#include <gradstep/ShardedOptimizer.h>

#include <algorithm>
#include <cstdio>

namespace {

using namespace gradstep;

double secondsOf(detail::FunctionRef<void()> work) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  work();
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Wtime() - start;
}

double medianMs(std::vector<double> seconds) {
  std::sort(seconds.begin(), seconds.end());
  return 1e3 * seconds[seconds.size() / 2];
}

/// The plain side has all gradients in one array, so that one call adds them up.
void compare(size_t tensors, bool prints) {
  constexpr size_t kFloats = 30'000'000;
  CpuMatrix grads(tensors, kFloats / tensors);
  ShardedOptimizer sharded(MPI_COMM_WORLD, AdamW{});
  Optimizer plain(AdamW{});
  for (size_t i = 0; i < tensors; ++i) {
    sharded.add(std::to_string(i), CpuMatrix(1, grads.getWidth()), grads.subRowMatrix(i, i + 1));
    plain.add(std::to_string(i), CpuMatrix(1, grads.getWidth()), grads.subRowMatrix(i, i + 1));
  }
  std::vector<double> ours;
  std::vector<double> theirs;
  for (int round = 0; round < 21; ++round) {
    grads.assign(0.01);
    ours.push_back(secondsOf([&] { sharded.step(); }));
    grads.assign(0.01);
    theirs.push_back(secondsOf([&] {
      MPI_Allreduce(MPI_IN_PLACE, grads.getData(), kFloats, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      plain.step();
    }));
  }
  if (!prints) return;
  std::printf("%7zu  %10.2f  %28.2f\n", tensors, medianMs(ours), medianMs(theirs));
}

}  // namespace

int main(int argc, char** argv) {
  int granted = 0;
  int rank = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &granted);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  setNumThreads(1);
  if (rank == 0) std::puts("tensors  sharded ms  all-reduce and plain step ms");
  for (const size_t tensors : {1U, 100U, 3000U}) compare(tensors, rank == 0);
  MPI_Finalize();
}
