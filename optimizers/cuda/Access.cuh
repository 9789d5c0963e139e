#pragma once

#include "gradstep/matrix/cuda/BlockSum.cuh"
#include "gradstep/matrix/cuda/Pack.cuh"
#include "gradstep/optimizers/storage/Codecs.h"
#include "gradstep/optimizers/storage/Noise.h"
#include "gradstep/optimizers/storage/Operand.h"

// How a warp loads and stores a *run* of an operand: up to 128 consecutive elements, four to a
// thread, which under 8-bit state are one block. Loading does not wait for memory; widening does.
//
// The codec is looked at as the kernel runs, in functions that all rules share. So no kernel is
// compiled for a combination of rule and storage.
namespace gradstep::detail::cuda {

inline constexpr uint32_t kRunSize = 4 * kWarpSize;
static_assert(kRunSize == BlockGrid::kSize);

template <class Item>
struct Four {
  Item of[4];
};

template <class Make>
__device__ auto fourOf(const Make& make) {
  return Four<decltype(make(0U))>{make(0U), make(1U), make(2U), make(3U)};
}

/// The bits of four elements, and of their remainders, or in side.of[0] of their block's scale.
struct Coded {
  Four<uint32_t> bits;
  Four<uint32_t> side;
};

__device__ inline Four<float> decode(const Coded& x, ElementType type, Codec codec) {
  const auto join = [&](auto split) {
    return fourOf([&](unsigned k) { return split.join(x.bits.of[k], int16_t(x.side.of[k])); });
  };
  const auto widen = [&](auto code) {
    return fourOf([&](unsigned k) { return code.widen(x.bits.of[k]); });
  };
  if (codec == Codec::kSigned8Bit) return widen(BlockCode<true>(x.side.of[0]));
  if (codec == Codec::kUnsigned8Bit) return widen(BlockCode<false>(x.side.of[0]));
  const bool isBfloat16 = type == ElementType::kBfloat16;
  if (codec == Codec::kSplit) return isBfloat16 ? join(Split<bfloat16>{}) : join(Split<float16>{});
  if (isBfloat16)
    return fourOf([&](unsigned k) { return Bfloat16Format::widen(uint16_t(x.bits.of[k])); });
  if (is16Bit(type))
    return fourOf([&](unsigned k) { return Float16Format::widen(uint16_t(x.bits.of[k])); });
  return bitCast<Four<float>>(x.bits);
}

__device__ inline uint32_t largestInWarp(const Four<uint32_t>& own) {
  uint32_t largest = atLeast(atLeast(own.of[0], own.of[1]), atLeast(own.of[2], own.of[3]));
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    largest = atLeast(largest, __shfl_xor_sync(kWholeWarp, largest, distance));
  return largest;
}

template <bool kSigned>
__device__ Coded encodeBlock(const Four<float>& x, const Four<uint32_t>& noise) {
  uint32_t largest = largestInWarp(fourOf([&](unsigned k) { return magnitudeBits(x.of[k]); }));
  const bool allFinite = largest < kInfinityBits;
  if (!allFinite)
    largest = largestInWarp(
        fourOf([&](unsigned k) { return isFinite(x.of[k]) ? magnitudeBits(x.of[k]) : 0; }));
  const auto code = BlockCode<kSigned>::fitting(largest, allFinite);
  return {fourOf([&](unsigned k) { return code.narrow(x.of[k], noise.of[k]); }), {code.scale()}};
}

/// All lanes of a warp must call it, with zeros for the elements that the run lacks. The one
/// operand that is written in 16 bits under kNearest is a gradient, and only with zeros.
template <class NoiseOf>
__device__ Coded encode(const Four<float>& x, ElementType type, Codec codec,
                        const NoiseOf& noiseOf) {
  const auto split = [&](auto format) {
    const Four<uint32_t> words = fourOf([&](unsigned k) { return format.wordOf(x.of[k]); });
    return Coded{fourOf([&](unsigned k) { return format.valueOf(words.of[k]); }), words};
  };
  if (codec == Codec::kNearest) return {bitCast<Four<uint32_t>>(x), {}};
  if (codec == Codec::kSplit)
    return type == ElementType::kBfloat16 ? split(Split<bfloat16>{}) : split(Split<float16>{});
  const Four<uint32_t> noise = fourOf(noiseOf);
  if (codec == Codec::kSigned8Bit) return encodeBlock<true>(x, noise);
  if (codec == Codec::kUnsigned8Bit) return encodeBlock<false>(x, noise);
  return {fourOf([&](unsigned k) { return roundStochastically(x.of[k], noise.of[k]); }), {}};
}

/// A run, with its elements and its block counted from where the cursors stand.
struct Run {
  uint32_t begin;
  uint32_t end;
  uint32_t block;
};

/// The noise of the elements from where the cursors stand.
struct NoiseFrom {
  Noise noise;
  size_t first;
};

__device__ inline unsigned laneInWarp() { return threadIdx.x % kWarpSize; }

/// Floats whose operands have no gaps and are aligned. A thread's four elements are neighbours, and
/// move in one instruction.
struct Packs {
  using Number = float;
  /// Four floats; or four 16-bit numbers and any remainders; or four codes and their scale.
  using Loaded = Pack<uint32_t>;

