#pragma once

#include "gradstep/matrix/detail/View.h"

// The 8-bit code for state, for both devices. docs/compact-state.md describes it.
//
// A magnitude is rounded to a float with three mantissa bits, so there are eight levels to an
// octave. Its code is how many levels it lies above its block's floor, which is set just low enough
// for the block's largest finite magnitude to have a code.
namespace gradstep::detail {

/// Element 32 * j + k has byte j of word k. So a vector of words, or a warp, gets at its elements
/// by shifts alone.
struct Block {
  static constexpr size_t kWords = 32;
  static constexpr size_t kSize = 4 * kWords;

  uint32_t codes[kWords];
  uint32_t scale;  ///< of a BlockScale
};

/// A matrix holds blocks as rows of this many int32, which no other state per element is.
inline constexpr size_t kBlockWidth = sizeof(Block) / sizeof(int32_t);
inline constexpr ElementType kBlocksType = ElementType::kInt32;
GRADSTEP_HD inline bool holdsBlocks(const View& state) { return state.type == kBlocksType; }

GRADSTEP_HD constexpr size_t blocksFor(size_t elements) { return ceilDiv(elements, Block::kSize); }
/// The int32 elements of the blocks that hold those elements.
inline Range wordsOfBlocks(Range elements) {
  return {elements.begin / Block::kSize * kBlockWidth, blocksFor(elements.end) * kBlockWidth};
}

/// The bits of |x|, which sort as the magnitudes do. NaN comes after infinity.
GRADSTEP_HD GRADSTEP_INLINE uint32_t magnitudeBits(float x) {
  return bitCast<uint32_t>(x) & 0x7fffffffU;
}
inline constexpr uint32_t kInfinityBits = 0x7f800000U;

/// The bits of a block's floor, with two flags in the low ones. A block of zero bytes holds zeros.
///
/// Without a sign, a code spans 31 octaves, and what lies below is raised to the floor: a
/// denominator must not collapse. With a sign it spans 15, so the floor is added to the magnitude
/// first. That spaces the lowest levels evenly down to 0, as a float's subnormals are.
struct BlockScale {
  /// How many of a float's bits lie below a level.
  static constexpr unsigned kShift = 20;

  uint32_t word;

  /// `largest` is magnitudeBits() of the largest finite element.
  GRADSTEP_HD GRADSTEP_INLINE static BlockScale of(uint32_t largest, bool isSigned,
                                                   bool allFinite) {
    // One level is for rounding up, and one for the floor that is added.
    const uint32_t top = (largest >> kShift) + 2;
    const uint32_t span = infinityCode(isSigned) - 1;
    const uint32_t lowest = isSigned ? 8 : 0;  // a floor that is added must not be subnormal
    return {(atLeast(top, span + lowest) - span) << kShift | (isSigned ? kHasSigns : 0) |
            (allFinite ? 0 : kHasSpecials)};
  }

  GRADSTEP_HD uint32_t floor() const { return word >> kShift << kShift; }
  GRADSTEP_HD bool isSigned() const { return (word & kHasSigns) != 0; }
  GRADSTEP_HD bool allFinite() const { return (word & kHasSpecials) == 0; }

  /// The element in that byte of a word of codes, if the block is allFinite().
  GRADSTEP_HD GRADSTEP_INLINE float widenFinite(uint32_t codes, unsigned byte,
                                                bool withSign) const {
    const uint32_t above = moved(codes, 8 * byte, kShift) & nanCode(withSign) << kShift;
    const auto level = bitCast<float>(floor() + above);
    if (!withSign) return level;
    const auto size = bitCast<uint32_t>(level - bitCast<float>(floor()));
    return bitCast<float>(size | (moved(codes, 8 * byte + 7, 31) & kSignBit));
  }

  /// The code of a finite number, in that byte of a word. Without a sign, it must not be negative.
  GRADSTEP_HD GRADSTEP_INLINE uint32_t narrowFinite(float x, uint32_t nudge, unsigned byte,
                                                    bool withSign) const {
    const uint32_t mask = 0xffU << 8 * byte;
    if (!withSign) {
      const uint32_t above = atLeast(bitCast<uint32_t>(x), floor()) - floor();
      return moved(above + nudge, kShift, 8 * byte) & mask;
    }
    const uint32_t above = bitCast<uint32_t>(std::fabs(x) + bitCast<float>(floor())) - floor();
    // Rounding never more than doubles a number, or a neighbour's spike could make it explode.
    const uint32_t rounded = above + atMost(nudge, above);
    return (moved(rounded, kShift, 8 * byte) & mask) |
           moved(bitCast<uint32_t>(x) & kSignBit, 31, 8 * byte + 7);
  }

  // The same for any number. The two highest codes stand for infinity and NaN.

  GRADSTEP_HD GRADSTEP_INLINE float widen(uint32_t codes, unsigned byte) const {
    const float finite = widenFinite(codes, byte, isSigned());
    const uint32_t code = codes >> 8 * byte & nanCode(isSigned());
    if (code < infinityCode(isSigned())) return finite;
    return code == nanCode(isSigned()) ? kNan<float> : std::copysign(kInfinity<float>, finite);
  }

  GRADSTEP_HD GRADSTEP_INLINE uint32_t narrow(float x, uint32_t nudge, unsigned byte) const {
    if (isFinite(x)) return narrowFinite(isSigned() ? x : std::fabs(x), nudge, byte, isSigned());
    const uint32_t infinite = infinityCode(isSigned()) | (isSigned() && x < 0 ? 0x80U : 0);
    return (isNan(x) ? nanCode(isSigned()) : infinite) << 8 * byte;
  }

  /// Stretches 16 bits of noise over the 20 that rounding drops.
  GRADSTEP_HD GRADSTEP_INLINE static uint32_t nudgeOf(uint32_t noise) { return noise << 4; }

 private:
  static constexpr uint32_t kSignBit = 0x80000000U;
  static constexpr uint32_t kHasSigns = 1;
  static constexpr uint32_t kHasSpecials = 2;

  GRADSTEP_HD static constexpr uint32_t nanCode(bool withSign) { return withSign ? 0x7f : 0xff; }
  GRADSTEP_HD static constexpr uint32_t infinityCode(bool withSign) {
    return nanCode(withSign) - 1;
  }
  GRADSTEP_HD GRADSTEP_INLINE static uint32_t moved(uint32_t bits, unsigned from, unsigned to) {
    return from > to ? bits >> (from - to) : bits << (to - from);
  }
};

}  // namespace gradstep::detail
