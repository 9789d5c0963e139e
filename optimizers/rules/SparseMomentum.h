#pragma once

#include "gradstep/optimizers/Definition.h"

namespace gradstep {
namespace detail {

/// The rule of sparseMomentumApply, in which the caller's scalars account for the momentum's decay.
template <class T>
struct SparseMomentumRule {
  T rateU;  // alpha * gamma * learningRate
  T rateV;  // tau times that
  T ofU;    // tau / beta + 1 / alpha
  T ofV;    // 1 / beta

  GRADSTEP_HD void operator()(T& w, T g, T& u, T& v) const {
    u -= rateU * g;
    v += rateV * g;
    w = ofU * u + ofV * v;
  }
};

/// Optimizer's rule, which applies a row's idle steps in closed form and never needs a restart.
/// Below, k is the momentum coefficient and `idle` the number of those steps.
template <class T>
struct LazyMomentumRule {
  T coasted;  // k + k^2 + ... + k^idle
  T faded;    // k^idle
  T momentum;
  T rate;
  T decay;

  GRADSTEP_HD void operator()(T& w, T g, T& m) const {
    w += coasted * m;
    m = momentum * (faded * m) - rate * (g + decay * w);
    w += m;
  }
};

}  // namespace detail

template <>
struct Definition<SparseMomentum> : DefinitionBase {
  static constexpr std::string_view kName = "sparse_momentum";
  static constexpr Setting<SparseMomentum> kSettings[]{
      {"learningRate", &SparseMomentum::learningRate, kNonNegative, Role::kRate},
      {"momentum", &SparseMomentum::momentum, kFraction},
      {"weightDecay", &SparseMomentum::weightDecay, kNonNegative, Role::kDecay}};
  static constexpr State kStates[]{
      {.name = "m", .onlyWith = "momentum", .torchName = "momentum_buffer"}};
  static constexpr SparseRows kSparse = SparseRows::kLagging;

  template <class T>
  GRADSTEP_HD static detail::LazyMomentumRule<T> rule(const SparseMomentum& s,
                                                      const StepContext& c) {
    const double k = s.momentum;
    const double faded = detail::wholePower(k, c.idleSteps);
    return {T(k * (1 - faded) / (1 - k)), T(faded), T(k), T(c.rate), T(c.decay)};
  }
};

}  // namespace gradstep
