// The *Apply functions that take one pass.

#include "gradstep/optimizers/Updates.h"

#include "gradstep/optimizers/step/Backend.h"
#include "gradstep/optimizers/updates/Ops.h"
#include "gradstep/optimizers/updates/ScalarChecks.h"

namespace gradstep {

using namespace detail;

namespace {

template <class T, class Rule>
void update(const ScalarChecks<T>& check, const Rule& rule, const NamedOperands<Rule>& operands) {
  applyBuiltin(check.function(), rule, operands, Aliases::kRefuse, Subnormals::kFlush,
               ruleLauncher);
}

template <class T>
MomentumTail<T> tailOf(const ScalarChecks<T>& check, double learningRate, double momentum,
                       double decayRate) {
  return {check("learningRate", learningRate), check("momentum", momentum, kUnitInterval),
          check("decayRate", decayRate)};
}

/// The rule of RMSProp or decayed AdaGrad.
template <class Rule, class T>
WithOutput<Rule> runningMeanRule(const ScalarChecks<T>& check, double accumulatedRou, double rou,
                                 double epsilon, bool firstTime, const MomentumTail<T>& tail) {
  check("rou", rou, kFraction);
  check("accumulatedRou", accumulatedRou, kUnitInterval);
  return {{accumulatedRou, rou, check("epsilon", epsilon), firstTime, tail}};
}

template <class T, class Settings>
auto ruleOf(const Settings& settings, const StepContext& context) {
  return Definition<Settings>::template rule<T>(settings, context);
}

template <class T>
SgdRule<T> sgdRule(const ScalarChecks<T>& check, const Sgd& s) {
  check("momentum", s.momentum, kUnitInterval);
  return ruleOf<T>(s, {.rate = check("learningRate", s.learningRate),
                       .decay = check("weightDecay", s.weightDecay)});
}

}  // namespace

template <Real T>
void sparseMomentumApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> momU,
                         BaseMatrixT<T> momV, double alpha, double beta, double gamma, double tau,
                         double learningRate) {
  const ScalarChecks<T> check("sparseMomentumApply");
  check("alpha", alpha, kPositive);
  check("beta", beta, kPositive);
  check("gamma", gamma);
  check("tau", tau, kFinite);
  check("learningRate", learningRate);
  // The value is a difference of terms that grow with alpha, and so do their rounding errors.
  const double mostAlpha = std::is_same_v<T, float> ? 1e4 : 1e12;
  if (alpha > mostAlpha) {
    fail(check.function(),
         {"alpha is ", alpha, ", and above ", mostAlpha,
          " the value loses its digits; restart the scalars by alpha = 100, or use Optimizer"});
  }
  // tau is 0 in the first step after a start, and there a momV of zeros would wipe the value.
  if (tau == 0 && !momV.useGpu() && momV.getAbsMax() == 0 && value.getAbsMax() > 0)
    fail(check.function(), {"momV is all zeros, but must start as a copy of value"});
  const double rate = alpha * gamma * learningRate;
  const SparseMomentumRule<T> rule{check("alpha * gamma * learningRate", rate),
                                   check("tau * alpha * gamma * learningRate", tau * rate, kFinite),
                                   check("tau / beta + 1 / alpha", tau / beta + 1 / alpha, kFinite),
                                   check("1 / beta", 1 / beta)};
  update(check, rule, {{{"value", value}, {"grad", grad}, {"momU", momU}, {"momV", momV}}});
}

template <Real T>
void adadeltaApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                   BaseMatrixT<T> accum, BaseMatrixT<T> accumUpdate, BaseMatrixT<T> lr, double rou,
                   double epsilon, double learningRate, double momentum, double decayRate) {
  const ScalarChecks<T> check("adadeltaApply");
  check("rou", rou, kFraction);
  const WithOutput<AdadeltaRule<T>> rule{{RunningMean<T>(rou), check("epsilon", epsilon),
                                          tailOf(check, learningRate, momentum, decayRate)}};
  update(check, rule,
         {{{"value", value},
           {"grad", grad},
           {"mom", mom},
           {"accum", accum},
           {"accumUpdate", accumUpdate},
           {"lr", lr}}});
}

template <Real T>
void adagradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                  const BaseMatrixT<T>& accumBuffer, BaseMatrixT<T> accum, BaseMatrixT<T> lr,
                  double epsilon, double learningRate, double momentum, double decayRate) {
  const ScalarChecks<T> check("adagradApply");
  const WithOutput<BufferedAdagradRule<T>> rule{
      {check("epsilon", epsilon), tailOf(check, learningRate, momentum, decayRate)}};
  update(check, rule,
         {{{"value", value},
           {"grad", grad},
           {"mom", mom},
           {"accumBuffer", accumBuffer},
           {"accum", accum},
           {"lr", lr}}});
}

template <Real T>
void rmspropApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                  BaseMatrixT<T> meanSquare, BaseMatrixT<T> mean, BaseMatrixT<T> lr,
                  double accumulatedRou, double rou, double epsilon, double learningRate,
                  double momentum, double decayRate, bool firstTime) {
  const ScalarChecks<T> check("rmspropApply");
  const MomentumTail<T> tail = tailOf(check, learningRate, momentum, decayRate);
  update(check,
         runningMeanRule<RmspropRule<T>>(check, accumulatedRou, rou, epsilon, firstTime, tail),
         {{{"value", value},
           {"grad", grad},
           {"mom", mom},
           {"meanSquare", meanSquare},
           {"mean", mean},
           {"lr", lr}}});
}

