// The *Apply functions that take norms first. Each is an Optimizer step on a single tensor, so the
// norms never leave the device.

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/Updates.h"
#include "gradstep/optimizers/algorithm/BuiltIn.h"
#include "gradstep/optimizers/step/RowList.h"
#include "gradstep/optimizers/updates/ScalarChecks.h"
#include "gradstep/optimizers/updates/SingleStep.h"

namespace gradstep {

using namespace detail;

namespace {

TensorEntry tensorOf(const AnyMatrix& value, const AnyMatrix& grad) {
  TensorEntry tensor;
  tensor.value = viewOf(value);
  tensor.grad = viewOf(grad);
  tensor.range = {0, value.getElementCnt()};
  return tensor;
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
  checkElementwise(
      check.function(),
      std::array{writes("value", value), reads("grad", grad), writes("velocity", velocity)},
      Aliases::kRefuse);

  TensorEntry tensor = tensorOf(value, grad);
  tensor.state[0] = viewOf(velocity);
  stepSingle(Lars{learningRate, mu, larsCoeff, larsWeightDecay, epsilon}, tensor);
}

template <Real T>
void lambApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
               BaseMatrixT<T> v, double beta1, double beta2, int64_t step, double epsilon,
               double learningRate, double weightDecay) {
  const ScalarChecks<T> check("lambApply");
  const Lamb settings{learningRate, beta1, beta2, epsilon, weightDecay};
  check.adam(settings, step);
  checkElementwise(
      check.function(),
      std::array{writes("value", value), reads("grad", grad), writes("mom", mom), writes("v", v)},
      Aliases::kRefuse);

  TensorEntry tensor = tensorOf(value, grad);
  tensor.state[0] = viewOf(mom);
  tensor.state[1] = viewOf(v);
  stepSingle(settings, tensor, step);
}

template <Real T>
void wngradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> seqB,
                 double learningRate, double epsilon,
                 std::type_identity_t<BaseMatrixT<T>>* effectiveLr,
                 std::type_identity_t<BaseMatrixT<T>>* update) {
  constexpr std::string_view kName = "wngradApply";
  const Wngrad settings = wngradSettings(kName, seqB, learningRate, epsilon);
  TensorEntry tensor = tensorOf(value, grad);
  tensor.scalars[0] = seqB.getData();

  std::array<Argument, 5> arguments{writes("value", value), reads("grad", grad)};
  size_t count = 2;
  if (update != nullptr) {
    arguments[count++] = writes("update", *update);
    tensor.state[0] = viewOf(*update);
  }
  checkSameShape(kName, {arguments.data(), count});
  if (effectiveLr != nullptr) {
    arguments[count] = writes("effectiveLr", *effectiveLr);
    checkShape(kName, arguments[count++], 1, 1);
  }
  arguments[count++] = writes("seqB", seqB);
  checkAccess(kName, std::span(arguments.data(), count));
  const WngradWithUpdate withUpdate{settings};
  const View factor = stepSingle(
      update != nullptr ? Algorithm(builtInDeclaration(kWngradWithUpdate), &withUpdate) : settings,
      tensor);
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

  TensorEntry tensor = tensorOf(value, AnyMatrix());
  tensor.scalars[0] = seqB.getData();
  tensor.sparse = true;
  const SparseGrad sparse = list.sort(0, viewOf(grad));
  stepSingle(settings, tensor, 1, {&sparse, 1});
}

GRADSTEP_INSTANTIATE(larsMomentumApply);
GRADSTEP_INSTANTIATE(lambApply);
GRADSTEP_INSTANTIATE(wngradApply);
template decltype(sparseWngradApply<float, int32_t>) sparseWngradApply<float, int32_t>;
template decltype(sparseWngradApply<float, int64_t>) sparseWngradApply<float, int64_t>;
template decltype(sparseWngradApply<double, int32_t>) sparseWngradApply<double, int32_t>;
template decltype(sparseWngradApply<double, int64_t>) sparseWngradApply<double, int64_t>;

}  // namespace gradstep
