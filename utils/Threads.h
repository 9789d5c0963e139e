#pragma once

/// @file
/// The number of CPU threads that the library uses.

#include <cstddef>

#include "gradstep/utils/detail/FloatMode.h"
#include "gradstep/utils/detail/FunctionRef.h"
#include "gradstep/utils/detail/Math.h"

namespace gradstep {

/// Sets the most threads that the library's loops may use, for the whole process. Throws unless `n`
/// is from 1 to 1024. OpenMP's and OpenBLAS's own thread settings are not changed.
void setNumThreads(int n);
/// Returns the number last passed to setNumThreads(), or else OpenMP's default.
int getNumThreads();

namespace detail {

/// One thread of a parallel region.
struct Worker {
  size_t index = 0;
  size_t count = 1;

  /// This thread's even share of [0, total).
  Range share(size_t total) const { return evenPart(total, count, index); }
  void barrier() const;
};

/// How many threads are worth starting for a loop that touches `bytes` of memory.
size_t threadsFor(size_t bytes);
/// Turns off the fallback to one thread on busy cores, so that tests get the threads they ask for.
void ignoreCongestion();

/// If `wanted`, makes this thread's library calls run single-threaded until the end of the scope.
class OneThread {
 public:
  explicit OneThread(bool wanted);
  ~OneThread();
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;

 private:
  bool before_;
};

/// Runs `body`, which must not throw, on up to `threads` threads in the given floating-point mode.
void parallel(size_t threads, Subnormals subnormals, FunctionRef<void(Worker)> body);

/// Runs body(i) in parallel for each i in [0, count), without flushing subnormals to 0. `bytes` is
/// the memory that all the calls touch together, and decides the number of threads.
template <class Body>
void parallelFor(size_t count, size_t bytes, const Body& body) {
  parallel(atMost(threadsFor(bytes), count), Subnormals::kKeep, [&](Worker worker) {
    const Range share = worker.share(count);
    for (size_t i = share.begin; i < share.end; ++i) body(i);
  });
}

/// Runs `body`, a call into a library that may open its own OpenMP regions. That library is limited
/// to one thread under OneThread, and in a forked child, where more threads would hang.
void callThreadedLibrary(FunctionRef<void()> body);

}  // namespace detail
}  // namespace gradstep
