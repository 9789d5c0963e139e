#pragma once

#include <algorithm>

#include "gradstep/matrix/Orthogonalize.h"
#include "gradstep/optimizers/rules/Caution.h"

namespace gradstep {
namespace detail {

/// Updates the momentum, and sets x to the element of the matrix that will be orthogonalized.
template <class T>
struct MuonOpeningRule {
  RunningMean<T> mean;
  T nesterov;  // 0 or 1

  GRADSTEP_HD void operator()(Unused /*w*/, T g, T& m, T& x) const {
    m = mean(m, g);
    x = nesterov != 0 ? mean(m, g) : m;
  }
};

template <class T>
struct MuonRule {
  Caution<T> caution;
  T rate;

  GRADSTEP_HD bool fork() const { return caution.isOn; }

  GRADSTEP_HD void operator()(T& w, Unused /*g*/, Unused /*m*/, T x) const {
    w -= caution(w, 0, rate * x);
  }
};

/// Exposes one number of the `coefficients` array as a setting named a1, b1, c1, a2 and so on.
template <class S, size_t kAt, size_t kIteration = kAt / 3 + 1>
struct ListedCoefficient {
  static constexpr char kName[]{"abc"[kAt % 3], kIteration < 10 ? '0' + kIteration : '1',
                                kIteration < 10 ? 0 : '0' + kIteration % 10, 0};

  static double& in(S& settings) {
    Coefficients& each = settings.coefficients[kIteration - 1];
    return kAt % 3 == 0 ? each.a : kAt % 3 == 1 ? each.b : each.c;
  }
};

template <class S, size_t... kAt>
constexpr auto coefficientSettings(std::index_sequence<kAt...> /*all*/) {
  return std::array{
      Setting<S>{ListedCoefficient<S, kAt>::kName, &ListedCoefficient<S, kAt>::in}...};
}

/// The part of the Definition that Muon and NorMuon share: all but kName and transform.
template <class S>
struct MuonDefinition : DefinitionBase {
  static constexpr Setting<S> kUnlisted[]{
      {"learningRate", &S::learningRate, kNonNegative, Role::kRate},
      {"weightDecay", &S::weightDecay, kNonNegative, Role::kDecay},
      {"momentum", &S::momentum, kUnitInterval},
      {"nesterov", &S::nesterov},
      {"matchAdamW", &S::matchAdamW},
      {"iterations", &S::iterations, kIterations},
      {"a", &S::a},
      {"b", &S::b},
      {"c", &S::c},
      {"epsilon", &S::epsilon, kNonNegative},
      {"tensorCores", &S::tensorCores},
      {"polarExpress", &S::polarExpress},
      {"cautiousDecay", &S::cautiousDecay}};
  static constexpr auto kSettings =
      joined(kUnlisted, coefficientSettings<S>(std::make_index_sequence<3 * kMostCoefficients>{}));
  static constexpr State kStates[]{
      {.name = "m", .onlyWith = "momentum", .torchName = "momentum_buffer"}};
  static constexpr bool kWholeMatrix = true;
  static constexpr bool kStacks = true;

  static OrthogonalizeOptions iterationOf(const S& s) {
    OrthogonalizeOptions options{s.iterations, s.a,           s.b,           s.c,
                                 s.epsilon,    s.tensorCores, s.polarExpress};
    std::copy_n(s.coefficients, kMostCoefficients, options.coefficients);
    return options;
  }

  static std::string_view conflictIn(const S& s) { return iterationOf(s).conflict(); }
  static size_t scratchFor(size_t height, size_t width) {
    return orthogonalizeScratch(height, width);
  }

  /// The multiplier of each matrix's update, which depends on its shape.
  template <class T>
  static double scaleFor(const S& s, const WholeMatrix<T>& matrix) {
    const double height =
        static_cast<double>(matrix.work.getHeight()) / static_cast<double>(matrix.count);
    const auto width = static_cast<double>(matrix.work.getWidth());
    return s.matchAdamW ? 0.2 * std::sqrt(std::max(height, width))
                        : std::sqrt(std::max(1.0, height / width));
  }

  template <class T>
  GRADSTEP_HD static MuonOpeningRule<T> opening(const S& s, const StepContext& /*c*/) {
    return {RunningMean<T>(s.momentum), T(s.nesterov ? 1 : 0)};
  }

  template <class T>
  GRADSTEP_HD static MuonRule<T> rule(const S& s, const StepContext& c) {
    return {{c.rate * c.decay, s.cautiousDecay}, T(c.rate)};
  }
};

}  // namespace detail

template <>
struct Definition<Muon> : detail::MuonDefinition<Muon> {
  static constexpr std::string_view kName = "muon";

  template <class T>
  static void transform(const Muon& s, const WholeMatrix<T>& matrix) {
    orthogonalizeEach(matrix.work, matrix.count, matrix.scratch, iterationOf(s),
                      scaleFor(s, matrix));
  }
};

}  // namespace gradstep
