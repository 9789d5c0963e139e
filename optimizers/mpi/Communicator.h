#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "gradstep/utils/detail/FunctionRef.h"

namespace gradstep::detail::mpi {

/// Throws unless `status` is MPI_SUCCESS.
void check(int status);

/// A private copy of the caller's communicator, so that our messages and error handling never mix
/// with the caller's.
class Communicator {
 public:
  explicit Communicator(MPI_Comm callers);
  ~Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  MPI_Comm get() const { return communicator_; }
  size_t rank() const { return static_cast<size_t>(rank_); }
  size_t size() const { return static_cast<size_t>(size_); }

  void allReduce(void* inPlace, size_t count, MPI_Datatype type, MPI_Op op) const;
  /// Runs `work`. If it throws on any rank, all throw the message of the first such rank. The same
  /// exchange replaces each of a few `numbers` by its largest over the ranks.
  void together(FunctionRef<void()> work, std::span<uint64_t> numbers) const;
  /// Whether MPI was started so that a process may have other threads.
  bool allowsThreads() const { return threadLevel_ >= MPI_THREAD_FUNNELED; }

 private:
  MPI_Comm communicator_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  int threadLevel_ = MPI_THREAD_SINGLE;
};

}  // namespace gradstep::detail::mpi
