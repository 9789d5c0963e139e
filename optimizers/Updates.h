#pragma once

#include "gradstep/matrix/BaseMatrix.h"
#include "gradstep/optimizers/Algorithm.h"

/// @file
/// Functions that take one optimizer step on one matrix, with state that the caller owns.
///
/// The arguments are in the order value, gradient, state, scalars. Each function reads `grad`, and
/// updates `value` and the state in place. State starts at zero unless a function says otherwise.
/// The matrices have the same shape and device, and none that is written may overlap another. A bad
/// argument throws gradstep::Error before anything is written. docs/optimizers.md has the formulas.
///
/// The AdaDelta, AdaGrad and RMSProp functions follow Paddle. Each computes a rate for every
/// element, and writes it to `lr`. It then sets mom = momentum * mom - learningRate * lr * (grad +
/// decayRate * value), and value += mom. So the accumulators do not see the weight decay. Unlike in
/// Paddle, the decay factor learningRate * lr * decayRate is capped at 1. `mom` is the third
/// argument, as in Paddle's code and callers, though Paddle's header lists it fifth.

namespace gradstep {
namespace detail {

inline void refuseInFunction(std::string_view function, std::string_view setting, bool isSet) {
  if (isSet) fail(function, {setting, " is set, but only Optimizer can follow it"});
}

}  // namespace detail

/// Takes one step of Paddle's sparse momentum, in which a row without a gradient can wait until it
/// is next read. `momV` starts as a copy of `value`. The caller advances `alpha`, `beta` and `tau`
/// between batches, and the learning rate is gamma * learningRate. Throws if `alpha` is above 1e4,
/// or 1e12 in double. docs/optimizers.md shows how to advance and restart the scalars.
template <Real T>
void sparseMomentumApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> momU,
                         BaseMatrixT<T> momV, double alpha, double beta, double gamma, double tau,
                         double learningRate);

/// Takes one AdaDelta step, in Paddle's form. `accum` and `accumUpdate` are running means, with
/// decay `rou`, of the squared gradient and the squared update. `lr` receives each element's rate.
/// `decayRate` is the weight decay.
template <Real T>
void adadeltaApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                   BaseMatrixT<T> accum, BaseMatrixT<T> accumUpdate, BaseMatrixT<T> lr, double rou,
                   double epsilon, double learningRate, double momentum, double decayRate);

/// Takes one AdaGrad step, in Paddle's form. It adds grad^2 to `accum`, and sets `lr` to each
/// element's rate, 1 / sqrt(accumBuffer + accum + epsilon). `accumBuffer` is only read: the caller
/// may move `accum` into it now and then, so that small squares are not lost in a large sum.
/// `decayRate` is the weight decay.
template <Real T>
void adagradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                  const BaseMatrixT<T>& accumBuffer, BaseMatrixT<T> accum, BaseMatrixT<T> lr,
                  double epsilon, double learningRate, double momentum, double decayRate);

/// Takes one centred RMSProp step, in Paddle's form. `meanSquare` and `mean` are running means of
/// grad^2 and grad, with decay `rou`, and `lr` receives each element's rate. `accumulatedRou` is
/// rou^(steps since these rows were last updated), so `rou` for dense updates. Set `firstTime` in
/// the rows' first step, to give grad^2 a weight of 1. `decayRate` is the weight decay.
template <Real T>
void rmspropApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                  BaseMatrixT<T> meanSquare, BaseMatrixT<T> mean, BaseMatrixT<T> lr,
                  double accumulatedRou, double rou, double epsilon, double learningRate,
                  double momentum, double decayRate, bool firstTime);

/// Takes one step of Paddle's decayed AdaGrad, which is RMSProp without centring. `accum` is the
/// running mean of grad^2, and `lr` receives each element's rate. The scalars are as in
/// rmspropApply().
template <Real T>
void decayedAdagradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                         BaseMatrixT<T> accum, BaseMatrixT<T> lr, double accumulatedRou, double rou,
                         double epsilon, double learningRate, double momentum, double decayRate,
                         bool firstTime);

/// Takes one Adam step, without weight decay. `mom` and `v` are the first and second moments.
/// `beta1Power` and `beta2Power` are beta1^step and beta2^step, with steps counted from 1.
/// `epsilon` is added to sqrt(v) before the bias correction; adamwApply() adds it after, as PyTorch
/// does.
template <Real T>
void adamApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
               BaseMatrixT<T> v, double beta1, double beta2, double beta1Power, double beta2Power,
               double epsilon, double learningRate);

/// Takes one AdaMax step. `mom` is the first moment, and `u` the decaying maximum of |grad|. `step`
/// counts from 1, and `alpha` is the learning rate.
template <Real T>
void adamaxApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                 BaseMatrixT<T> u, double beta1, double beta2, int64_t step, double alpha);

/// Takes one LARS step. `mu` is the momentum, and the other scalars are as in Lars.
template <Real T>
void larsMomentumApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> velocity,
                       double learningRate, double mu, double larsCoeff = 0.001,
                       double larsWeightDecay = 0.0005, double epsilon = 0);

/// Takes one AdaGrad step, followed by L1 and L2 shrinkage. `moment` is the sum of grad^2.
template <Real T>
void proximalAdagradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> moment,
                          double learningRate, double l1 = 0, double l2 = 0);

