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
/// For tests, which must get the threads that they ask for however busy the cores are.
void ignoreCongestion();

/// While one lives, the calls of this thread use no other, if `wanted`.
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

/// Runs body(i) for each i in [0, count), which together touch `bytes`, with subnormals kept.
template <class Body>
void parallelFor(size_t count, size_t bytes, const Body& body) {
  parallel(atMost(threadsFor(bytes), count), Subnormals::kKeep, [&](Worker worker) {
    const Range share = worker.share(count);
    for (size_t i = share.begin; i < share.end; ++i) body(i);
  });
}

/// Runs `body`, a call into a library that may open OpenMP regions of its own, on one thread
/// where ours would be: in a forked child it would hang.
void callThreadedLibrary(FunctionRef<void()> body);

}  // namespace detail
}  // namespace gradstep
