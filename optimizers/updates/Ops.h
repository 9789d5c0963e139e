#pragma once

#include "gradstep/optimizers/algorithm/BuiltIn.h"
#include "gradstep/optimizers/step/Backend.h"

// The element-wise ops that run outside a step: the rules of the one-pass *Apply functions, and
// these.
namespace gradstep::detail {

/// sgdApply without a matrix for the momentum.
template <class T>
struct PlainSgdRule {
  SgdRule<T> rule;

  GRADSTEP_HD void operator()(T& w, T g) const {
    T m = 0;
    rule(w, g, m);
  }
};

/// adamwApply has no matrix for AMSGrad.
template <class T>
struct PlainAdamWRule {
  AdamWRule<T> rule;

  GRADSTEP_HD void operator()(T& w, T g, T& m, T& v) const {
    T vMax = 0;
    rule(w, g, m, v, vMax);
  }
};

/// Makes a master copy follow its value, but keeps its digits where the value is still its
/// rounding.
template <class Narrow>
struct FollowValue {
  GRADSTEP_HD void operator()(float& master, Narrow value) const {
    master = Narrow(master).bits == value.bits ? master : float{value};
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

/// Runs one of the ops above on views of one shape, on their device.
template <class Op, class... Views>
void applyToViews(const Op& op, const Views&... views) {
  applyBuiltin("Optimizer", op, {Named{"an operand", AnyMatrix(views, nullptr)}...},
               Aliases::kRefuse, Subnormals::kKeep, ruleLauncher);
}

}  // namespace gradstep::detail
