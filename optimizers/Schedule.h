#pragma once

/// @file
/// Learning-rate schedules.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "gradstep/utils/detail/Math.h"

namespace gradstep {
namespace detail {

/// A schedule as plain data, which both the CPU and GPU kernels can evaluate.
struct Curve {
  enum class Kind : int64_t { kConstant, kCosine, kPolynomial, kStep, kTable };

  Kind kind = Kind::kConstant;
  int64_t warmupSteps = 0;
  int64_t steps = 1;
  double finalFactor = 0;
  double power = 1;
  double gamma = 1;

  GRADSTEP_HD double at(int64_t stepsTaken, const double* table) const {
    if (stepsTaken < warmupSteps) {
      return static_cast<double>(stepsTaken + 1) / static_cast<double>(warmupSteps);
    }
    const int64_t s = stepsTaken - warmupSteps;
    if (kind == Kind::kConstant) return 1;
    if (kind == Kind::kTable) return table[atMost(s, steps - 1)];
    if (kind == Kind::kStep) return wholePower(gamma, s / steps);
    const double done = static_cast<double>(atMost(s, steps)) / static_cast<double>(steps);
    double left = 1 - done;
    if (kind == Kind::kCosine) left = (1 + std::cos(M_PI * done)) / 2;
    if (kind == Kind::kPolynomial && power != 1) left = std::pow(left, power);
    return finalFactor + (1 - finalFactor) * left;
  }
};

}  // namespace detail

/// A multiplier of the learning rate, as a function of the number of steps taken so far. Skipped
/// steps do not count.
class Schedule {
 public:
  /// The largest `steps` that custom() accepts.
  static constexpr int64_t kMostCustomSteps = int64_t{1} << 24;

  /// Makes the constant schedule, whose factor is always 1.
  Schedule() = default;
  /// Copies a schedule. Copies share a custom schedule's table. A move also copies, so that the
  /// source stays valid.
  Schedule(const Schedule&) = default;
  /// Replaces this schedule by a copy of another.
  Schedule& operator=(const Schedule&) = default;
  /// Frees a custom schedule's table, unless a copy still shares it.
  ~Schedule() = default;

  /// Goes from 1 to `finalFactor` along half a cosine wave in `steps` steps, and stays there.
  static Schedule cosine(int64_t steps, double finalFactor = 0);
  /// Goes linearly from 1 to `finalFactor` in `steps` steps, and stays there.
  static Schedule linear(int64_t steps, double finalFactor = 0);
  /// Goes from 1 to `finalFactor` in `steps` steps, and stays there. After s steps the factor is
  /// finalFactor + (1 - finalFactor) * (1 - s / steps)^power.
  static Schedule polynomial(int64_t steps, double power, double finalFactor = 0);

  /// Starts at 1, and is multiplied by `gamma`, in [0, 1], after each `every` steps.
  static Schedule step(int64_t every, double gamma);
  /// Starts at 1, and is multiplied by `gamma`, in [0, 1], after each step.
  static Schedule exponential(double gamma);

  /// Tabulates your own function, whose results must be finite and at least 0. It is called now,
  /// for 0 to steps - 1, so that a GPU and a checkpoint can hold its values. Later steps use the
  /// last value.
  static Schedule custom(int64_t steps, const std::function<double(int64_t)>& factor);

  /// Returns this schedule preceded by a linear warm-up: 1/steps, 2/steps, and so on up to 1. It
  /// replaces any earlier warm-up.
  Schedule withWarmup(int64_t steps) const;

  /// Returns the factor for the step that follows `stepsTaken` steps.
  double factor(int64_t stepsTaken) const;

  /// @cond
  // For the library's use.
  Schedule(const detail::Curve& curve, std::vector<double> table,
           std::string_view function = "Schedule");
  const detail::Curve& curve() const { return curve_; }
  std::span<const double> table() const { return table_ ? *table_ : std::span<const double>(); }
  uint32_t tableChecksum() const { return tableChecksum_; }
  /// @endcond

 private:
  detail::Curve curve_;
  std::shared_ptr<const std::vector<double>> table_;
  uint32_t tableChecksum_ = 0;
};

}  // namespace gradstep
