#pragma once

#include "gradstep/optimizers/rules/MomentumTail.h"

namespace gradstep {
namespace detail {

template <class T>
struct SgdRule {
  T rate;
  T momentum;
  T take;  // the gradient's weight in the momentum
  T decay;
  T nesterov;  // 0 or 1; a bool would be narrower than the vector's lanes

  GRADSTEP_HD void operator()(T& w, T g, T& m) const {
    g += decay * w;
    m = momentum * m + take * g;
    w -= rate * (nesterov != 0 ? g + momentum * m : m);
  }
};

}  // namespace detail

template <>
struct Definition<Sgd> : DefinitionBase {
  static constexpr std::string_view kName = "sgd";
  static constexpr Setting<Sgd> kSettings[]{
      {"learningRate", &Sgd::learningRate, kNonNegative, Role::kRate},
      {"momentum", &Sgd::momentum, kUnitInterval},
      {"weightDecay", &Sgd::weightDecay, kNonNegative, Role::kDecay},
      {"nesterov", &Sgd::nesterov},
      {"dampening", &Sgd::dampening, kUnitInterval},
      {"maximize", &Sgd::maximize, kFinite, Role::kMaximize}};
  static constexpr State kStates[]{detail::kMomentumState};
  static constexpr SparseRows kSparse = SparseRows::kLazy;

  template <class T>
  GRADSTEP_HD static detail::SgdRule<T> rule(const Sgd& s, const StepContext& c) {
    const bool damped = s.momentum != 0 && !c.firstTime;
    return {T(c.rate), T(s.momentum), T(damped ? 1 - s.dampening : 1), T(c.decay),
            T(s.nesterov ? 1 : 0)};
  }
};

}  // namespace gradstep
