#pragma once

#include "gradstep/matrix/cuda/Pack.cuh"
#include "gradstep/matrix/detail/View.h"

// Reading and writing a view of any floating-point type and layout as packs of T. A pack is the
// same elements whatever the layout, so sums do not depend on it; only how it is fetched differs.
namespace gradstep::detail::cuda {

/// One operand alone needs this many packs in flight from each thread to keep memory busy.
inline constexpr size_t kPacksInFlight = 4;

/// Whether the pack at element `i` is whole, and within one row.
template <class T>
__device__ bool isRun(const View& view, size_t i) {
  constexpr size_t kLanes = Pack<T>::kSize;
  return i + kLanes <= view.size() &&
         (view.contiguous() || (view.width % kLanes == 0 && i % kLanes == 0));
}

__device__ inline float widen16(uint16_t bits, ElementType type) {
  return type == ElementType::kFloat16 ? Float16Format::widen(bits) : Bfloat16Format::widen(bits);
}

/// The packs of one round. Taking them in turn lets a loop over them stay rolled, in registers.
template <class T>
struct PackQueue {
  Pack<T> packs[kPacksInFlight];

  __device__ Pack<T> take() {
    const Pack<T> front = packs[0];
#pragma unroll
    for (size_t p = 1; p < kPacksInFlight; ++p) packs[p - 1] = packs[p];
    return front;
  }

  /// Packs of 16-bit numbers are half the size, so it takes twice as many to keep memory as busy.
  /// This loads them as they are stored, if all are whole and aligned, and says whether it did.
  __device__ bool readNarrow(const View& view, size_t first, size_t hop, size_t end) {
    uint16_t* const data = static_cast<uint16_t*>(view.data) + first;
    const size_t last = first + (2 * kPacksInFlight - 1) * hop;
    if (!is16Bit(view.type) || !view.contiguous() || hop % 4 != 0 || !isAligned(data, 8) ||
        last >= end || !isRun<T>(view, last)) {
      return false;
    }
#pragma unroll
    for (size_t p = 0; p < kPacksInFlight; ++p) {
      const auto halfAt = [&](size_t k) { return bitCast<uint64_t>(packAt<4>(data + k * hop)); };
      packs[p] = bitCast<Pack<T>>(Pack<uint64_t>{halfAt(2 * p), halfAt(2 * p + 1)});
    }
    return true;
  }

