#include "gradstep/optimizers/StepReport.h"

#include "gradstep/optimizers/registry/Registry.h"

namespace gradstep {

using namespace detail;

namespace {

constexpr std::string_view kName = "StepReport";

}  // namespace

StepReport::Outcome StepReport::Outcome::of(const Plan& plan) {
  return {plan.call, plan.gradNorm, plan.skipped, plan.badRows};
}

StepReport::StepReport(const std::shared_ptr<Registry>& registry)
    : call_(registry->calls), device_(registry->tables.device()), registry_(registry) {
  std::shared_ptr<const Plan> plan = registry->tables.planOf(call_);
  if (device_.isGpu()) {
    onGpu_ = std::move(plan);
  } else {
    onCpu_ = Outcome::of(*plan);
  }
}

StepReport::Outcome StepReport::outcome() const {
  if (!onGpu_) {
    if (onCpu_.call == 0) fail(kName, {"this report belongs to no step"});
    return onCpu_;
  }
  Plan plan;
  memoryOf(device_).wait(device_);
  memoryOf(device_).copyAndWait(device_, {&plan, onGpu_.get(), sizeof(plan)});
  if (plan.call != call_) {
    fail(kName, {"the GPU does not hold this step's numbers: it keeps those of the last ",
                 Tables::kPlansKept, " steps, and has none for a graph that has not run"});
  }
  return Outcome::of(plan);
}

std::shared_ptr<const Registry> StepReport::whileLatest() const {
  std::shared_ptr<const Registry> registry = registry_.lock();
  if (!registry || registry->tables.clock().latestCall != call_) {
    fail(kName, {"figures per tensor and per group are kept for an optimizer's latest step only"});
  }
  return registry;
}

double StepReport::gradNorm(std::string_view name) const {
  const auto registry = whileLatest();
  return registry->tables.record(registry->parameter(kName, name).slot).gradNorm;
}

double StepReport::learningRate(std::string_view group) const {
  const auto registry = whileLatest();
  return registry->tables.rateOf(registry->groupIndex(kName, group));
}

}  // namespace gradstep
