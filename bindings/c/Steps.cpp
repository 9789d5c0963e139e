// The C calls on steps and averages.

#include "gradstep/bindings/c/Tensors.h"

using namespace gradstep;
using namespace gradstep::detail;
using namespace gradstep::detail::c;

namespace {

StepOptions stepOptionsOf(const Caller& caller, const gradstep_setting* list) {
  StepOptions options;
  readList(caller, list,
           {{"maxGradNorm", &options.maxGradNorm},
            {"lossScale", &options.lossScale},
            {"zeroGrad", &options.zeroGrad},
            {"gradNorm", &options.gradNorm},
            {"normOnly", &options.normOnly}});
  return options;
}

void keep(const StepReport& stepped, gradstep_optimizer* optimizer, gradstep_report* report) {
  optimizer->stepped = stepped;
  if (report != nullptr) *report = {stepped.gradNorm(), stepped.skipped() ? 1 : 0};
}

}  // namespace

gradstep_status gradstep_step(gradstep_optimizer* optimizer, const gradstep_setting* options,
                              gradstep_report* report) {
  return guarded(__func__, [&](const Caller& caller) {
    keep(caller.core(optimizer).step(stepOptionsOf(caller, options)), optimizer, report);
  });
}

gradstep_status gradstep_begin_step(gradstep_optimizer* optimizer,
                                    const gradstep_setting* options) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.core(optimizer).beginStep(stepOptionsOf(caller, options));
  });
}

gradstep_status gradstep_update(gradstep_optimizer* optimizer, const char* name,
                                const DLTensor* grad) {
  return guarded(__func__, [&](const Caller& caller) {
    auto& core = caller.core(optimizer);
    const ParameterOptions& own = core.optionsInPlace(caller.function(), caller.text(name, "name"));
    grad != nullptr
        ? core.update(name, matrixLike(caller, own.shape, own.order, grad, "grad", name))
        : core.update(name);
  });
}

gradstep_status gradstep_end_step(gradstep_optimizer* optimizer, gradstep_report* report) {
  return guarded(__func__, [&](const Caller& caller) {
    keep(caller.core(optimizer).endStep(), optimizer, report);
  });
}

gradstep_status gradstep_set_adaptive_clip(gradstep_optimizer* optimizer,
                                           const gradstep_setting* settings) {
  return guarded(__func__, [&](const Caller& caller) {
    AdaptiveClip clip;
    readList(caller, settings,
             {{"ratio", &clip.ratio},
              {"decay", &clip.decay},
              {"warmupSteps", &clip.warmupSteps},
              {"warmupNorm", &clip.warmupNorm}});
    caller.core(optimizer).setAdaptiveClip(clip);
  });
}

gradstep_status gradstep_skipped(const gradstep_optimizer* optimizer, const char* name,
                                 int32_t* skipped) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.at(skipped, "skipped") =
        caller.at(optimizer, "optimizer").stepped.skipped(caller.text(name, "name")) ? 1 : 0;
  });
}

gradstep_status gradstep_grad_norm(const gradstep_optimizer* optimizer, const char* name,
                                   double* norm) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.at(norm, "norm") =
        caller.at(optimizer, "optimizer").stepped.gradNorm(caller.text(name, "name"));
  });
}

gradstep_status gradstep_step_count(const gradstep_optimizer* optimizer, const char* name,
                                    int64_t* steps) {
  return guarded(__func__, [&](const Caller& caller) {
    const Optimizer& core = caller.core(optimizer);
    caller.at(steps, "steps") = name != nullptr ? core.stepCount(name) : core.stepCount();
  });
}

gradstep_status gradstep_set_step_count(gradstep_optimizer* optimizer, const char* name,
                                        int64_t steps) {
  return guarded(__func__, [&](const Caller& caller) {
    Optimizer& core = caller.core(optimizer);
    name != nullptr ? core.setStepCount(name, steps) : core.setStepCount(steps);
  });
}

gradstep_status gradstep_set_loss_scaler(gradstep_optimizer* optimizer,
                                         const gradstep_setting* settings) {
  return guarded(__func__, [&](const Caller& caller) {
    LossScaler scaler;
    readList(caller, settings,
             {{"initialScale", &scaler.initialScale},
              {"growthFactor", &scaler.growthFactor},
              {"backoffFactor", &scaler.backoffFactor},
              {"growthInterval", &scaler.growthInterval},
              {"minScale", &scaler.minScale}});
    caller.core(optimizer).setLossScaler(scaler);
  });
}

gradstep_status gradstep_loss_scale(const gradstep_optimizer* optimizer, double* scale) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.at(scale, "scale") = caller.core(optimizer).lossScale();
  });
}

gradstep_status gradstep_keep_average(gradstep_optimizer* optimizer, double decay) {
  return guarded(__func__,
                 [&](const Caller& caller) { caller.core(optimizer).keepAverage(decay); });
}

gradstep_status gradstep_eval(gradstep_optimizer* optimizer) {
  return guarded(__func__, [&](const Caller& caller) { caller.core(optimizer).eval(); });
}

gradstep_status gradstep_train(gradstep_optimizer* optimizer) {
  return guarded(__func__, [&](const Caller& caller) { caller.core(optimizer).train(); });
}
