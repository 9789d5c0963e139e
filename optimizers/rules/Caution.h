#pragma once

#include "gradstep/optimizers/Definition.h"

// The settings cautious and cautiousDecay, which several algorithms have.
namespace gradstep::detail {

/// Whether a and b have the same sign, and neither is 0. It avoids a * b, which could underflow.
template <class T>
GRADSTEP_HD bool agree(T a, T b) {
  return sign(a) * b > 0;
}

/// Combines an algorithm's step with its decoupled weight decay, applying both cautious settings.
template <class T>
struct Caution {
  T decay;
  /// The multipliers for steps that agree in sign with their gradients, and for all other steps.
  T ofAgreeing;
  T ofOthers;
  /// The weight decay for an element that its step moves away from 0.
  T decayOfGrowing;
  bool isOn;

  /// `boost` is what CautiousDefinition::factor returned, and 0 if it did not run.
  GRADSTEP_HD Caution(double amount, bool cautiousDecay, double boost = 0)
      : decay(T(amount)),
        ofAgreeing(T(boost != 0 ? boost : 1)),
        ofOthers(T(boost != 0 ? 0 : 1)),
        decayOfGrowing(T(cautiousDecay ? 0 : amount)),
        isOn(boost != 0 || cautiousDecay) {}

  /// Returns the amount to subtract from the weight.
  GRADSTEP_HD T operator()(T w, T g, T step) const {
    if (!isOn) return decay * w + step;
    step *= agree(step, g) ? T{ofAgreeing} : T{ofOthers};
    return (agree(-step, w) ? T{decayOfGrowing} : T{decay}) * w + step;
  }
};

/// The base of a Definition that has the setting `cautious`. Its `terms` must return 1 where an
/// element's step agrees in sign with its gradient, and otherwise 0.
struct CautiousDefinition : DefinitionBase {
  static constexpr size_t kSums = 1;
  static constexpr std::string_view kSumsOnlyWith = "cautious";

  template <class S>
  static constexpr Setting<S> kCautions[]{{"cautious", &S::cautious},
                                          {"cautiousDecay", &S::cautiousDecay}};

  template <class S>
  GRADSTEP_HD static double factor(const S& /*s*/, const StepContext& /*c*/,
                                   const TensorNorms& tensor) {
    return 1 / atLeast(tensor.sums[0] / tensor.count, 1e-3);
  }
};

}  // namespace gradstep::detail
