#pragma once

#include "gradstep/utils/detail/Math.h"

// The 8-bit code for state, for both devices. docs/compact-state.md describes it.
namespace gradstep::detail {

/// Cuts each row of a tensor into blocks, whose elements share a scale. No block spans two rows.
struct BlockGrid {
  static constexpr size_t kSize = 128;

  size_t width = kSize;

  /// Whether all blocks are full, so that finding one takes no division.
  GRADSTEP_HD bool isRegular() const { return width % kSize == 0; }
  GRADSTEP_HD size_t perRow() const { return ceilDiv(width, kSize); }

  GRADSTEP_HD size_t blockOf(size_t element) const {
    return isRegular() ? element / kSize : element / width * perRow() + element % width / kSize;
  }

  GRADSTEP_HD size_t startOf(size_t block) const {
    return isRegular() ? block * kSize : block / perRow() * width + block % perRow() * kSize;
  }

  GRADSTEP_HD size_t roundDown(size_t element) const { return startOf(blockOf(element)); }

  /// The blocks that hold any of these elements.
  Range blocksOf(Range elements) const {
    const size_t first = blockOf(elements.begin);
    return {first, elements.size() > 0 ? blockOf(elements.end - 1) + 1 : first};
  }

  /// Calls body(run) on runs of at most `longest` elements that end where blocks do.
  template <class Body>
  void forEachRun(Range elements, size_t longest, const Body& body) const {
    for (size_t i = elements.begin; i < elements.end;) {
      const size_t end = i + longest < elements.end ? roundDown(i + longest) : elements.end;
      body(Range{i, end});
      i = end;
    }
  }

  bool operator==(const BlockGrid& other) const {
    return width == other.width || (isRegular() && other.isRegular());
  }
};

/// The bits of |x|, which sort as the magnitudes do. NaN comes after infinity.
GRADSTEP_HD GRADSTEP_INLINE uint32_t magnitudeBits(float x) {
  return bitCast<uint32_t>(x) & 0x7fffffffU;
}
inline constexpr uint32_t kInfinityBits = 0x7f800000U;

/// Codes the elements of one block. A level is a float with three mantissa bits, so an octave has
/// eight. A code is how many levels a magnitude lies above the block's floor, which is just low
/// enough for the largest finite magnitude to have a code. Codes and a scale of 0 stand for zeros.
///
/// Without a sign, a code spans 31 octaves, and what lies below is raised to the floor: a
/// denominator must not collapse. With a sign it spans 15, so the floor is added to the magnitude
/// first. That spaces the lowest levels evenly down to 0, as a float's subnormals are.
template <bool kSigned>
class BlockCode {
 public:
  /// The scale is the floor's high 16 bits, plus 1 if any element is infinite or NaN.
  GRADSTEP_HD GRADSTEP_INLINE explicit BlockCode(uint32_t scale) : scale_(scale) {}

  /// `largest` is magnitudeBits() of the largest finite element.
  GRADSTEP_HD GRADSTEP_INLINE static BlockCode fitting(uint32_t largest, bool allFinite) {
    // One level is for rounding up, and one for the floor that is added.
    const uint32_t top = (largest >> kShift) + 2;
    constexpr uint32_t kSpan = kInfinityCode - 1;
    constexpr uint32_t kLowest = kSigned ? 8 : 0;  // a floor that is added must not be subnormal
    return BlockCode((atLeast(top, kSpan + kLowest) - kSpan) << (kShift - 16) |
                     (allFinite ? 0 : 1));
  }

  GRADSTEP_HD uint16_t scale() const { return static_cast<uint16_t>(scale_); }
  /// Its bits.
  GRADSTEP_HD GRADSTEP_INLINE uint32_t floor() const { return (scale_ & 0x7ff0U) << 16; }
  GRADSTEP_HD bool allFinite() const { return (scale_ & 1U) == 0; }

  GRADSTEP_HD GRADSTEP_INLINE float widenFinite(uint32_t code) const {
    const uint32_t base = floor() | (kSigned ? (code & 0x80U) << 24 : 0);
    const auto level = bitCast<float>(base + ((code & kNanCode) << kShift));
    return kSigned ? level - bitCast<float>(base) : level;
  }

  /// Without a sign, x must not be negative.
  GRADSTEP_HD GRADSTEP_INLINE uint32_t narrowFinite(float x, uint32_t noise) const {
    const uint32_t nudge = (0xffffU - noise) << (kShift - 16);
    if constexpr (!kSigned)
      return (atLeast(bitCast<uint32_t>(x), floor()) - floor() + nudge) >> kShift;
    const uint32_t above = bitCast<uint32_t>(std::fabs(x) + bitCast<float>(floor())) - floor();
    // Rounding never more than doubles a number, or a neighbour's spike could make it explode.
    return (above + atMost(nudge, above)) >> kShift | (bitCast<uint32_t>(x) >> 24 & 0x80U);
  }

  // The same for any number. The two highest codes stand for infinity and NaN.

  GRADSTEP_HD float widen(uint32_t code) const {
    if (allFinite() || (code & kNanCode) < kInfinityCode) return widenFinite(code);
    if ((code & kNanCode) == kNanCode) return kNan<float>;
    return kSigned && code >= 0x80U ? -kInfinity<float> : kInfinity<float>;
  }

  GRADSTEP_HD uint32_t narrow(float x, uint32_t noise) const {
    if (isFinite(x)) return narrowFinite(kSigned ? x : std::fabs(x), noise);
    return isNan(x) ? kNanCode : kInfinityCode | (kSigned && x < 0 ? 0x80U : 0);
  }

 private:
  /// How many of a float's bits lie below a level.
  static constexpr unsigned kShift = 20;
  static constexpr uint32_t kNanCode = kSigned ? 0x7f : 0xff;
  static constexpr uint32_t kInfinityCode = kNanCode - 1;

  uint32_t scale_;
};

}  // namespace gradstep::detail
