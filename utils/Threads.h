#pragma once

#include <cstddef>

#include "gradstep/utils/detail/FloatMode.h"
#include "gradstep/utils/detail/FunctionRef.h"
#include "gradstep/utils/detail/Math.h"

namespace gradstep {

/// Sets how many threads the library's loops use. OpenMP's and OpenBLAS's settings, which belong
/// to the caller, stay as they are.
void setNumThreads(int n);
/// The number last set, or else OpenMP's default.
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

/// How many threads repay their start-up on a loop over `bytes` of operands.
size_t threadsFor(size_t bytes);

/// Runs `body`, which must not throw, on up to `threads` threads in the given floating-point mode.
void parallel(size_t threads, Subnormals subnormals, FunctionRef<void(Worker)> body);

/// Runs body(i) for each i in [0, count), which together touch `bytes`, with subnormals kept.
template <class Body>
void parallelFor(size_t count, size_t bytes, const Body& body) {
  parallel(atMost(threadsFor(bytes), count), Subnormals::kKeep, [&](Worker worker) {
    const Range share = worker.share(count);
    for (size_t i = share.begin; i < share.end; ++i) body(i);
  });
}

/// Runs `body`, a call into a library that may open OpenMP regions of its own, so that it cannot
/// hang in a forked child.
void callThreadedLibrary(FunctionRef<void()> body);

}  // namespace detail
}  // namespace gradstep
