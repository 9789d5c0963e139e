#pragma once

#include "gradstep/optimizers/step/Step.h"

// The plan: one thread decides, and then any number of threads tell the groups and the tensors.
namespace gradstep::detail {

GRADSTEP_HD inline void adjust(Clock::Scaling& loss, bool overflowed) {
  const LossScaler& scaler = loss.scaler;
  if (overflowed) {
    loss.scale = float(atLeast(loss.scale * scaler.backoffFactor, scaler.minScale));
    loss.goodSteps = 0;
  } else if (++loss.goodSteps >= scaler.growthInterval) {
    const auto grown = float(loss.scale * scaler.growthFactor);
    if (isFinite(grown)) loss.scale = grown;
    loss.goodSteps = 0;
  }
}

GRADSTEP_HD inline double normOfAll(const Step& step) {
  return step.request.knowsNorm ? step.request.knownNorm
                                : step.plan->gradients.norm() / step.plan->divisor;
}

/// Decides whether the step is taken, and with what scale on the gradients.
GRADSTEP_HD inline void beginPlan(const Step& step, const SumSquares& gradients) {
  const StepRequest& request = step.request;
  Clock& clock = *step.clock;
  const double lossScale = request.lossScale * (request.useScaler ? clock.loss.scale : 1);
  Plan& plan =
      *step.plan = {.call = step.call,
                    .divisor = request.takeNorm && !clock.badRows ? lossScale : kNan<double>,
                    .gradients = gradients,
                    .refused = clock.badRows || clock.evaluating || request.normOnly,
                    .badRows = clock.badRows};
  const double norm = normOfAll(step);
  plan.gradScale = (norm > request.maxGradNorm ? request.maxGradNorm / norm : 1) / lossScale;
  plan.skipped = plan.refused || (request.skipsWhole && !isFinite(norm));
  clock.latestCall = step.call;
  if (plan.skipped) return;
  ++clock.steps;
  clock.startingSteps = 0;
}

/// The part of the plan that one thread makes.
GRADSTEP_HD inline void decide(const Step& step, const SumSquares& gradients) {
  Plan& plan = *step.plan;
  if (step.purpose == Purpose::kStep || step.purpose == Purpose::kBegin) beginPlan(step, gradients);
  if (step.purpose == Purpose::kTensor) {
    plan.gradients.add(gradients);
    plan.latestHasBadRows = step.clock->badRows;
    plan.badRows = plan.badRows || step.clock->badRows;
  }
  if (step.purpose == Purpose::kStep || step.purpose == Purpose::kEnd) {
    plan.gradNorm = normOfAll(step);
    if (step.request.useScaler && !plan.refused) adjust(step.clock->loss, !isFinite(plan.gradNorm));
  }
  step.clock->badRows = false;
}

/// Returns the factor on a gradient of that norm, and moves its tensor's usual norm.
GRADSTEP_HD inline double clipAdaptively(const AdaptiveClip& clip, double norm, double& usual,
                                         double& seen) {
  if (norm == 0) return 1;
  const bool isFirst = seen == 0 || usual == 0;
  const bool warmsUp = ++seen <= static_cast<double>(clip.warmupSteps);
  const double limit = warmsUp ? clip.warmupNorm : isFirst ? norm : clip.ratio * usual;
  const double clipped = atMost(norm, limit);
  usual = isFirst   ? clipped
          : warmsUp ? atMost(usual, clipped)
                    : clip.decay * usual + (1 - clip.decay) * clipped;
  return clipped / norm;
}

GRADSTEP_HD inline void setRate(const Step& step, size_t index) {
  GroupEntry& group = step.groups[index];
  const int64_t before = step.clock->steps - (step.plan->skipped ? 0 : 1);
  group.rate = group.settings.learningRate * group.schedule.curve.at(before, group.schedule.table);
}

/// Decides whether one tensor is stepped, and with what scale on its gradient, and counts its step.
GRADSTEP_HD inline void planTensor(const Step& step, size_t index) {
  const TensorEntry& tensor = step.tensors[index];
  const Plan& plan = *step.plan;
  TensorRecord& record = step.records[tensor.slot];
  const double norm =
      index < step.summedTensors() ? step.ofTensors(kGradientNorm)[index].norm() : 0;
  record.gradNorm = norm / plan.divisor;
  record.leftAlone =
      plan.latestHasBadRows ||
      (step.request.takeNorm && !isFinite(plan.divisor > 0 ? record.gradNorm : norm));
  if (step.purpose == Purpose::kBegin || !step.updates(tensor)) return;

  const bool clips = step.request.takeNorm && tensor.clipNorm != nullptr;
  const double clip = clips ? clipAdaptively(step.clock->clip, norm * plan.gradScale,
                                             *tensor.clipNorm, *tensor.clipSteps)
                            : 1;
  record.factor = 0;
  record.gradScale = WideScale<double>::of(clip * plan.gradScale);
  float* const lent = tensor.lentSteps;
  record.steps = (lent != nullptr ? stepsShownBy(*lent, record.steps) : record.steps) + 1;
  if (lent != nullptr) *lent = static_cast<float>(record.steps);
  ++record.age;
}

}  // namespace gradstep::detail
