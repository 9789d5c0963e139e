// The C calls on steps and averages.

#include "gradstep/bindings/c/Boundary.h"

using namespace gradstep;
using namespace gradstep::detail;
using namespace gradstep::detail::c;

gradstep_status gradstep_step(gradstep_optimizer* optimizer, const gradstep_setting* options,
                              gradstep_report* report) {
  return guarded(__func__, [&](const Caller& caller) {
    StepOptions chosen;
    readList(caller, options,
             {{"maxGradNorm", &chosen.maxGradNorm},
              {"lossScale", &chosen.lossScale},
              {"zeroGrad", &chosen.zeroGrad},
              {"gradNorm", &chosen.gradNorm},
              {"normOnly", &chosen.normOnly}});
    const StepReport& stepped = optimizer->stepped = caller.core(optimizer).step(chosen);
    if (report != nullptr) *report = {stepped.gradNorm(), stepped.skipped() ? 1 : 0};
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
