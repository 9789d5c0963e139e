#pragma once

#include <omp.h>

#include "Contest.h"

// The least that a job's memory traffic can cost. On the CPU that is a bare vectorised, threaded
// loop over the same operands; on a GPU, a device-to-device copy of as many bytes.
namespace gradstep::bench {

/// Calls body(begin, end) on each thread, compiled for the active instruction set.
template <class Body>
void bareLoop(size_t count, const Body& body) {
  const auto run = [&](size_t begin, size_t end) {
    detail::vectorised([&]() __attribute__((always_inline)) { body(begin, end); });
  };
  if (count < 16384) return run(0, count);
#pragma omp parallel num_threads(getNumThreads())
  {
    const auto threads = static_cast<size_t>(omp_get_num_threads());
    const auto thread = static_cast<size_t>(omp_get_thread_num());
    run(count * thread / threads, count * (thread + 1) / threads);
  }
}

inline const volatile uint32_t kOpaqueZero = 0;

template <size_t kCount>
using Words = std::array<uint32_t*, kCount>;

inline uint32_t* wordsOf(const detail::AnyMatrix& matrix) {
  return static_cast<uint32_t*>(viewOf(matrix).data);
}

/// Reads `read`, reads and writes back `updated`, and writes `written`. Only `written` changes.
template <size_t kRead, size_t kUpdated, size_t kWritten = 0>
GRADSTEP_INLINE void moveWords(size_t begin, size_t end, const Words<kRead> read,
                               const Words<kUpdated> updated, const Words<kWritten> written = {}) {
  const uint32_t zero = kOpaqueZero;
#pragma omp simd
  for (size_t i = begin; i < end; ++i) {
    uint32_t seen = 0;
    for (size_t k = 0; k != kRead; ++k) seen |= read[k][i];
    for (size_t k = 0; k != kUpdated; ++k) updated[k][i] |= seen & zero;
    for (size_t k = 0; k != kWritten; ++k) written[k][i] = seen;
  }
}

/// One read of each operand, side by side.
template <size_t kRead>
void readWords(size_t count, const Words<kRead>& operands) {
  bareLoop(
      count, [&](size_t begin, size_t end) __attribute__((always_inline)) {
        const Words<kRead> read = operands;
        uint32_t seen = 0;
#pragma omp simd reduction(| : seen)
        for (size_t i = begin; i < end; ++i) {
          for (size_t k = 0; k < kRead; ++k) seen |= read[k][i];
        }
        asm volatile("" : : "r"(seen));
      });
}

/// Copies that move `bytes` in all, half read and half written. They reuse two buffers of at most
/// 1 GB, which no cache holds, so as to leave a small card room for the work itself.
inline Contender deviceCopy(size_t bytes, Device device) {
  const size_t count = bytes / 2 / sizeof(float);
  const size_t width = std::min(count, size_t{256} << 20);
  return {"copy of as many bytes",
          [count, to = BaseMatrix(1, width, device), from = noise(1, width, device, 1, -1, 1)] {
            detail::forEachTile({0, count}, to.getWidth(), [&](detail::Range tile) {
              to.subMatrix(0, 1, 0, tile.size()).copyFrom(from.subMatrix(0, 1, 0, tile.size()));
            });
          }};
}

}  // namespace gradstep::bench
