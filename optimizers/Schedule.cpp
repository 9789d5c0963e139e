#include "gradstep/optimizers/Schedule.h"

#include "gradstep/utils/detail/Checksum.h"
#include "gradstep/utils/detail/Domain.h"

namespace gradstep {

using namespace detail;
using Kind = Curve::Kind;

namespace {

constexpr std::string_view kSchedule = "Schedule";

void checkWarmup(std::string_view function, int64_t steps) {
  checkScalar(function, "warm-up steps", static_cast<double>(steps), kNonNegative);
}

}  // namespace

Schedule::Schedule(const Curve& curve, std::vector<double> table, std::string_view function)
    : curve_(curve), tableChecksum_(checksum(std::as_bytes(std::span(table)))) {
  checkWarmup(function, curve.warmupSteps);
  checkScalar(function, "steps", static_cast<double>(curve.steps), kAtLeastOne);
  checkScalar<float>(function, "finalFactor", curve.finalFactor, kNonNegative);
  checkScalar(function, "power", curve.power, kPositive);
  checkScalar(function, "gamma", curve.gamma, kUnitInterval);
  if (std::ssize(table) != (curve.kind == Kind::kTable ? curve.steps : 0)) {
    fail(function, {"a table of ", table.size(), " factors does not fit ", curve.steps, " steps"});
  }
  for (size_t i = 0; i < table.size(); ++i) {
    if (kNonNegative.contains(table[i])) continue;
    checkScalar(function, concat({"factor(", i, ")"}), table[i], kNonNegative);
  }
  if (!table.empty()) table_ = std::make_shared<const std::vector<double>>(std::move(table));
}

Schedule Schedule::cosine(int64_t steps, double finalFactor) {
  return {{.kind = Kind::kCosine, .steps = steps, .finalFactor = finalFactor}, {}};
}

Schedule Schedule::linear(int64_t steps, double finalFactor) {
  return polynomial(steps, 1, finalFactor);
}

Schedule Schedule::polynomial(int64_t steps, double power, double finalFactor) {
  return {{.kind = Kind::kPolynomial, .steps = steps, .finalFactor = finalFactor, .power = power},
          {}};
}

Schedule Schedule::step(int64_t every, double gamma) {
  return {{.kind = Kind::kStep, .steps = every, .gamma = gamma}, {}};
}

Schedule Schedule::exponential(double gamma) { return step(1, gamma); }

Schedule Schedule::custom(int64_t steps, const std::function<double(int64_t)>& factor) {
  if (steps < 1 || steps > kMostCustomSteps) {
    fail(kSchedule, {"steps must be from 1 to ", kMostCustomSteps, ", but is ", steps});
  }
  if (!factor) fail(kSchedule, {"factor is an empty function"});
  std::vector<double> table;
  table.reserve(static_cast<size_t>(steps));
  for (int64_t s = 0; s < steps; ++s) table.push_back(factor(s));
  return {{.kind = Kind::kTable, .steps = steps}, std::move(table)};
}

Schedule Schedule::withWarmup(int64_t steps) const {
  checkWarmup(kSchedule, steps);
  Schedule warmed = *this;
  warmed.curve_.warmupSteps = steps;
  return warmed;
}

double Schedule::factor(int64_t stepsTaken) const {
  checkScalar(kSchedule, "stepsTaken", static_cast<double>(stepsTaken), kNonNegative);
  return curve_.at(stepsTaken, table().data());
}

}  // namespace gradstep
