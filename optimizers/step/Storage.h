#pragma once

#include "gradstep/matrix/ElementType.h"
#include "gradstep/utils/detail/Random.h"

// How numbers are kept between steps, for both devices. Rules never see this. A codec says how one
// operand is widened and narrowed, and a mode which codec each operand has. A loop is made for each
// mode, and picked once for a chunk or block.
namespace gradstep::detail {

/// Stochastic rounding's noise: a function of the seed, the step and the element alone.
class RoundingNoise {
 public:
  GRADSTEP_HD RoundingNoise(uint64_t seed, uint64_t tensorKey, int64_t step)
      : key_(randomBits(randomBits(seed, tensorKey), static_cast<uint64_t>(step))) {}

  /// The one hash behind all operands of elements 2 * pair and 2 * pair + 1.
  GRADSTEP_HD uint32_t hashOf(uint32_t pair) const { return randomBits32(key_, pair); }

  /// Sixteen bits for each of the two. Operand 0 is the value, and the states follow. Each takes
  /// the hash times an odd number of its own: that product permutes the 32-bit words, so its bits
  /// are as uniform as the hash's.
  GRADSTEP_HD static uint32_t ofPair(uint32_t hash, unsigned operand) {
    return hash * (1 + 0x9e3779b8U * operand);
  }

  GRADSTEP_HD static uint32_t ofElement(uint32_t hash, unsigned operand, bool odd) {
    return odd ? ofPair(hash, operand) >> 16 : ofPair(hash, operand) & 0xffffU;
  }

 private:
  uint64_t key_;
};

namespace codecs {

/// As the arithmetic has it, or rounded to the nearest 16-bit number.
template <class StoredAs, class T = StoredAs>
struct Nearest {
  using Stored = StoredAs;
  GRADSTEP_HD GRADSTEP_INLINE static T widen(Stored x) { return x; }
  GRADSTEP_HD GRADSTEP_INLINE static Stored narrow(T x, uint32_t /*noise*/) { return x; }
};

struct Stochastic : Nearest<bfloat16, float> {
  GRADSTEP_HD GRADSTEP_INLINE static bfloat16 narrow(float x, uint32_t noise) {
    return bitCast<bfloat16>(Bfloat16Format::narrow(x, noise));
  }
};

}  // namespace codecs

/// `Weights` is what an update starts from. If `Value` differs, that is a master copy, and the
/// value is only written. State that its algorithm declares wide is always kept as the arithmetic
/// has it.
template <class WeightsCodec, class ValueCodec, class StateCodec>
struct Mode {
  using Weights = WeightsCodec;
  using Value = ValueCodec;
  using State = StateCodec;
  static constexpr bool kHasMaster = !std::is_same_v<Weights, Value>;
};

template <class T>
using PlainMode = Mode<codecs::Nearest<T>, codecs::Nearest<T>, codecs::Nearest<T>>;
template <class Narrow>
using MasterMode =
    Mode<codecs::Nearest<float>, codecs::Nearest<Narrow, float>, codecs::Nearest<float>>;
using StochasticMode = Mode<codecs::Stochastic, codecs::Stochastic, codecs::Stochastic>;

enum class Storage : uint8_t { kPlain, kMasterOfBfloat16, kMasterOfFloat16, kStochastic };

/// Calls visitor(mode), for a tensor whose arithmetic is in T.
template <class T, class Visitor>
GRADSTEP_HD GRADSTEP_INLINE void visitMode(Storage storage, const Visitor& visitor) {
  if constexpr (std::is_same_v<T, float>) {
    if (storage == Storage::kStochastic) return visitor(StochasticMode{});
    if (storage == Storage::kMasterOfBfloat16) return visitor(MasterMode<bfloat16>{});
    if (storage == Storage::kMasterOfFloat16) return visitor(MasterMode<float16>{});
  }
  visitor(PlainMode<T>{});
}

}  // namespace gradstep::detail
