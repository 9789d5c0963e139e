#include "gradstep/optimizers/mpi/Communicator.h"

#include <array>
#include <cstdio>

#include "gradstep/utils/Error.h"

namespace gradstep::detail::mpi {
namespace {

bool isRunning() {
  int initialised = 0;
  int finalised = 0;
  MPI_Initialized(&initialised);
  MPI_Finalized(&finalised);
  return initialised != 0 && finalised == 0;
}

}  // namespace

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("MPI", {text.data()});
}

Communicator::Communicator(MPI_Comm callers) {
  if (!isRunning()) fail("ShardedOptimizer", {"MPI is not running; call MPI_Init first"});
  if (callers == MPI_COMM_NULL) fail("ShardedOptimizer", {"communicator is MPI_COMM_NULL"});
  int betweenGroups = 0;
  check(MPI_Comm_test_inter(callers, &betweenGroups));
  if (betweenGroups != 0) fail("ShardedOptimizer", {"communicator is an intercommunicator"});
  check(MPI_Comm_rank(callers, &rank_));
  check(MPI_Comm_size(callers, &size_));
  check(MPI_Comm_dup(callers, &communicator_));
  check(MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN));
}

Communicator::~Communicator() {
  // An optimizer in main() often outlives MPI_Finalize.
  if (isRunning()) MPI_Comm_free(&communicator_);
}

void Communicator::allReduce(void* inPlace, size_t count, MPI_Datatype type, MPI_Op op) const {
  check(MPI_Allreduce(MPI_IN_PLACE, inPlace, static_cast<int>(count), type, op, communicator_));
}

void Communicator::together(FunctionRef<void()> work) const {
  // Nothing may be allocated until all ranks have been told: what failed may have been memory.
  std::array<char, 4096> message{};
  int firstToFail = size_;
  try {
    work();
  } catch (const std::exception& error) {
    std::snprintf(message.data(), message.size(), "%s", error.what());
    firstToFail = rank_;
  }
  allReduce(&firstToFail, 1, MPI_INT, MPI_MIN);
  if (firstToFail == size_) return;

  check(MPI_Bcast(message.data(), message.size(), MPI_CHAR, firstToFail, communicator_));
  throw Error(concat({message.data(), " (on rank ", firstToFail, ")"}));
}

}  // namespace gradstep::detail::mpi
