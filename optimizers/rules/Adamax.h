#pragma once

#include "gradstep/optimizers/Definition.h"

namespace gradstep {
namespace detail {

template <class T>
struct AdamaxRule {
  RunningMean<T> first;
  T beta2;
  T stepSize;
  T epsilon = 0;

  GRADSTEP_HD void operator()(T& w, T g, T& m, T& u) const {
    m = first(m, g);
    u = larger(beta2 * u, std::fabs(g) + epsilon);
    w -= stepSize * divideOrZero(m, u);
  }
};

}  // namespace detail

template <>
struct Definition<Adamax> : DefinitionBase {
  static constexpr std::string_view kName = "adamax";
  static constexpr Setting<Adamax> kSettings[]{
      {"learningRate", &Adamax::learningRate, kNonNegative, Role::kRate},
      {"beta1", &Adamax::beta1, kFraction},
      {"beta2", &Adamax::beta2, kFraction}};
  static constexpr State kStates[]{{.name = "m", .torchName = "exp_avg"},
                                   {.name = "u", .nonNegative = true, .torchName = "exp_inf"}};

  template <class T>
  GRADSTEP_HD static detail::AdamaxRule<T> rule(const Adamax& s, const StepContext& c) {
    return {RunningMean<T>(s.beta1), T(s.beta2), T(c.rate / c.correction(s.beta1))};
  }
};

}  // namespace gradstep
