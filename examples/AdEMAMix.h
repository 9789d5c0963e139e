#pragma once

#include <gradstep/Rule.h>

/// AdEMAMix (Pagliardini, Ablin and Grangier, 2024): AdamW with a second, slow mean of the
/// gradients.
struct AdEMAMix {
  double learningRate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double beta3 = 0.9999;
  double alpha = 5;
  double epsilon = 1e-8;
  double weightDecay = 0;
};

/// Updates one element. T is float or double.
template <class T>
struct AdEMAMixRule {
  gradstep::RunningMean<T> fast, squares, slow;
  T unbiasM, unbiasV, alpha, epsilon, rate, decay;

  GRADSTEP_HD void operator()(T& w, T g, T& m, T& v, T& n) const {
    m = fast(m, g);
    v = squares.ofSquare(v, g);
    n = slow(n, g);
    w -= rate * (gradstep::divideOrZero(unbiasM * m + alpha * n, std::sqrt(unbiasV * v) + epsilon) +
                 decay * w);
  }
};

template <>
struct gradstep::Definition<AdEMAMix> : DefinitionBase {
  static constexpr std::string_view kName = "ademamix";
  static constexpr Setting<AdEMAMix> kSettings[]{
      {"learningRate", &AdEMAMix::learningRate, kNonNegative, Role::kRate},
      {"beta1", &AdEMAMix::beta1, kFraction},
      {"beta2", &AdEMAMix::beta2, kFraction},
      {"beta3", &AdEMAMix::beta3, kFraction},
      {"alpha", &AdEMAMix::alpha, kNonNegative},
      {"epsilon", &AdEMAMix::epsilon, kNonNegative},
      {"weightDecay", &AdEMAMix::weightDecay, kNonNegative, Role::kDecay}};
  // n moves too slowly for 8 bits: their noise would drown it.
  static constexpr State kStates[]{
      {"m"}, {.name = "v", .nonNegative = true}, {.name = "n", .fine = true}};

  template <class T>
  GRADSTEP_HD static AdEMAMixRule<T> rule(const AdEMAMix& s, const StepContext& c) {
    return {.fast = RunningMean<T>(s.beta1),
            .squares = RunningMean<T>(s.beta2),
            .slow = RunningMean<T>(s.beta3),
            .unbiasM = T(1 / c.correction(s.beta1)),
            .unbiasV = T(1 / c.correction(s.beta2)),
            .alpha = T(s.alpha),
            .epsilon = T(s.epsilon),
            .rate = T(c.rate),
            .decay = T(c.decay)};
  }
};
