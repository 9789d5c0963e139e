#include "gradstep/utils/Threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "gradstep/utils/Error.h"
#include "gradstep/utils/detail/Congestion.h"

namespace gradstep {
namespace {

constexpr int kMostThreads = 1024;
// The benchmark's "threads" rows show what a second thread gains from twice this size on.
constexpr size_t kBytesPerThread = size_t{128} << 10;

std::atomic<int> chosenThreads = 0;

// A forked child has none of its parent's OpenMP threads, and libgomp would wait for them forever.
std::atomic<bool> inForkedChild = false;
[[maybe_unused]] const int kForkWatch =
    pthread_atfork(nullptr, nullptr, [] { inForkedChild = true; });

thread_local bool heldToOne = false;

bool mustStayAlone() { return inForkedChild || heldToOne; }

using Clock = detail::Congestion::Clock;
detail::Congestion congestion;
std::atomic<bool> heedsCongestion = true;
/// How long this thread has stood at the barriers of its region.
thread_local Clock::duration waited;

}  // namespace

void setNumThreads(int n) {
  if (n < 1 || n > kMostThreads) {
    detail::fail("setNumThreads", {"n must be from 1 to ", kMostThreads, ", but is ", n});
  }
  chosenThreads = n;
}

int getNumThreads() {
  const int chosen = chosenThreads;
  return chosen > 0 ? chosen : omp_get_max_threads();
}

namespace detail {

void Worker::barrier() const {
  // A lone worker may be running inside the caller's region, whose barrier is not ours to touch.
  if (count <= 1) return;
  const Clock::time_point start = Clock::now();
#pragma omp barrier
  waited += Clock::now() - start;
}

size_t threadsFor(size_t bytes) {
  if (bytes < 2 * kBytesPerThread || mustStayAlone() || omp_in_parallel() != 0) return 1;
  if (heedsCongestion && congestion.rulesOutThreads(bytes, Clock::now())) return 1;
  return std::min(bytes / kBytesPerThread, static_cast<size_t>(getNumThreads()));
}

void ignoreCongestion() { heedsCongestion = false; }

OneThread::OneThread(bool wanted) : before_(std::exchange(heldToOne, heldToOne || wanted)) {}
OneThread::~OneThread() { heldToOne = before_; }

void parallel(size_t threads, Subnormals subnormals, FunctionRef<void(Worker)> body) {
  if (threads <= 1) {
    const FloatMode mode(subnormals);
    body({});
    return;
  }
  const Clock::time_point opened = Clock::now();
  Clock::rep work = 0;
#pragma omp parallel num_threads(static_cast <int>(threads)) reduction(+ : work)
  {
    const FloatMode mode(subnormals);
    const Clock::time_point start = Clock::now();
    waited = {};
    body({static_cast<size_t>(omp_get_thread_num()), static_cast<size_t>(omp_get_num_threads())});
    work += (Clock::now() - start - waited).count();
  }
  congestion.note(opened, Clock::now(), Clock::duration(work));
}

void callThreadedLibrary(FunctionRef<void()> body) {
  if (!mustStayAlone()) return body();
  const int callers = omp_get_max_threads();
  omp_set_num_threads(1);
  body();
  omp_set_num_threads(callers);
}

}  // namespace detail
}  // namespace gradstep
