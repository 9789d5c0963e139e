#pragma once

#include "gradstep/matrix/ElementType.h"
#include "gradstep/optimizers/step/Blocks.h"
#include "gradstep/optimizers/step/Noise.h"

// How numbers are kept between steps, for both devices. Rules never see this. A codec says how one
// operand is widened and narrowed, and a mode which codec each operand has. A loop is made for each
// mode, and picked once for a chunk or block.
namespace gradstep::detail {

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