template <Real T>
void decayedAdagradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                         BaseMatrixT<T> accum, BaseMatrixT<T> lr, double accumulatedRou, double rou,
                         double epsilon, double learningRate, double momentum, double decayRate,
                         bool firstTime) {
  const ScalarChecks<T> check("decayedAdagradApply");
  const MomentumTail<T> tail = tailOf(check, learningRate, momentum, decayRate);
  update(
      check,
      runningMeanRule<DecayedAdagradRule<T>>(check, accumulatedRou, rou, epsilon, firstTime, tail),
      {{{"value", value}, {"grad", grad}, {"mom", mom}, {"accum", accum}, {"lr", lr}}});
}

template <Real T>
void adamApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
               BaseMatrixT<T> v, double beta1, double beta2, double beta1Power, double beta2Power,
               double epsilon, double learningRate) {
  const ScalarChecks<T> check("adamApply");
  check.betas(beta1, beta2);
  check("beta1Power", beta1Power, kFraction);
  check("beta2Power", beta2Power, kFraction);
  check("epsilon", epsilon);
  check("learningRate", learningRate);
  update(
      check,
      adamRule<T>(beta1, beta2, epsilon, learningRate, 1 - beta1Power, std::sqrt(1 - beta2Power)),
      {{{"value", value}, {"grad", grad}, {"mom", mom}, {"v", v}}});
}

template <Real T>
void adamaxApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                 BaseMatrixT<T> u, double beta1, double beta2, int64_t step, double alpha) {
  const ScalarChecks<T> check("adamaxApply");
  check.betas(beta1, beta2);
  check.step(step);
  check("alpha", alpha);
  const StepContext context{.rate = alpha, .step = step};
  update(check, ruleOf<T>(Adamax{alpha, beta1, beta2}, context),
         {{{"value", value}, {"grad", grad}, {"mom", mom}, {"u", u}}});
}

template <Real T>
void proximalAdagradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> moment,
                          double learningRate, double l1, double l2) {
  const ScalarChecks<T> check("proximalAdagradApply");
  check("learningRate", learningRate);
  check("l1", l1);
  check("l2", l2);
  update(check, ruleOf<T>(ProximalAdagrad{learningRate, l1, l2}, {.rate = learningRate}),
         {{{"value", value}, {"grad", grad}, {"moment", moment}}});
}

template <Real T>
void sgdApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, double learningRate,
              double weightDecay) {
  const ScalarChecks<T> check("sgdApply");
  const PlainSgdRule<T> rule{sgdRule(check, {learningRate, 0, weightDecay})};
  update(check, rule, {{{"value", value}, {"grad", grad}}});
}

template <Real T>
void sgdApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
              double learningRate, double momentum, double weightDecay, bool nesterov) {
  const ScalarChecks<T> check("sgdApply");
  update(check, sgdRule(check, {learningRate, momentum, weightDecay, nesterov}),
         {{{"value", value}, {"grad", grad}, {"mom", mom}}});
}

template <Real T>
void adamwApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                BaseMatrixT<T> v, double beta1, double beta2, int64_t step, double epsilon,
                double learningRate, double weightDecay) {
  const ScalarChecks<T> check("adamwApply");
  const AdamW settings{learningRate, beta1, beta2, epsilon, weightDecay};
  check.adam(settings, step);
  const StepContext context{learningRate, weightDecay, step};
  update(check, PlainAdamWRule<T>{ruleOf<T>(settings, context)},
         {{{"value", value}, {"grad", grad}, {"mom", mom}, {"v", v}}});
}

template <Real T>
void lionApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom, double beta1,
               double beta2, double learningRate, double weightDecay) {
  const ScalarChecks<T> check("lionApply");
  check.betas(beta1, beta2);
  const StepContext context{check("learningRate", learningRate), check("weightDecay", weightDecay)};
  update(check, ruleOf<T>(Lion{learningRate, beta1, beta2}, context),
         {{{"value", value}, {"grad", grad}, {"mom", mom}}});
}

GRADSTEP_INSTANTIATE(sparseMomentumApply);
GRADSTEP_INSTANTIATE(adadeltaApply);
GRADSTEP_INSTANTIATE(adagradApply);
GRADSTEP_INSTANTIATE(rmspropApply);
GRADSTEP_INSTANTIATE(decayedAdagradApply);
GRADSTEP_INSTANTIATE(adamApply);
GRADSTEP_INSTANTIATE(adamaxApply);
GRADSTEP_INSTANTIATE(proximalAdagradApply);
GRADSTEP_INSTANTIATE(adamwApply);
GRADSTEP_INSTANTIATE(lionApply);

template void sgdApply(BaseMatrix, const BaseMatrix&, double, double);
template void sgdApply(BaseMatrixT<double>, const BaseMatrixT<double>&, double, double);
template void sgdApply(BaseMatrix, const BaseMatrix&, BaseMatrix, double, double, double, bool);
template void sgdApply(BaseMatrixT<double>, const BaseMatrixT<double>&, BaseMatrixT<double>, double,
                       double, double, bool);

}  // namespace gradstep
