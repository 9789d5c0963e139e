#pragma once

#include "gradstep/optimizers/Definition.h"

/// Compiles an *Apply function for float and double.
#define GRADSTEP_INSTANTIATE(function)                \
  template decltype(function<float>) function<float>; \
  template decltype(function<double>) function<double>

namespace gradstep::detail {

/// Checks the scalars of one *Apply call, whose arithmetic is in T.
template <class T>
class ScalarChecks {
 public:
  explicit ScalarChecks(std::string_view function) : function_(function) {}

  std::string_view function() const { return function_; }

  /// Returns the value, rounded.
  T operator()(std::string_view name, double value, const Domain& domain = kNonNegative) const {
    checkScalar<T>(function_, name, value, domain);
    return static_cast<T>(value);
  }

  void betas(double beta1, double beta2) const {
    (*this)("beta1", beta1, kFraction);
    (*this)("beta2", beta2, kFraction);
  }

  void step(int64_t step) const { (*this)("step", static_cast<double>(step), kAtLeastOne); }

  /// The scalars of AdamW and LAMB.
  template <class Settings>
  void adam(const Settings& s, int64_t t) const {
    betas(s.beta1, s.beta2);
    step(t);
    (*this)("epsilon", s.epsilon);
    (*this)("learningRate", s.learningRate);
    (*this)("weightDecay", s.weightDecay);
  }

 private:
  std::string_view function_;
};

}  // namespace gradstep::detail
