#pragma once

#include "gradstep/optimizers/Definition.h"

// The parts that the updates in Paddle's form share.
namespace gradstep::detail {

/// The last stage of Paddle's updates: momentum and weight decay at the element's own rate r.
template <class T>
struct MomentumTail {
  T rate;
  T momentum;
  T decay;

  GRADSTEP_HD MomentumTail(double learningRate, double mu, double decayRate = 0)
      : rate(T(learningRate)), momentum(T(mu)), decay(T(decayRate)) {}

  GRADSTEP_HD T operator()(T& w, T g, T& m, T r) const {
    // r is huge where gradients have been tiny, so the decay factor is capped at 1.
    m = momentum * m - (rate * r * g + atMost(rate * r * decay, T{1}) * w);
    w += m;
    return r;
  }
};

/// The rule of BaseMatrixT::sgdUpdate, in which every element has the same rate.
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

/// The momentum state. Sparse tables cannot have it, since it would move rows that have no
/// gradient.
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

/// The decay of a row's running mean over its idle steps and this step: rou^(idleSteps + 1).
GRADSTEP_HD inline double accumulatedRou(double rou, const StepContext& context) {
  return wholePower(rou, context.idleSteps + 1);
}

template <class T>
GRADSTEP_HD T inverseRoot(T x) {
  return divideOrZero(T{1}, std::sqrt(x));
}

}  // namespace gradstep::detail
