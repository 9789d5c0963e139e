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
  const double norm = gradients.norm() / divisor;
  const bool refused = badRows || clock.evaluating;
  const bool skipped = refused || (request.takeNorm && !isFinite(norm));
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

/// Sets the rates of the groups, and counts the step for the tensors, from `first` on by `stride`.
GRADSTEP_HD inline void announce(const Step& step, size_t first, size_t stride) {
  const Plan plan = *step.plan;
  const int64_t counted = plan.skipped ? 0 : 1;
  for (size_t i = first; i < step.groupCount; i += stride) {
    GroupEntry& group = step.groups[i];
    group.rate = group.settings.learningRate *
                 group.schedule.curve.at(step.clock->steps - counted, group.schedule.table);
  }
  for (size_t i = first; i < step.tensorCount; i += stride) {
    const TensorEntry& tensor = step.tensors[i];
    TensorRecord& record = step.records[tensor.slot];
    record.gradNorm = step.request.takeNorm ? step.ofTensors(kGradientNorm)[i].norm() / plan.divisor
                                            : kNan<double>;
    record.steps += tensor.hasGrad ? counted : 0;
    record.age += tensor.hasGrad ? counted : 0;
  }
}

}  // namespace gradstep::detail
