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

/// Decides whether the step is taken, and with what scale on the gradients.
GRADSTEP_HD inline void decide(const Step& step, const SumSquares& gradients) {
  const StepRequest& request = step.request;
  Clock& clock = *step.clock;
  const bool badRows = clock.badRows;
  const double lossScale = request.lossScale * (request.useScaler ? clock.loss.scale : 1);
  const double divisor = request.takeNorm && !badRows ? lossScale : kNan<double>;
  const double norm = request.knowsNorm ? request.knownNorm : gradients.norm() / divisor;
  const bool refused = badRows || clock.evaluating || request.normOnly;
  const bool skipped = refused || ((request.takeNorm || request.knowsNorm) && !isFinite(norm));
  const double clip = norm > request.maxGradNorm ? request.maxGradNorm / norm : 1;

  *step.plan = {step.call, norm,   divisor, WideScale<double>::of(clip / lossScale),
                skipped,   badRows};
  clock.latestCall = step.call;
  clock.badRows = false;
  if (request.useScaler && !refused) adjust(clock.loss, skipped);
  if (skipped) return;
  ++clock.steps;
  clock.startingSteps = 0;
}

GRADSTEP_HD inline void setRate(const Step& step, size_t index) {
  GroupEntry& group = step.groups[index];
  const int64_t before = step.clock->steps - (step.plan->skipped ? 0 : 1);
  group.rate = group.settings.learningRate * group.schedule.curve.at(before, group.schedule.table);
}

GRADSTEP_HD inline void countStep(const Step& step, size_t index) {
  const TensorEntry& tensor = step.tensors[index];
  TensorRecord& record = step.records[tensor.slot];
  record.gradNorm = step.request.takeNorm
                        ? step.ofTensors(kGradientNorm)[index].norm() / step.plan->divisor
                        : kNan<double>;
  if (!tensor.hasGrad || step.plan->skipped) return;
  float* const lent = tensor.lentSteps;
  record.steps = (lent != nullptr ? stepsShownBy(*lent, record.steps) : record.steps) + 1;
  if (lent != nullptr) *lent = static_cast<float>(record.steps);
  ++record.age;
}

}  // namespace gradstep::detail