  uint32_t index;
  uint32_t block;
  bool inRun;

  template <class RowsBefore>
  __device__ static Packs of(Run run, const RowsBefore& /*unused*/) {
    const uint32_t index = run.begin + 4 * laneInWarp();
    return {index, run.block, index < run.end};
  }
  __device__ uint32_t indexOf(unsigned k) const { return index + k; }
  __device__ bool has(unsigned /*k*/) const { return inRun; }

  template <size_t kRuns>
  __device__ static void load(const Cursor& from, const Packs (&runs)[kRuns], Loaded (&to)[kRuns]) {
    const auto forEachRun = [&](const auto& body) {
#pragma unroll
      for (size_t r = 0; r < kRuns; ++r) {
        to[r] = {};
        if (runs[r].inRun && from.data != nullptr) body(runs[r], to[r].lane);
      }
    };
    if (from.type == ElementType::kFloat) {
      forEachRun([&](const Packs& run, uint32_t* words) { run.copy<4>(words, from.data); });
    } else if (is8Bit(from.codec)) {
      forEachRun([&](const Packs& run, uint32_t* words) {
        run.copy<1>(words, from.data);
        words[1] = inDeviceMemory(reinterpret_cast<const uint16_t*>(from.side))[run.block];
      });
    } else {
      forEachRun([&](const Packs& run, uint32_t* words) {
        run.copy<2>(words, from.data);
        if (from.side != nullptr) run.copy<2>(words + 2, from.side);
      });
    }
  }

  __device__ static Four<float> widen(const Loaded& loaded, const Cursor& from) {
    const auto words = bitCast<Four<uint32_t>>(loaded);
    return from.type == ElementType::kFloat ? bitCast<Four<float>>(words)
                                            : widenNarrow(words, from.type, from.codec);
  }

  __device__ void store(const Cursor& to, const Four<float>& x, const NoiseFrom& noise,
                        unsigned stream) const {
    if (to.type != ElementType::kFloat) return storeNarrow(*this, to, x, noise, stream);
    if (inRun) at<4>(to.data) = bitCast<Pack<uint32_t>>(x);
  }

 private:
  /// This thread's pack in an array whose elements have that many bytes.
  template <size_t kBytes>
  __device__ Pack<uint32_t, kBytes>& at(void* array) const {
    return packAt<kBytes>(static_cast<uint32_t*>(array) + index / 4 * size_t{kBytes});
  }

  template <size_t kBytes>
  __device__ void copy(uint32_t* words, void* array) const {
    const Pack<uint32_t, kBytes> pack = at<kBytes>(array);
#pragma unroll
    for (size_t i = 0; i < kBytes; ++i) words[i] = pack.lane[i];
  }

  GRADSTEP_OUTLINED static Four<float> widenNarrow(Four<uint32_t> words, ElementType type,
                                                   Codec codec) {
    const auto half = [&](unsigned k) { return words.of[k / 2] >> k % 2 * 16 & 0xffffU; };
    const auto byte = [&](unsigned k) { return words.of[0] >> 8 * k & 0xffU; };
    return decode(is8Bit(codec)
                      ? Coded{fourOf(byte), {words.of[1]}}
                      : Coded{fourOf(half), fourOf([&](unsigned k) { return half(k + 4); })},
                  type, codec);
  }

  GRADSTEP_OUTLINED static void storeNarrow(Packs run, Cursor to, Four<float> x, NoiseFrom noise,
                                            unsigned stream) {
    // The first element is even, and saying so lets the compiler share a hash within each pair.
    const size_t first = (noise.first + run.index) / 2 * 2;
    const auto [bits, side] =
        encode(x, to.type, to.codec, [&](unsigned k) { return noise.noise.of(first + k, stream); });
    const auto halves = [](const Four<uint32_t>& all) {
      return Pack<uint32_t, 2>{(all.of[0] & 0xffffU) | all.of[1] << 16,
                               (all.of[2] & 0xffffU) | all.of[3] << 16};
    };
    if (!run.inRun) return;
    if (is8Bit(to.codec)) {
      run.at<1>(to.data) = {bits.of[0] | bits.of[1] << 8 | bits.of[2] << 16 | bits.of[3] << 24};
      if (laneInWarp() == 0) to.side[run.block] = static_cast<int16_t>(side.of[0]);
    } else {
      run.at<2>(to.data) = halves(bits);
      if (to.side != nullptr) run.at<2>(to.side) = halves(side);
    }
  }
};

/// Any layout and any gradient. A thread's four elements lie a warp apart, and move one by one.
template <class T>
struct Elements {
  using Number = T;
  using Loaded = std::conditional_t<std::is_same_v<T, float>, Coded, Four<double>>;

