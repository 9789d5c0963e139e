// Each *Apply function checks its arguments, and takes an Optimizer's step on a single tensor.

#include "gradstep/optimizers/Updates.h"

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/matrix/detail/NewtonSchulz.h"
#include "gradstep/optimizers/algorithm/BuiltIn.h"
#include "gradstep/optimizers/step/RowList.h"
#include "gradstep/optimizers/step/SingleStep.h"
#include "gradstep/optimizers/step/WholeMatrix.h"
#include "gradstep/optimizers/updates/ScalarChecks.h"

namespace gradstep {

using namespace detail;

namespace {

/// The value and the gradient, and then the rule's other operands.
class Matrices {
 public:
  Matrices(const AnyMatrix& value, const AnyMatrix& grad, std::initializer_list<Argument> states)
      : all_{writes("value", value), reads("grad", grad)}, count_(kFirstState + states.size()) {
    std::copy(states.begin(), states.end(), all_.begin() + kFirstState);
  }

  void add(const Argument& argument) { all_[count_++] = argument; }
  operator std::span<const Argument>() const { return {all_.data(), count_}; }

 private:
  std::array<Argument, kMostOperands> all_;
  size_t count_;
};

template <class T>
void update(const ScalarChecks<T>& check, const Algorithm& algorithm, const Matrices& matrices,
            int64_t step = 1) {
  checkElementwise(check.function(), matrices, Aliases::kRefuse);
  stepSingle(algorithm, tensorOf(algorithm, matrices), step);
}

template <bool kOutput = false, template <class> class Rule, class T>
Algorithm prepared(const Rule<T>& rule) {
  Prepared<Rule, kOutput> settings{};
  std::memcpy(settings.rule, &rule, sizeof(rule));
  return compiled(settings);
}

template <class T>
MomentumTail<T> tailOf(const ScalarChecks<T>& check, double learningRate, double momentum,
                       double decayRate) {
  return {check("learningRate", learningRate), check("momentum", momentum, kUnitInterval),
          check("decayRate", decayRate)};
}

/// RMSProp or decayed AdaGrad.
template <class Rule, class T>
Algorithm withRunningMean(const ScalarChecks<T>& check, double accumulatedRou, double rou,
                          double epsilon, bool firstTime, const MomentumTail<T>& tail) {
  check("rou", rou, kFraction);
  check("accumulatedRou", accumulatedRou, kUnitInterval);
  return prepared<true>(Rule{accumulatedRou, rou, check("epsilon", epsilon), firstTime, tail});
}

template <class T>
void updateBySgd(const Sgd& s, const Matrices& matrices) {
  const ScalarChecks<T> check("sgdApply");
  check("momentum", s.momentum, kUnitInterval);
  check("learningRate", s.learningRate);
  check("weightDecay", s.weightDecay);
  update(check, s, matrices);
}

template <class T>
Wngrad wngradSettings(std::string_view function, const BaseMatrixT<T>& seqB, double learningRate,
                      double epsilon) {
  const ScalarChecks<T> check(function);
  check("learningRate", learningRate, kFinite);
  check("epsilon", epsilon);
  checkShape(function, writes("seqB", seqB), 1, 1);
  if (!seqB.useGpu()) check("seqB", *seqB.getData(), kPositive);
  return {-learningRate, epsilon};
}

}  // namespace

/// The matrix's one method that is an optimizer's step. It is here to share their promises.
template <class T>
void BaseMatrixT<T>::sgdUpdate(const BaseMatrixT& grad, BaseMatrixT mom, double learningRate,
                               double momentum, double decayRate) requires Real<T> {
  const ScalarChecks<T> check("sgdUpdate");
  update(check, prepared(LegacySgdRule<T>{tailOf(check, learningRate, momentum, decayRate)}),
         {*this, grad, {writes("mom", mom)}});
}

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
  update(check, prepared(rule), {value, grad, {writes("momU", momU), writes("momV", momV)}});
}

template <Real T>
void adadeltaApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                   BaseMatrixT<T> accum, BaseMatrixT<T> accumUpdate, BaseMatrixT<T> lr, double rou,
                   double epsilon, double learningRate, double momentum, double decayRate) {
  const ScalarChecks<T> check("adadeltaApply");
  check("rou", rou, kFraction);
  const AdadeltaRule<T> rule{RunningMean<T>(rou), check("epsilon", epsilon),
                             tailOf(check, learningRate, momentum, decayRate)};
  update(check, prepared<true>(rule),
         {value,
          grad,
          {writes("mom", mom), writes("accum", accum), writes("accumUpdate", accumUpdate),
           writes("lr", lr)}});
}

