#pragma once

#include "gradstep/optimizers/rules/WithOutput.h"

namespace gradstep {
namespace detail {

template <class T>
struct WngradRule {
  WideScale<T> effectiveLr;

  GRADSTEP_HD T operator()(T& w, T g) const {
    const T update = effectiveLr(g);
    w += update;
    return update;
  }
};

/// The settings that wngradApply uses when its caller also asks for the update.
struct WngradWithUpdate : Wngrad {};

}  // namespace detail

template <>
struct Definition<Wngrad> : DefinitionBase {
  static constexpr std::string_view kName = "wngrad";
  static constexpr Setting<Wngrad> kSettings[]{
      {"learningRate", &Wngrad::learningRate, kNonNegative, Role::kRate},
      {"epsilon", &Wngrad::epsilon, kNonNegative}};
  static constexpr State kStates[]{
      {.name = "b", .per = Per::kTensor, .nonNegative = true, .start = 1}};
  static constexpr NormSet kNorms = kGradientNorm;
  static constexpr SparseRows kSparse = SparseRows::kLazy;

  GRADSTEP_HD static double factor(const Wngrad& s, const StepContext& c, const TensorNorms& norm,
                                   double& b) {
    b += norm.gradient * (norm.gradient / b);
    return -c.rate / (b + s.epsilon);
  }

  template <class T>
  GRADSTEP_HD static detail::WngradRule<T> rule(const Wngrad& /*s*/, const StepContext& c) {
    return {WideScale<T>::of(c.factor)};
  }
};

template <>
struct Definition<detail::WngradWithUpdate> : Definition<Wngrad> {
  static constexpr State kStates[]{{"update"}, Definition<Wngrad>::kStates[0]};
  static constexpr SparseRows kSparse = SparseRows::kRefused;

  template <class T>
  GRADSTEP_HD static detail::WithOutput<detail::WngradRule<T>> rule(const Wngrad& s,
                                                                    const StepContext& c) {
    return {Definition<Wngrad>::rule<T>(s, c)};
  }
};

}  // namespace gradstep
