#include "gradstep/optimizers/mpi/Communicator.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "gradstep/optimizers/sharding/Transport.h"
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
  check(MPI_Query_thread(&threadLevel_));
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

void Communicator::together(FunctionRef<void()> work, std::span<uint64_t> numbers) const {
  // Nothing may be allocated until all ranks have been told: what failed may have been memory.
  std::array<char, 4096> message{};
  // The last word is the larger, the lower the rank that has failed.
  std::array<uint64_t, Transport::kMostNumbers + 1> words{};
  try {
    work();
    std::copy(numbers.begin(), numbers.end(), words.begin());
  } catch (const std::exception& error) {
    std::snprintf(message.data(), message.size(), "%s", error.what());
    words.back() = size() - rank();
  }
  allReduce(words.data(), words.size(), MPI_UINT64_T, MPI_MAX);
  std::copy_n(words.begin(), numbers.size(), numbers.begin());
  if (words.back() == 0) return;

  const int firstToFail = size_ - static_cast<int>(words.back());
  check(MPI_Bcast(message.data(), message.size(), MPI_CHAR, firstToFail, communicator_));
  throw Error(concat({message.data(), " (on rank ", firstToFail, ")"}));
}

}  // namespace gradstep::detail::mpi
