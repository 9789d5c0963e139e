#pragma once

#include "gradstep/optimizers/algorithm/Traits.h"

// A step computes only the norms and sums that a Definition declares. The compiler cannot see which
// ones `factor` reads, so we find out by calling it on made-up numbers.
namespace gradstep::detail {

/// Returns factor's result, and then the state per tensor that it leaves.
template <class S, size_t... kScalar>
std::array<double, 1 + sizeof...(kScalar)> outcomeOfFactor(
    const S& settings, const StepContext& context, const TensorNorms& norms,
    std::index_sequence<kScalar...> /*all*/) {
  [[maybe_unused]] double states[kMostStates]{0.5, 0.5, 0.5, 0.5};
  const double factor = Definition<S>::factor(settings, context, norms, states[kScalar]...);
  return {factor, states[kScalar]...};
}

/// Allows for rounding, since a compiler may evaluate two copies of one formula differently.
inline bool differ(double a, double b) {
  return isNan(a) != isNan(b) || std::abs(a - b) > 1e-5 * (1 + std::abs(a));
}

/// Whether factor's outcome changes if `spoil` puts a NaN in its input, in a first or a later step.
template <class S, class Spoil>
bool factorReads(const S& settings, const Spoil& spoil) {
  const TensorNorms usual{2, 3, 5, 4, 16, {{7, 11, 13, 17}}};
  TensorNorms spoilt = usual;
  spoil(spoilt);
  for (const int64_t step : {1, 1'000'000}) {
    const StepContext context{
        .rate = 0.25, .decay = 0.125, .step = step, .factor = 1, .firstTime = step == 1};
    const auto outcomeFor = [&](const TensorNorms& norms) {
      return outcomeOfFactor(settingsIn(context, settings), context, norms,
                             std::make_index_sequence<kScalarsOf<S>>{});
    };
    const auto expected = outcomeFor(usual), actual = outcomeFor(spoilt);
    for (size_t i = 0; i < expected.size(); ++i) {
      if (differ(expected[i], actual[i])) return true;
    }
  }
  return false;
}

/// A message if factor reads, under these settings, a norm or a sum that is not declared.
template <class S>
std::string_view undeclaredInputOfFactor([[maybe_unused]] const S& settings) {
  if constexpr (kHasFactor<S>) {
    struct Norm {
      NormSet flag;
      decltype(&TensorNorms::value) member;
      std::string_view message;
    };
    static constexpr Norm kAll[]{
        {kGradientNorm, &TensorNorms::gradient,
         "factor reads norms.gradient, so add kGradientNorm to kNorms"},
        {kValueNorm, &TensorNorms::value, "factor reads norms.value, so add kValueNorm to kNorms"},
        {kDirectionNorm, &TensorNorms::direction,
         "factor reads norms.direction, so add kDirectionNorm to kNorms"}};
    for (const Norm& norm : kAll) {
      const auto spoil = [&norm](TensorNorms& norms) { norms.*norm.member = kNan<double>; };
      if ((Definition<S>::kNorms & norm.flag) == 0 && factorReads(settings, spoil))
        return norm.message;
    }
    const auto spoilSums = [](TensorNorms& norms) {
      for (size_t k = Definition<S>::kSums; k < kMostSums; ++k) norms.sums.of[k] = kNan<double>;
    };
    if (factorReads(settings, spoilSums)) return "factor reads more of norms.sums than kSums gives";
  }
  return {};
}

}  // namespace gradstep::detail
