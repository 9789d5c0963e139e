#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "gradstep/utils/detail/Math.h"

namespace gradstep {
namespace detail {

/// A schedule as plain data, which either device can evaluate.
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

/// A factor on the learning rate, as a function of the number of steps taken so far. Skipped steps
/// do not count. The default is the constant 1.
class Schedule {
 public:
  static constexpr int64_t kMostCustomSteps = int64_t{1} << 24;

  Schedule() = default;
  // Copies share the factors. There are no moves, which would leave a curve without its factors.
  Schedule(const Schedule&) = default;
  Schedule& operator=(const Schedule&) = default;
  ~Schedule() = default;

  // These three go from 1 to finalFactor in `steps` steps, and stay there.
  static Schedule cosine(int64_t steps, double finalFactor = 0);
  static Schedule linear(int64_t steps, double finalFactor = 0);
  static Schedule polynomial(int64_t steps, double power, double finalFactor = 0);

  /// Multiplies by gamma once every `every` steps.
  static Schedule step(int64_t every, double gamma);
  /// Multiplies by gamma at every step.
  static Schedule exponential(double gamma);

  /// Your own function. It is called now, for 0 to steps - 1, so that a GPU and a checkpoint can
  /// hold its values. The last of them holds from then on.
  static Schedule custom(int64_t steps, const std::function<double(int64_t)>& factor);

  /// First rises as 1/steps, 2/steps, ... 1, then starts this schedule.
  Schedule withWarmup(int64_t steps) const;

  double factor(int64_t stepsTaken) const;

  // For the library's use.
  Schedule(const detail::Curve& curve, std::vector<double> table,
           std::string_view function = "Schedule");
  const detail::Curve& curve() const { return curve_; }
  std::span<const double> table() const { return table_ ? *table_ : std::span<const double>(); }
  uint32_t tableChecksum() const { return tableChecksum_; }

 private:
  detail::Curve curve_;
  std::shared_ptr<const std::vector<double>> table_;
  uint32_t tableChecksum_ = 0;
};

}  // namespace gradstep