/// Takes one WNGrad step. It adds the update to `value`, so descent takes a NEGATIVE
/// `learningRate`, as in Caffe2. `seqB` is the 1 x 1 accumulator. It must start above 0, which is
/// checked only on the CPU. If given, the 1 x 1 `effectiveLr` receives learningRate / (seqB +
/// epsilon), and `update` receives that rate times `grad`.
template <Real T>
void wngradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> seqB,
                 double learningRate, double epsilon = 1e-5,
                 std::type_identity_t<BaseMatrixT<T>>* effectiveLr = nullptr,
                 std::type_identity_t<BaseMatrixT<T>>* update = nullptr);

/// Takes one step of wngradApply() on some rows, again with a NEGATIVE `learningRate` for descent.
/// Row i of `grad` belongs to row rows[i] of `value`. Repeated indices are summed, and the other
/// rows are neither read nor written. On a GPU this waits for the device, to check the indices.
template <Real T, RowIndex I>
void sparseWngradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, const BaseMatrixT<I>& rows,
                       BaseMatrixT<T> seqB, double learningRate, double epsilon = 1e-5);

/// Takes one SGD step without momentum: value -= learningRate * (grad + weightDecay * value).
template <Real T>
void sgdApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, double learningRate,
              double weightDecay = 0);

/// Takes one SGD step with momentum, as PyTorch does. `mom` is the momentum buffer.
template <Real T>
void sgdApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
              double learningRate, double momentum, double weightDecay = 0, bool nesterov = false);

/// Takes one AdamW step, as PyTorch does. `mom` and `v` are the first and second moments, and
/// `step` counts from 1.
template <Real T>
void adamwApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                BaseMatrixT<T> v, double beta1, double beta2, int64_t step, double epsilon,
                double learningRate, double weightDecay = 0.01);

/// Takes one LAMB step. `mom` and `v` are the first and second moments, and `step` counts from 1.
template <Real T>
void lambApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
               BaseMatrixT<T> v, double beta1, double beta2, int64_t step, double epsilon,
               double learningRate, double weightDecay = 0);

/// Takes one Lion step. `mom` is the momentum, and the scalars are as in Lion.
template <Real T>
void lionApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom, double beta1,
               double beta2, double learningRate, double weightDecay = 0);

/// Takes one Muon step. `mom` is the momentum. Without `workspace` each call allocates; with it,
/// the call reuses that matrix as orthogonalize() does.
template <Real T>
void muonApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
               const Muon& settings = {},
               std::type_identity_t<BaseMatrixT<T>>* workspace = nullptr);

// Overloads that take a settings struct, which is harder to get wrong than a list of numbers.

/// Takes one SGD step without a momentum buffer. Throws if `s` sets `momentum` or `maximize`.
template <Real T>
void sgdApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, const Sgd& s) {
  if (s.momentum != 0)
    detail::fail("sgdApply", {"momentum is ", s.momentum, ", but no mom is given"});
  detail::refuseInFunction("sgdApply", "maximize", s.maximize);
  sgdApply(value, grad, s.learningRate, s.weightDecay);
}

/// Takes one SGD step with the momentum buffer `mom`. Throws if `s` sets `dampening` or `maximize`,
/// which only Optimizer supports.
template <Real T>
void sgdApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom, const Sgd& s) {
  detail::refuseInFunction("sgdApply", "dampening", s.dampening != 0);
  detail::refuseInFunction("sgdApply", "maximize", s.maximize);
  sgdApply(value, grad, mom, s.learningRate, s.momentum, s.weightDecay, s.nesterov);
}

/// Takes one AdamW step, with `step` counted from 1. Throws if `s` sets `amsgrad`, `maximize`,
/// `cautious` or `cautiousDecay`, which only Optimizer supports.
template <Real T>
void adamwApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                BaseMatrixT<T> v, const AdamW& s, int64_t step) {
  detail::refuseInFunction("adamwApply", "amsgrad", s.amsgrad);
  detail::refuseInFunction("adamwApply", "maximize", s.maximize);
  detail::refuseInFunction("adamwApply", "cautious", s.cautious);
  detail::refuseInFunction("adamwApply", "cautiousDecay", s.cautiousDecay);
  adamwApply(value, grad, mom, v, s.beta1, s.beta2, step, s.epsilon, s.learningRate, s.weightDecay);
}

/// Takes one LAMB step with the settings `s`, and with `step` counted from 1.
template <Real T>
void lambApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
               BaseMatrixT<T> v, const Lamb& s, int64_t step) {
  lambApply(value, grad, mom, v, s.beta1, s.beta2, step, s.epsilon, s.learningRate, s.weightDecay);
}

/// Takes one Lion step. Throws if `s` sets `cautious` or `cautiousDecay`, which only Optimizer
/// supports.
template <Real T>
void lionApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
               const Lion& s) {
  detail::refuseInFunction("lionApply", "cautious", s.cautious);
  detail::refuseInFunction("lionApply", "cautiousDecay", s.cautiousDecay);
  lionApply(value, grad, mom, s.beta1, s.beta2, s.learningRate, s.weightDecay);
}

}  // namespace gradstep