  /// For pack number `p` of readNarrow()'s, in turn.
  __device__ Pack<T> takeNarrow(size_t p, ElementType type) {
    const auto both = bitCast<Pack<uint64_t>>(p % 2 == 0 ? packs[0] : take());
    const uint64_t bits = p % 2 == 0 ? both.lane[0] : both.lane[1];
    Pack<T> wide;
#pragma unroll
    for (size_t k = 0; k < Pack<T>::kSize; ++k)
      wide.lane[k] = widen16(static_cast<uint16_t>(bits >> 16 * k), type);
    return wide;
  }
};

/// The slow way, for a pack that may cross the end of a row or of the view. Missing lanes are 0.
template <class T>
GRADSTEP_OUTLINED Pack<T> gatherPack(const View view, size_t i) {
  Pack<T> pack{};
#pragma unroll 1
  for (size_t k = Pack<T>::kSize; k-- > 0;) {
#pragma unroll
    for (size_t lane = Pack<T>::kSize - 1; lane > 0; --lane) pack.lane[lane] = pack.lane[lane - 1];
    pack.lane[0] = i + k < view.size() ? view.load<T>(i + k) : T{0};
  }
  return pack;
}

template <class T>
GRADSTEP_OUTLINED void scatterPack(const View view, size_t i, Pack<T> pack) {
#pragma unroll
  for (size_t k = 0; k < Pack<T>::kSize; ++k) {
    if (i + k < view.size()) view.store(i + k, pack.lane[k]);
  }
}

template <class Stored, class T, size_t kCount, class Widen>
__device__ void loadRuns(const View& view, const size_t (&offsets)[kCount],
                         Pack<T> (&packs)[kCount], const Widen& widen) {
  constexpr size_t kLanes = Pack<T>::kSize;
  Stored* const data = static_cast<Stored*>(view.data);
  bool aligned = true;
#pragma unroll
  for (const size_t offset : offsets) aligned &= isAligned(data + offset, kLanes * sizeof(Stored));
  Pack<Stored, kLanes> stored[kCount];
  if (aligned) {
#pragma unroll
    for (size_t p = 0; p < kCount; ++p) stored[p] = packAt<kLanes>(data + offsets[p]);
  } else {
#pragma unroll
    for (size_t n = 0; n < kCount * kLanes; ++n) {
      stored[n / kLanes].lane[n % kLanes] =
          packAt<1>(data + offsets[n / kLanes] + n % kLanes).lane[0];
    }
  }
#pragma unroll
  for (size_t n = 0; n < kCount * kLanes; ++n)
    packs[n / kLanes].lane[n % kLanes] = widen(stored[n / kLanes].lane[n % kLanes]);
}

/// Fills `packs` from elements `first`, `first + hop` and so on, with all loads in flight together.
/// Those that start at `end` or later get anything.
template <class T, size_t kCount>
__device__ void readPacks(const View& view, size_t first, size_t hop, size_t end,
                          Pack<T> (&packs)[kCount]) {
  const bool fast = arithmeticType(view.type) == kTypeOf<T> && isRun<T>(view, first);
  size_t offsets[kCount];
  unsigned slow = 0;
#pragma unroll
  for (size_t p = 0; p < kCount; ++p) {
    const size_t i = first + p * hop;
    const bool run = fast && i < end && isRun<T>(view, i);
    slow |= i < end && !run ? 1U << p : 0;
    offsets[p] = view.offsetOf(run ? i : first);
  }
  if (fast && view.type == kTypeOf<T>) {
    loadRuns<T>(view, offsets, packs, [](T x) { return x; });
  } else if (fast && std::is_same_v<T, float>) {
    loadRuns<uint16_t>(view, offsets, packs,
                       [&](uint16_t bits) { return widen16(bits, view.type); });
  }
#pragma unroll
  for (size_t p = 0; p < kCount; ++p) {
    if ((slow >> p & 1U) != 0) packs[p] = gatherPack<T>(view, first + p * hop);
  }
}

/// Calls body(i, pack) on the packs at `first`, `first + hop` and so on, up to `end`. Lanes past
/// the end of the view are 0.
template <class T, class Body>
__device__ void forEachPack(const View& view, size_t first, size_t hop, size_t end,
                            const Body& body) {
#pragma unroll 1
  for (size_t i = first; i < end;) {
    PackQueue<T> queue{};
    const bool narrow = std::is_same_v<T, float> && queue.readNarrow(view, i, hop, end);
    if (!narrow) readPacks(view, i, hop, end, queue.packs);
#pragma unroll 1
    for (unsigned p = 0; p < (narrow ? 2 : 1) * kPacksInFlight && i < end; ++p, i += hop) {
      body(i, narrow ? queue.takeNarrow(p, view.type) : queue.take());
    }
  }
}

/// Stores the lanes that lie within the view, rounding to nearest.
template <class T>
__device__ void writePack(const View& view, size_t i, const Pack<T>& pack) {
  constexpr size_t kLanes = Pack<T>::kSize;
  void* const address = view.addressOf(i);
  if (!isRun<T>(view, i) || !isAligned(address, kLanes * sizeOf(view.type)))
    return scatterPack(view, i, pack);
  visitFloating(view.type, [&](auto kind) {
    using Stored = decltype(kind);
    Pack<Stored, kLanes> stored;
#pragma unroll
    for (size_t k = 0; k < kLanes; ++k) stored.lane[k] = roundTo<Stored>(pack.lane[k]);
    packAt<kLanes>(static_cast<Stored*>(address)) = stored;
  });
}

/// A grid in which each thread takes a few packs, a block's width apart.
template <class T>
struct PackGrid {
  static constexpr size_t kHop = kBlockSize * Pack<T>::kSize;
  static constexpr size_t kPerBlock = 2 * kPacksInFlight * kHop;

  static Grid over(size_t count) { return {ceilDiv(count, kPerBlock)}; }

  template <class Body>
  __device__ static void forEach(const View& view, const Body& body) {
    const size_t start = blockIdx.x * kPerBlock;
    forEachPack<T>(view, start + threadIdx.x * Pack<T>::kSize, kHop,
                   atMost(start + kPerBlock, view.size()), body);
  }
};

}  // namespace gradstep::detail::cuda
