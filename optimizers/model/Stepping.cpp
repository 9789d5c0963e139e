#include "gradstep/optimizers/model/Stepping.h"

#include "gradstep/optimizers/model/Limits.h"
#include "gradstep/optimizers/model/Model.h"
#include "gradstep/utils/Threads.h"

namespace gradstep::detail {

void Stepping::setClip(std::string_view function, const AdaptiveClip& clip) {
  checkClosed(function);
  checkClip(function, clip);
  if (!clip_) {
    Parameters::Changes changes(model_.parameters.begin(), model_.parameters.end());
    for (Parameter& each : changes) {
      each.addState(function, kClipNorm);
      each.addState(function, kClipSteps);
    }
    model_.parameters.reserve(changes);
    model_.parameters.commit(changes);
  }
  restoreClip(clip);
}

void Stepping::restoreClip(const std::optional<AdaptiveClip>& clip) {
  clip_ = clip;
  model_.tables.setClip(clip.value_or(AdaptiveClip{}));
}

StepRequest Stepping::requestFor(std::string_view function, const StepOptions& options) const {
  model_.averaging.checkTraining(function);
  const bool hasScaler = model_.tables.hasScaler();
  const bool needsNorm = hasScaler || options.maxGradNorm || options.lossScale || options.normOnly;
  const StepRequest request{.takeNorm = clip_ || (needsNorm && !options.gradNorm),
                            .useScaler = hasScaler,
                            .zeroGrad = options.zeroGrad,
                            .maxGradNorm = options.maxGradNorm.value_or(kInfinity<double>),
                            .lossScale = options.lossScale.value_or(1),
                            .knowsNorm = options.gradNorm.has_value(),
                            .knownNorm = options.gradNorm.value_or(0),
                            .normOnly = options.normOnly,
                            .skipsWhole = needsNorm || options.gradNorm};
  if (request.knownNorm < 0) fail(function, {"gradNorm is negative: ", request.knownNorm});
  if (options.normOnly && (options.zeroGrad || options.gradNorm))
    fail(function, {"normOnly cannot go with zeroGrad or gradNorm"});
  if (!(request.maxGradNorm >= kAboveZero))
    fail(function, {"maxGradNorm must be above 0, but is ", request.maxGradNorm});
  checkScalar(function, "lossScale", request.lossScale, kLossScale);
  return request;
}

void Stepping::run(Step step, const StepRequest& request) const {
  step.request = request;
  step.averages = model_.averaging.decay().has_value();
  model_.ranks->step(model_.parameters, step);
}

void Stepping::step(std::string_view function, const StepOptions& options) {
  StepRequest request;
  const OneThread alone(!model_.ranks->allowsThreads());
  model_.agree(function, [&](Call& call) {
    request = requestFor(function, options);
    model_.parameters.prepareStep(function, options.zeroGrad);
    double knownNorm = request.knowsNorm ? request.knownNorm : -1.0;
    // Ranks compare these numbers, and a NaN equals nothing.
    if (isNan(knownNorm)) knownNorm = kInfinity<double>;
    call = {{request.maxGradNorm, request.lossScale, request.skipsWhole ? 1.0 : 0.0,
             request.zeroGrad ? 1.0 : 0.0, request.normOnly ? 1.0 : 0.0, knownNorm},
            /*steps=*/true};
  });
  run(model_.parameters.beginStep(options.normOnly), request);
}

void Stepping::checkClosed(std::string_view function) const {
  if (open_)
    fail(function,
         {"a step has begun, and may have reached only some tensors; call endStep first"});
}

void Stepping::checkNotUpdated(std::string_view function, std::string_view name) const {
  if (open_ && model_.parameters.isUpdated(model_.parameters.named(function, name)))
    fail(function,
         {inQuotes(name), " has already been updated in this step; add up its gradients first"});
}

const StepRequest& Stepping::openRequest(std::string_view function) const {
  if (!open_) fail(function, {"no step has begun; call beginStep first"});
  return *open_;
}

void Stepping::begin(std::string_view function, const StepOptions& options) {
  checkClosed(function);
  model_.ranks->checkCanUpdate(function);
  for (const Group& group : model_.groups) {
    if (!model_.parameters.membersOf(group).empty())
      checkStepsTensorsAlone(function, group.algorithm);
  }
  StepRequest request = requestFor(function, options);
  if (isFinite(request.maxGradNorm) && !options.gradNorm && !options.normOnly) {
    fail(function, {"maxGradNorm needs the norm of all gradients before the first update. Pass it "
                    "as gradNorm, from an earlier pass, or clip each tensor with setAdaptiveClip"});
  }
  request.skipsWhole = request.knowsNorm;
  model_.parameters.prepareUpdates(function);
  run(model_.parameters.planOnly(Purpose::kBegin), request);
  open_ = request;
}

void Stepping::update(std::string_view function, std::string_view name, const AnyMatrix* grad) {
  const StepRequest& request = openRequest(function);
  Parameters& parameters = model_.parameters;
  const Parameter& parameter = parameters.named(function, name);
  checkNotUpdated(function, name);
  checkStepsTensorsAlone(function, parameter.algorithm());
  if (grad == nullptr && !parameter.isSparse()) {
    if (!parameter.hasGrad()) fail(function, {inQuotes(name), " has no gradient"});
    grad = &parameter.grad();
  }
  parameters.prepareUpdate(function, parameter, grad, request.zeroGrad);
  run(parameters.beginUpdate(parameter, grad), request);
}

void Stepping::end(std::string_view function) {
  const StepRequest request = openRequest(function);
  Parameters& parameters = model_.parameters;
  const Device device = model_.tables.device();
  // A graph must be ready for a keepAverage() between its replays.
  const bool averages = model_.averaging.decay() || memoryOf(device).capturing(device);
  const auto forEachLeft = [&](const auto& body) {
    for (const Parameter& each : parameters) {
      if (!parameters.isUpdated(each) && (each.isSparse() || averages)) body(each);
    }
  };
  forEachLeft(
      [&](const Parameter& each) { parameters.prepareUpdate(function, each, nullptr, false); });
  open_.reset();
  forEachLeft([&](const Parameter& each) { run(parameters.beginUpdate(each, nullptr), request); });
  run(parameters.planOnly(Purpose::kEnd), request);
}

}  // namespace gradstep::detail
