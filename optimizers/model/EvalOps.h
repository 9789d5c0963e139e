#pragma once

#include "gradstep/matrix/detail/Builtin.h"
#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/storage/Codecs.h"

// The element-wise ops of eval() and train(), for both devices.
namespace gradstep::detail {

template <class Value>
struct JoinRemainder {
  GRADSTEP_HD void operator()(float& w, Value value, int16_t remainder) const {
    w = Split<Value>::join(value.bits, remainder);
  }
};

/// Turns a weight into the one to evaluate: by its moving average, or by its algorithm's state.
template <class T>
struct TakeAverage {
  GRADSTEP_HD void operator()(T& w, T average) const { w = isNan(average) ? w : average; }
};

template <class T>
struct AddEvalState {
  T weight;

  GRADSTEP_HD void operator()(T& w, T state) const { w += weight * state; }
};

// An element has been edited if it lacks the bits that eval() gave it.

template <class Stored>
GRADSTEP_HD bool isEdited(Stored value, Stored shown) {
  using Bits = std::conditional_t<sizeof(Stored) == 2, uint16_t,
                                  std::conditional_t<sizeof(Stored) == 4, uint32_t, uint64_t>>;
  return bitCast<Bits>(value) != bitCast<Bits>(shown);
}

/// Afterwards the element no longer counts as edited.
template <class Stored>
struct TakeEdit {
  GRADSTEP_HD void operator()(Stored& training, Stored& shown, Stored value) const {
    training = isEdited(value, shown) ? value : training;
    shown = value;
  }
};

template <class Stored, class T>
struct ResetIfEdited {
  T start;

  GRADSTEP_HD void operator()(T& state, Stored value, Stored shown) const {
    state = isEdited(value, shown) ? start : state;
  }
};

GpuLauncher evalOpLauncher(std::type_index op);

/// The elements of `all`, which has no gaps, from `first` on, in the shape of another view.
inline View shapedLike(const View& shape, const View& all, size_t first) {
  return {all.addressOf(first), shape.height, shape.width, shape.width, all.device, all.type};
}

/// Runs one of the ops above on views of one shape, on their device.
template <class Op, class... Views>
void applyToViews(const Op& op, const Views&... views) {
  applyBuiltin("Optimizer", op, {Named{"an operand", AnyMatrix(views, nullptr)}...},
               Aliases::kRefuse, Subnormals::kKeep, evalOpLauncher);
}

}  // namespace gradstep::detail
