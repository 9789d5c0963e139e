#pragma once

#include <cstdint>

namespace gradstep::detail {

/// Updates flush subnormals, which many CPUs handle slowly and an idle momentum never leaves.
/// Everything else keeps them.
enum class Subnormals { kKeep, kFlush };

/// Puts this thread in a known floating-point mode (round to nearest, no traps) and restores the
/// caller's on the way out. Results then depend on neither the caller's mode nor the thread.
class FloatMode {
 public:
  explicit FloatMode(Subnormals subnormals);
  ~FloatMode();
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
  uint64_t callers_;
};

}  // namespace gradstep::detail
