#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

namespace gradstep::detail {

/// Notices that other processes keep the cores busy. A thread that has lost its core then holds up
/// the rest for a time slice at every barrier, so a small job is better off on one thread.
class Congestion {
 public:
  using Clock = std::chrono::steady_clock;

  /// A larger job outlasts the stalls.
  static constexpr size_t kLargestSmallJob = size_t{128} << 20;

  /// A parallel region has just ended. `work` is the time that all its threads spent, waits aside.
  void note(Clock::time_point start, Clock::time_point end, Clock::duration work) {
    using namespace std::chrono_literals;
    const Clock::duration lost = end - start - work;
    // The pause keeps what is lost by trying again to a sixteenth of the time.
    if (lost >= 1ms) until_ = end + std::min<Clock::duration>(16 * lost, 500ms);
  }

  bool rulesOutThreads(size_t bytes, Clock::time_point now) const {
    return bytes <= kLargestSmallJob && now < until_.load();
  }

 private:
  std::atomic<Clock::time_point> until_{};
};

}  // namespace gradstep::detail