  Run run;
  /// How many gaps lie before each element.
  Four<uint32_t> rows;

  template <class RowsBefore>
  __device__ static Elements of(Run run, const RowsBefore& rowsBefore) {
    Elements elements{run, {}};
    elements.rows = fourOf([&](unsigned k) { return rowsBefore(elements.indexOf(k)); });
    return elements;
  }
  __device__ uint32_t indexOf(unsigned k) const { return run.begin + laneInWarp() + k * kWarpSize; }
  __device__ bool has(unsigned k) const { return indexOf(k) < run.end; }

  template <size_t kRuns>
  __device__ static void load(const Cursor& from, const Elements (&runs)[kRuns],
                              Loaded (&to)[kRuns]) {
#pragma unroll
    for (size_t r = 0; r < kRuns; ++r) to[r] = from.data != nullptr ? runs[r].load(from) : Loaded{};
  }

  __device__ static Four<T> widen(const Loaded& loaded, const Cursor& from) {
    if constexpr (std::is_same_v<T, double>)
      return loaded;
    else
      return sizeOf(from.type) < sizeof(float) ? widenNarrow(loaded, from.type, from.codec)
                                               : bitCast<Four<float>>(loaded.bits);
  }

  __device__ void store(const Cursor& to, const Four<T>& x, const NoiseFrom& noise,
                        unsigned stream) const {
    if (to.type == kTypeOf<T>) return write<T>(to, x);
    storeOther(*this, to, fourOf([&](unsigned k) { return float(x.of[k]); }), noise, stream);
  }

 private:
  template <class Stored>
  __device__ Stored& at(const Cursor& array, unsigned k) const {
    return inDeviceMemory(static_cast<Stored*>(array.data))[indexOf(k) + rows.of[k] * array.gap];
  }

  template <class Stored, class As>
  __device__ Four<As> read(const Cursor& from) const {
    return fourOf(
        [&](unsigned k) { return has(k) ? static_cast<As>(at<Stored>(from, k)) : As{0}; });
  }

  template <class Stored, class As>
  __device__ void write(const Cursor& to, const Four<As>& x) const {
#pragma unroll
    for (unsigned k = 0; k < 4; ++k) {
      if (has(k)) at<Stored>(to, k) = static_cast<Stored>(x.of[k]);
    }
  }

  __device__ Loaded load(const Cursor& from) const {
    if constexpr (std::is_same_v<T, double>) {
      return from.type == kTypeOf<T> ? read<T, T>(from) : convert(*this, from);
    } else {
      if (from.type == kTypeOf<T>) return {read<uint32_t, uint32_t>(from), {}};
      if (is8Bit(from.codec)) {
        const auto* const scales = inDeviceMemory(reinterpret_cast<const uint16_t*>(from.side));
        return {read<uint8_t, uint32_t>(from), {has(0) ? scales[run.block] : 0U}};
      }
      if (!is16Bit(from.type)) return {bitCast<Four<uint32_t>>(convert(*this, from)), {}};
      return {read<uint16_t, uint32_t>(from),
              from.side != nullptr ? read<uint16_t, uint32_t>({from.side}) : Four<uint32_t>{}};
    }
  }

  /// For a gradient of the other arithmetic type. It waits for its loads.
  GRADSTEP_OUTLINED static Four<T> convert(Elements elements, Cursor from) {
    return visitFloating(from.type,
                         [&](auto stored) { return elements.read<decltype(stored), T>(from); });
  }

  GRADSTEP_OUTLINED static Four<float> widenNarrow(Coded x, ElementType type, Codec codec) {
    return decode(x, type, codec);
  }

  GRADSTEP_OUTLINED static void storeOther(Elements own, Cursor to, Four<float> x, NoiseFrom noise,
                                           unsigned stream) {
    if (sizeOf(to.type) >= sizeof(float))
      return to.type == ElementType::kFloat ? own.write<float>(to, x) : own.write<double>(to, x);
    const auto [bits, side] = encode(x, to.type, to.codec, [&](unsigned k) {
      return noise.noise.of(noise.first + own.indexOf(k), stream);
    });
    if (is8Bit(to.codec)) {
      own.write<uint8_t>(to, bits);
      if (laneInWarp() == 0) to.side[own.run.block] = static_cast<int16_t>(side.of[0]);
    } else {
      own.write<uint16_t>(to, bits);
      if (to.side != nullptr) own.write<uint16_t>({to.side}, side);
    }
  }
};

}  // namespace gradstep::detail::cuda