template <Real T>
void adagradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                  const BaseMatrixT<T>& accumBuffer, BaseMatrixT<T> accum, BaseMatrixT<T> lr,
                  double epsilon, double learningRate, double momentum, double decayRate) {
  const ScalarChecks<T> check("adagradApply");
  const BufferedAdagradRule<T> rule{check("epsilon", epsilon),
                                    tailOf(check, learningRate, momentum, decayRate)};
  update(check, prepared<true>(rule),
         {value,
          grad,
          {writes("mom", mom), reads("accumBuffer", accumBuffer), writes("accum", accum),
           writes("lr", lr)}});
}

template <Real T>
void rmspropApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                  BaseMatrixT<T> meanSquare, BaseMatrixT<T> mean, BaseMatrixT<T> lr,
                  double accumulatedRou, double rou, double epsilon, double learningRate,
                  double momentum, double decayRate, bool firstTime) {
  const ScalarChecks<T> check("rmspropApply");
  const MomentumTail<T> tail = tailOf(check, learningRate, momentum, decayRate);
  update(check,
         withRunningMean<RmspropRule<T>>(check, accumulatedRou, rou, epsilon, firstTime, tail),
         {value,
          grad,
          {writes("mom", mom), writes("meanSquare", meanSquare), writes("mean", mean),
           writes("lr", lr)}});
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
      withRunningMean<DecayedAdagradRule<T>>(check, accumulatedRou, rou, epsilon, firstTime, tail),
      {value, grad, {writes("mom", mom), writes("accum", accum), writes("lr", lr)}});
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
  update(check,
         prepared(adamRule<T>(beta1, beta2, epsilon, learningRate, 1 - beta1Power,
                              std::sqrt(1 - beta2Power))),
         {value, grad, {writes("mom", mom), writes("v", v)}});
}

template <Real T>
void adamaxApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                 BaseMatrixT<T> u, double beta1, double beta2, int64_t step, double alpha) {
  const ScalarChecks<T> check("adamaxApply");
  check.betas(beta1, beta2);
  check.step(step);
  check("alpha", alpha);
  update(check, Adamax{alpha, beta1, beta2}, {value, grad, {writes("mom", mom), writes("u", u)}},
         step);
}

template <Real T>
void proximalAdagradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> moment,
                          double learningRate, double l1, double l2) {
  const ScalarChecks<T> check("proximalAdagradApply");
  check("learningRate", learningRate);
  check("l1", l1);
  check("l2", l2);
  update(check, ProximalAdagrad{learningRate, l1, l2}, {value, grad, {writes("moment", moment)}});
}

template <Real T>
void sgdApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, double learningRate,
              double weightDecay) {
  updateBySgd<T>({learningRate, 0, weightDecay}, {value, grad, {}});
}

template <Real T>
void sgdApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
              double learningRate, double momentum, double weightDecay, bool nesterov) {
  updateBySgd<T>({learningRate, momentum, weightDecay, nesterov},
                 {value, grad, {writes("mom", mom)}});
}

template <Real T>
void adamwApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                BaseMatrixT<T> v, double beta1, double beta2, int64_t step, double epsilon,
                double learningRate, double weightDecay) {
  const ScalarChecks<T> check("adamwApply");
  const AdamW settings{learningRate, beta1, beta2, epsilon, weightDecay};
  check.adam(settings, step);
  update(check, settings, {value, grad, {writes("mom", mom), writes("v", v)}}, step);
}

template <Real T>
void lionApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom, double beta1,
               double beta2, double learningRate, double weightDecay) {
  const ScalarChecks<T> check("lionApply");
  check.betas(beta1, beta2);
  check("learningRate", learningRate);
  check("weightDecay", weightDecay);
  update(check, Lion{learningRate, beta1, beta2, weightDecay}, {value, grad, {writes("mom", mom)}});
}

template <Real T>
void larsMomentumApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> velocity,
                       double learningRate, double mu, double larsCoeff, double larsWeightDecay,
                       double epsilon) {
  const ScalarChecks<T> check("larsMomentumApply");
  check("learningRate", learningRate);
  check("mu", mu, kUnitInterval);
  check("larsCoeff", larsCoeff);
  check("larsWeightDecay", larsWeightDecay);
  check("epsilon", epsilon);
  update(check, Lars{learningRate, mu, larsCoeff, larsWeightDecay, epsilon},
         {value, grad, {writes("velocity", velocity)}});
}

template <Real T>
void lambApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
               BaseMatrixT<T> v, double beta1, double beta2, int64_t step, double epsilon,
               double learningRate, double weightDecay) {
  const ScalarChecks<T> check("lambApply");
  const Lamb settings{learningRate, beta1, beta2, epsilon, weightDecay};
  check.adam(settings, step);
  update(check, settings, {value, grad, {writes("mom", mom), writes("v", v)}}, step);
}

