#include "gradstep/optimizers/Schedule.h"

#include "gradstep/utils/detail/Checksum.h"
#include "gradstep/utils/detail/Domain.h"

namespace gradstep {

using namespace detail;
using Kind = Curve::Kind;

namespace {

constexpr std::string_view kName = "Schedule";

}  // namespace

Schedule::Schedule(const Curve& curve, std::vector<double> table, std::string_view function)
    : curve_(curve),
      table_(std::move(table)),
      tableChecksum_(checksum(std::as_bytes(std::span(table_)))) {
  checkScalar(function, "warm-up steps", static_cast<double>(curve.warmupSteps), kNonNegative);
  checkScalar(function, "steps", static_cast<double>(curve.steps), kAtLeastOne);
  checkScalar<float>(function, "finalFactor", curve.finalFactor, kNonNegative);
  checkScalar(function, "power", curve.power, kPositive);
  checkScalar(function, "gamma", curve.gamma, kUnitInterval);
  if (std::ssize(table_) != (curve.kind == Kind::kTable ? curve.steps : 0)) {
    fail(function, {"a table of ", table_.size(), " factors does not fit ", curve.steps, " steps"});
  }
  for (size_t i = 0; i < table_.size(); ++i) {
    if (kNonNegative.contains(table_[i])) continue;
    checkScalar(function, concat({"factor(", i, ")"}), table_[i], kNonNegative);
  }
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
    fail(kName, {"steps must be from 1 to ", kMostCustomSteps, ", but is ", steps});
  }
  if (!factor) fail(kName, {"factor is an empty function"});
  std::vector<double> table;
  table.reserve(static_cast<size_t>(steps));
  for (int64_t s = 0; s < steps; ++s) table.push_back(factor(s));
  return {{.kind = Kind::kTable, .steps = steps}, std::move(table)};
}

Schedule Schedule::withWarmup(int64_t steps) const {
  Curve curve = curve_;
  curve.warmupSteps = steps;
  return {curve, table_};
}

double Schedule::factor(int64_t stepsTaken) const {
  checkScalar(kName, "stepsTaken", static_cast<double>(stepsTaken), kNonNegative);
  return curve_.at(stepsTaken, table_.data());
}

}  // namespace gradstep
