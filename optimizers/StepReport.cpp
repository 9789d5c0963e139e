#include "gradstep/optimizers/StepReport.h"

#include "gradstep/optimizers/model/Model.h"

namespace gradstep {

using namespace detail;

namespace {

constexpr std::string_view kReport = "StepReport";

}  // namespace

StepReport::Outcome StepReport::Outcome::of(const Plan& plan) {
  return {plan.call, plan.gradNorm, plan.skipped, plan.badRows};
}

StepReport::StepReport(const std::shared_ptr<Model>& model)
    : call_(model->tables.calls()), device_(model->tables.device()), model_(model) {
  std::shared_ptr<const Plan> plan = model->tables.latestPlan();
  if (device_.isGpu()) {
    onGpu_ = std::move(plan);
  } else {
    onCpu_ = Outcome::of(*plan);
  }
}

StepReport::Outcome StepReport::outcome() const {
  if (!onGpu_) {
    if (onCpu_.call == 0) fail(kReport, {"this report belongs to no step"});
    return onCpu_;
  }
  Plan plan;
  memoryOf(device_).wait(device_);
  memoryOf(device_).copyAndWait(device_, {&plan, onGpu_.get(), sizeof(plan)});
  if (plan.call != call_) {
    fail(kReport, {"the GPU does not hold this step's numbers: it keeps those of the last ",
                   Tables::kPlansKept, " steps, and has none for a graph that has not run"});
  }
  return Outcome::of(plan);
}

std::shared_ptr<const Model> StepReport::whileLatest() const {
  std::shared_ptr<const Model> model = model_.lock();
  if (!model || model->tables.clock().latestCall != call_) {
    fail(kReport,
         {"figures per tensor and per group are kept for an optimizer's latest step only"});
  }
  return model;
}

double StepReport::gradNorm(std::string_view name) const {
  const auto model = whileLatest();
  return model->tables.record(model->parameters.named(kReport, name).slot()).gradNorm;
}

bool StepReport::skipped(std::string_view name) const {
  const auto model = whileLatest();
  return model->tables.record(model->parameters.named(kReport, name).slot()).leftAlone || skipped();
}

std::vector<std::string> StepReport::skippedTensors() const {
  const auto model = whileLatest();
  const std::span records = model->tables.readRecords();
  std::vector<std::string> names;
  for (const Parameter& each : model->parameters) {
    if (records[each.slot()].leftAlone) names.push_back(each.name());
  }
  return names;
}

double StepReport::learningRate(std::string_view group) const {
  const auto model = whileLatest();
  return model->tables.rateOf(model->groups.named(kReport, group).index);
}

}  // namespace gradstep