template <Real T>
void muonApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
               const Muon& settings, std::type_identity_t<BaseMatrixT<T>>* workspace) {
  constexpr std::string_view kName = "muonApply";
  checkSettings(kName, settings, kTypeOf<T>);
  const Matrices matrices{value, grad, {writes("mom", mom)}};
  checkElementwise(kName, matrices, Aliases::kRefuse);
  if (value.getElementCnt() == 0) return;
  checkFitsBlas(kName, writes("value", value));

  TensorEntry tensor = tensorOf(settings, matrices);
  const AnyMatrix memory =
      takeWorkspace(kName, workspace, wholeMatrixBytes(tensor, 1) / sizeof(T), matrices);
  bindWorkspace(tensor, viewOf(memory).data, 0);
  stepSingle(settings, tensor);
}

template <Real T>
void wngradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> seqB,
                 double learningRate, double epsilon,
                 std::type_identity_t<BaseMatrixT<T>>* effectiveLr,
                 std::type_identity_t<BaseMatrixT<T>>* update) {
  constexpr std::string_view kName = "wngradApply";
  const Wngrad settings = wngradSettings(kName, seqB, learningRate, epsilon);
  const Algorithm algorithm = update != nullptr ? compiled(WngradWithUpdate{settings}) : settings;
  Matrices matrices{value, grad, {}};
  if (update != nullptr) matrices.add(writes("update", *update));
  checkSameShape(kName, matrices);
  TensorEntry tensor = tensorOf(algorithm, matrices);
  tensor.scalars[0] = seqB.getData();

  if (effectiveLr != nullptr) {
    checkShape(kName, writes("effectiveLr", *effectiveLr), 1, 1);
    matrices.add(writes("effectiveLr", *effectiveLr));
  }
  matrices.add(writes("seqB", seqB));
  checkAccess(kName, matrices);
  const View factor = stepSingle(algorithm, tensor);
  if (effectiveLr != nullptr) copyElements(viewOf(*effectiveLr), factor);
}

template <Real T, RowIndex I>
void sparseWngradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, const BaseMatrixT<I>& rows,
                       BaseMatrixT<T> seqB, double learningRate, double epsilon) {
  constexpr std::string_view kName = "sparseWngradApply";
  const Wngrad settings = wngradSettings(kName, seqB, learningRate, epsilon);
  checkShape(kName, reads("grad", grad), rows.getElementCnt(), value.getWidth());
  checkAccess(kName, {writes("value", value), reads("grad", grad), writes("seqB", seqB)});
  if (rows.useGpu() || !value.useGpu()) {
    checkAccess(kName, {writes("value", value), reads("rows", rows), writes("seqB", seqB)});
  }
  RowList list(value.device(), value.getHeight());
  list.put(kName, 0, viewOf(rows.toCpu()));

  TensorEntry tensor = tensorOf(settings, std::array{writes("value", value)});
  tensor.scalars[0] = seqB.getData();
  tensor.sparse = true;
  const SparseGrad sparse = list.sort(0, viewOf(grad));
  stepSingle(settings, tensor, 1, {&sparse, 1});
}

GRADSTEP_INSTANTIATE(sparseMomentumApply);
GRADSTEP_INSTANTIATE(adadeltaApply);
GRADSTEP_INSTANTIATE(adagradApply);
GRADSTEP_INSTANTIATE(rmspropApply);
GRADSTEP_INSTANTIATE(decayedAdagradApply);
GRADSTEP_INSTANTIATE(adamApply);
GRADSTEP_INSTANTIATE(adamaxApply);
GRADSTEP_INSTANTIATE(proximalAdagradApply);
GRADSTEP_INSTANTIATE(larsMomentumApply);
GRADSTEP_INSTANTIATE(muonApply);
GRADSTEP_INSTANTIATE(wngradApply);

template decltype(sparseWngradApply<float, int32_t>) sparseWngradApply<float, int32_t>;
template decltype(sparseWngradApply<float, int64_t>) sparseWngradApply<float, int64_t>;
template decltype(sparseWngradApply<double, int32_t>) sparseWngradApply<double, int32_t>;
template decltype(sparseWngradApply<double, int64_t>) sparseWngradApply<double, int64_t>;

/// For those whose names are overloaded, and the method.
#define GRADSTEP_INSTANTIATE_OVERLOADS(M)                                                       \
  template void M::sgdUpdate(const M&, M, double, double, double);                              \
  template void sgdApply(M, const M&, double, double);                                          \
  template void sgdApply(M, const M&, M, double, double, double, bool);                         \
  template void adamwApply(M, const M&, M, M, double, double, int64_t, double, double, double); \
  template void lambApply(M, const M&, M, M, double, double, int64_t, double, double, double);  \
  template void lionApply(M, const M&, M, double, double, double, double)

GRADSTEP_INSTANTIATE_OVERLOADS(BaseMatrixT<float>);
GRADSTEP_INSTANTIATE_OVERLOADS(BaseMatrixT<double>);

}  // namespace gradstep
