#pragma once

#include <bit>
#include <new>

#include "gradstep/optimizers/cuda/Access.cuh"
#include "gradstep/optimizers/cuda/LineCursor.cuh"
#include "gradstep/optimizers/step/Step.h"

// How a thread block walks a chunk of a dense tensor. A warp takes several runs at a time, and
// issues all their loads before it waits for any.
namespace gradstep::detail::cuda {

/// How many thread blocks share a multiprocessor. Two leave a thread 128 registers.
inline constexpr unsigned kResidentBlocks = 2;
inline constexpr uint32_t kWarps = kBlockSize / kWarpSize;

/// The one among `tensors` that a chunk belongs to.
__device__ inline const TensorEntry& tensorOfChunk(const Step& step, Range tensors, size_t chunk) {
  size_t low = tensors.begin;
  size_t high = tensors.end - 1;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (step.tensors[middle].chunks.end > chunk) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return step.tensors[low];
}

/// Has one thread make an object in shared memory, where it takes no registers. That also spares
/// the others a rule's hundred or so operations in double. All threads must call this, once.
template <class Made, class... Arguments>
__device__ const Made& madeForBlock(const Arguments&... arguments) {
  __shared__ Pack<double> room[ceilDiv(sizeof(Made), kPackBytes)];
  if (threadIdx.x == 0) new (room) Made(arguments...);
  __syncthreads();
  return *reinterpret_cast<const Made*>(room);
}

/// Widens one run of each operand, calls body(index, numbers...) on this thread's elements, and
/// stores the operands whose bits are set in kWritten. All lanes of a warp must call it.
template <unsigned kWritten, class Access, class LoadedAt, class Body, size_t... kAt>
__device__ void processRun(const Access& run, const Cursor* cursors, const LoadedAt& loadedAt,
                           const NoiseFrom& noise, Body& body,
                           std::index_sequence<kAt...> /*all*/) {
  Four<typename Access::Number> x[]{Access::widen(loadedAt(kAt), cursors[kAt])...};
#pragma unroll
  for (unsigned k = 0; k < 4; ++k) {
    if (run.has(k)) {
      body(run.indexOf(k), x[kAt].of[k]...);
    } else {
      ((x[kAt].of[k] = 0), ...);
    }
  }
  const auto store = [&](size_t at) {
    if ((kWritten >> at & 1U) != 0 && cursors[at].data != nullptr)
      run.store(cursors[at], x[at], noise, Noise::streamOf(at));
  };
  (store(kAt), ...);
}

/// The first kCount operands of one chunk. Those whose bits are set in kUnused are not read.
template <size_t kCount, unsigned kUnused = 0>
class Chunk {
 public:
  __device__ Chunk(const Step& step, const TensorEntry& tensor, size_t chunk,
                   const Operand* operands)
      : noise_{step.noiseOf(tensor), tensor.startOf(chunk)},
        count_(static_cast<uint32_t>(tensor.elementsOf(chunk).size())),
        blocks_(tensor.blocks),
        firstBlock_(blocks_.blockOf(first())),
        runs_(static_cast<uint32_t>(blocks_.isRegular()
                                        ? ceilDiv(count_, kRunSize)
                                        : blocks_.blockOf(first() + count_ - 1) + 1 - firstBlock_)),
        rows_(first(), tensor.value().width),
        suitsPacks_(count_ % 4 == 0 && first() % 2 == 0 &&
                    (blocks_.isRegular() || rows_.carriesAt(count_ - 1) == 0)) {
#pragma unroll 1
    for (size_t i = 0; i < kCount; ++i) {
      const Cursor& cursor = cursors_[i] = operands[i].at({first(), rows_.quotient, firstBlock_});
      hasGaps_ = hasGaps_ || cursor.gap != 0;
      suitsPacks_ = suitsPacks_ && cursor.gap == 0 && cursor.type != ElementType::kDouble &&
                    isAligned(cursor.data, 4 * sizeOf(cursor.type)) &&
                    (cursor.codec != Codec::kSplit || isAligned(cursor.side, 4 * sizeof(int16_t)));
    }
  }

  __device__ size_t first() const { return noise_.first; }

  /// Calls body(index, numbers...) on this thread's elements, with the index counted from first().
  /// Operand 1 is zeroed afterwards if `zeroes`. All threads must call it.
  template <class T, unsigned kWritten, class Body>
  __device__ void walk(bool zeroes, Body& body) const {
    // Enough that even 16-bit operands keep 48 KB in flight on a multiprocessor.
    constexpr size_t kPacks = ceilDiv(12, atLeast<size_t>(kRead, 2));
    if constexpr (std::is_same_v<T, float>) {
      if (suitsPacks_) return walkBy<Packs, kPacks, kWritten>(zeroes, body);
    }
    walkBy<Elements<T>, kRead <= 2 ? 2 : 1, kWritten>(zeroes, body);
  }

 private:
  static constexpr size_t kRead = kCount - static_cast<size_t>(std::popcount(kUnused));

  template <class Access>
  __device__ Run runAt(uint32_t index) const {
    if (std::is_same_v<Access, Packs> || blocks_.isRegular())
      return {index * kRunSize, atMost((index + 1) * kRunSize, count_), index};
    const auto startOf = [this](uint32_t i) {
      return static_cast<uint32_t>(
          atMost<size_t>(blocks_.startOf(firstBlock_ + i) - first(), count_));
    };
    return {startOf(index), startOf(index + 1), index};
  }

  template <class Access, size_t kRuns, unsigned kWritten, class Body>
  __device__ void walkBy(bool zeroes, Body& body) const {
    const auto rowsBefore = [this](uint32_t index) {
      return hasGaps_ ? rows_.carriesAt(index) : 0;
    };
#pragma unroll 1
    for (uint32_t next = threadIdx.x / kWarpSize; next < runs_; next += kRuns * kWarps) {
      Access runs[kRuns];
      typename Access::Loaded loaded[kCount][kRuns];
#pragma unroll
      for (uint32_t r = 0; r < kRuns; ++r)
        runs[r] = Access::of(runAt<Access>(next + r * kWarps), rowsBefore);
#pragma unroll
      for (size_t i = 0; i < kCount; ++i)
        Access::load((kUnused >> i & 1U) != 0 ? Cursor{} : cursors_[i], runs, loaded[i]);
#pragma unroll
      for (uint32_t r = 0; r < kRuns; ++r) {
        if (next + r * kWarps >= runs_) break;
        processRun<kWritten>(
            runs[r], cursors_, [&](size_t i) { return loaded[i][r]; }, noise_, body,
            std::make_index_sequence<kCount>{});
        if (zeroes) runs[r].store(cursors_[atMost<size_t>(kGrad, kCount - 1)], {}, noise_, 0);
      }
    }
  }

  NoiseFrom noise_;
  uint32_t count_;
  BlockGrid blocks_;
  size_t firstBlock_;
  uint32_t runs_;
  Divider rows_;
  bool suitsPacks_;
  bool hasGaps_ = false;
  Cursor cursors_[kCount];
};

}  // namespace gradstep::detail::cuda
