#pragma once

#include "gradstep/matrix/detail/NewtonSchulz.h"
#include "gradstep/optimizers/Definition.h"

namespace gradstep {
namespace detail {

/// Advances the momentum, and sets x to what is to be orthogonalized.
template <class T>
struct MuonOpeningRule {
  RunningMean<T> mean;
  T nesterov;  // 0 or 1

  GRADSTEP_HD void operator()(T /*w*/, T g, T& m, T& x) const {
    m = mean(m, g);
    x = nesterov != 0 ? mean(m, g) : m;
  }
};

template <class T>
struct MuonRule {
  T shrink;
  T rate;

  GRADSTEP_HD void operator()(T& w, T /*g*/, T /*m*/, T x) const { w -= shrink * w + rate * x; }
};

}  // namespace detail

template <>
struct Definition<Muon> : DefinitionBase {
  static constexpr std::string_view kName = "muon";
  static constexpr Setting<Muon> kSettings[]{
      {"learningRate", &Muon::learningRate, kNonNegative, Role::kRate},
      {"weightDecay", &Muon::weightDecay, kNonNegative, Role::kDecay},
      {"momentum", &Muon::momentum, kUnitInterval},
      {"nesterov", &Muon::nesterov},
      {"matchAdamW", &Muon::matchAdamW},
      {"iterations", &Muon::iterations, detail::kIterations},
      {"a", &Muon::a},
      {"b", &Muon::b},
      {"c", &Muon::c},
      {"epsilon", &Muon::epsilon, kNonNegative},
      {"tensorCores", &Muon::tensorCores}};
  static constexpr State kStates[]{
      {.name = "m", .onlyWith = "momentum", .torchName = "momentum_buffer"}};
  static constexpr bool kWholeMatrix = true;
  static constexpr bool kStacks = true;

  template <class T>
  GRADSTEP_HD static detail::MuonOpeningRule<T> opening(const Muon& s, const StepContext& /*c*/) {
    return {RunningMean<T>(s.momentum), T(s.nesterov ? 1 : 0)};
  }

  static size_t scratchFor(size_t height, size_t width) {
    return detail::newtonSchulzScratch(height, width);
  }

  template <class T>
  static void transform(const Muon& s, const WholeMatrix<T>& matrix) {
    const detail::View& x = viewOf(matrix.work);
    const double height = static_cast<double>(x.height) / static_cast<double>(matrix.count);
    const auto width = static_cast<double>(x.width);
    const double scale = s.matchAdamW ? 0.2 * std::sqrt(std::max(height, width))
                                      : std::sqrt(std::max(1.0, height / width));
    detail::newtonSchulz(x, x, matrix.count, viewOf(matrix.scratch),
                         {s.iterations, s.a, s.b, s.c, s.epsilon, s.tensorCores}, scale);
  }

  template <class T>
  GRADSTEP_HD static detail::MuonRule<T> rule(const Muon& /*s*/, const StepContext& c) {
    return {T(c.rate * c.decay), T(c.rate)};
  }
};

}  // namespace gradstep
