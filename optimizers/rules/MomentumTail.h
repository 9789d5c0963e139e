#pragma once

#include "gradstep/optimizers/Definition.h"

// What the legacy updates share.
namespace gradstep::detail {

/// How the legacy updates end, once they have the element's own rate r.
template <class T>
struct MomentumTail {
  T rate;
  T momentum;
  T decay;

  GRADSTEP_HD MomentumTail(double learningRate, double mu, double decayRate = 0)
      : rate(T(learningRate)), momentum(T(mu)), decay(T(decayRate)) {}

  GRADSTEP_HD T operator()(T& w, T g, T& m, T r) const {
    // r is huge where gradients have been tiny, so the decay is capped at the whole weight.
    m = momentum * m - (rate * r * g + atMost(rate * r * decay, T{1}) * w);
    w += m;
    return r;
  }
};

/// BaseMatrixT::sgdUpdate, in which every element has the same rate.
template <class T>
struct LegacySgdRule {
  MomentumTail<T> tail;

  GRADSTEP_HD void operator()(T& w, T g, T& m) const { tail(w, g, m, 1); }
};

/// Adds the weight decay to the gradient before a rule sees it, so that its accumulators do too.
template <class T, class Rule>
struct WithDecayInGradient {
  T decay;
  Rule rule;

  template <class... State>
  GRADSTEP_HD void operator()(T& w, T g, State&... state) const {
    rule(w, g + decay * w, state...);
  }
};

/// An idle row's momentum would move it, so a sparse table cannot have any.
inline constexpr State kMomentumState{
    .name = "m", .onlyWith = "momentum", .denseOnly = true, .torchName = "momentum_buffer"};

/// The settings of AdaDelta, RMSProp and decayed AdaGrad.
template <class S>
inline constexpr Setting<S> kRunningMeanSettings[]{
    {"learningRate", &S::learningRate, kNonNegative, Role::kRate},
    {"rou", &S::rou, kFraction},
    {"epsilon", &S::epsilon, kNonNegative},
    {"momentum", &S::momentum, kUnitInterval},
    {"weightDecay", &S::weightDecay, kNonNegative, Role::kDecay}};

/// The weight that a row's old mean has left after its idle steps and this one.
GRADSTEP_HD inline double accumulatedRou(double rou, const StepContext& context) {
  return wholePower(rou, context.idleSteps + 1);
}

template <class T>
GRADSTEP_HD T inverseRoot(T x) {
  return divideOrZero(T{1}, std::sqrt(x));
}

}  // namespace gradstep::detail
