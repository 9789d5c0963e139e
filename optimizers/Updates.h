#pragma once

#include "gradstep/matrix/BaseMatrix.h"
#include "gradstep/optimizers/Algorithm.h"

// One step of one optimizer on one matrix. Arguments run value, gradient, state, scalars. The
// caller owns the state, which starts at zero unless said otherwise. docs/optimizers.md has the
// formulas.
//
// For people who port from Paddle: `mom` comes third in the AdaDelta, AdaGrad and RMSProp updates,
// as it does in Paddle's code and callers, though Paddle's header lists it fifth.
//
// As in Paddle, the accumulators of those updates do not see decayRate. Unlike there, one step's
// decay never takes more than the whole weight.
namespace gradstep {
namespace detail {

inline void refuseInFunction(std::string_view function, std::string_view setting, bool isSet) {
  if (isSet) fail(function, {setting, " is set, but only Optimizer can follow it"});
}

}  // namespace detail

/// Momentum for rows that may go without a gradient. momV starts as a copy of value. An alpha above
/// 1e4, or 1e12 in double, is refused: docs/optimizers.md shows how to restart it.
template <Real T>
void sparseMomentumApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> momU,
                         BaseMatrixT<T> momV, double alpha, double beta, double gamma, double tau,
                         double learningRate);

/// `lr`, here and below, is an output: each element's own rate.
template <Real T>
void adadeltaApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                   BaseMatrixT<T> accum, BaseMatrixT<T> accumUpdate, BaseMatrixT<T> lr, double rou,
                   double epsilon, double learningRate, double momentum, double decayRate);

/// accumBuffer holds squares that the caller has moved out of accum.
template <Real T>
void adagradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                  const BaseMatrixT<T>& accumBuffer, BaseMatrixT<T> accum, BaseMatrixT<T> lr,
                  double epsilon, double learningRate, double momentum, double decayRate);

/// Centred RMSProp. accumulatedRou is rou^(batches since these rows were last updated).
template <Real T>
void rmspropApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                  BaseMatrixT<T> meanSquare, BaseMatrixT<T> mean, BaseMatrixT<T> lr,
                  double accumulatedRou, double rou, double epsilon, double learningRate,
                  double momentum, double decayRate, bool firstTime);

template <Real T>
void decayedAdagradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                         BaseMatrixT<T> accum, BaseMatrixT<T> lr, double accumulatedRou, double rou,
                         double epsilon, double learningRate, double momentum, double decayRate,
                         bool firstTime);

/// The powers are beta^step, with steps counted from 1. epsilon is added before v's bias is
/// corrected; adamwApply adds it after, as PyTorch does.
template <Real T>
void adamApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
               BaseMatrixT<T> v, double beta1, double beta2, double beta1Power, double beta2Power,
               double epsilon, double learningRate);

/// alpha is the learning rate.
template <Real T>
void adamaxApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                 BaseMatrixT<T> u, double beta1, double beta2, int64_t step, double alpha);

template <Real T>
void larsMomentumApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> velocity,
                       double learningRate, double mu, double larsCoeff = 0.001,
                       double larsWeightDecay = 0.0005, double epsilon = 0);

template <Real T>
void proximalAdagradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> moment,
                          double learningRate, double l1 = 0, double l2 = 0);

/// Adds the update, so descent takes a NEGATIVE learningRate, as in Caffe2. seqB and effectiveLr
/// are 1 x 1. seqB must be above 0, which on a GPU is not checked.
template <Real T>
void wngradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> seqB,
                 double learningRate, double epsilon = 1e-5,
                 std::type_identity_t<BaseMatrixT<T>>* effectiveLr = nullptr,
                 std::type_identity_t<BaseMatrixT<T>>* update = nullptr);

/// Row i of grad belongs to row rows[i] of value. Repeated rows are summed, and the others are
/// neither read nor written. On a GPU this waits for the device, to check the rows.
template <Real T, RowIndex I>
void sparseWngradApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, const BaseMatrixT<I>& rows,
                       BaseMatrixT<T> seqB, double learningRate, double epsilon = 1e-5);

/// SGD without momentum.
template <Real T>
void sgdApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, double learningRate,
              double weightDecay = 0);

template <Real T>
void sgdApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
              double learningRate, double momentum, double weightDecay = 0, bool nesterov = false);

template <Real T>
void adamwApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                BaseMatrixT<T> v, double beta1, double beta2, int64_t step, double epsilon,
                double learningRate, double weightDecay = 0.01);

template <Real T>
void lambApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
               BaseMatrixT<T> v, double beta1, double beta2, int64_t step, double epsilon,
               double learningRate, double weightDecay = 0);

template <Real T>
void lionApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom, double beta1,
               double beta2, double learningRate, double weightDecay = 0);

/// `workspace` is as for orthogonalize(): without one, each call allocates.
template <Real T>
void muonApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
               const Muon& settings = {},
               std::type_identity_t<BaseMatrixT<T>>* workspace = nullptr);

// SGD, AdamW, LAMB and Lion by their settings, which are harder to get wrong than a row of numbers.
// Steps count from 1. They refuse dampening, amsgrad and maximize, which are for Optimizer.

/// Throws unless the momentum is 0, since there is nowhere to keep it.
template <Real T>
void sgdApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, const Sgd& s) {
  if (s.momentum != 0)
    detail::fail("sgdApply", {"momentum is ", s.momentum, ", but no mom is given"});
  detail::refuseInFunction("sgdApply", "maximize", s.maximize);
  sgdApply(value, grad, s.learningRate, s.weightDecay);
}

template <Real T>
void sgdApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom, const Sgd& s) {
  detail::refuseInFunction("sgdApply", "dampening", s.dampening != 0);
  detail::refuseInFunction("sgdApply", "maximize", s.maximize);
  sgdApply(value, grad, mom, s.learningRate, s.momentum, s.weightDecay, s.nesterov);
}

template <Real T>
void adamwApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
                BaseMatrixT<T> v, const AdamW& s, int64_t step) {
  detail::refuseInFunction("adamwApply", "amsgrad", s.amsgrad);
  detail::refuseInFunction("adamwApply", "maximize", s.maximize);
  detail::refuseInFunction("adamwApply", "cautious", s.cautious);
  detail::refuseInFunction("adamwApply", "cautiousDecay", s.cautiousDecay);
  adamwApply(value, grad, mom, v, s.beta1, s.beta2, step, s.epsilon, s.learningRate, s.weightDecay);
}

template <Real T>
void lambApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
               BaseMatrixT<T> v, const Lamb& s, int64_t step) {
  lambApply(value, grad, mom, v, s.beta1, s.beta2, step, s.epsilon, s.learningRate, s.weightDecay);
}

template <Real T>
void lionApply(BaseMatrixT<T> value, const BaseMatrixT<T>& grad, BaseMatrixT<T> mom,
               const Lion& s) {
  detail::refuseInFunction("lionApply", "cautious", s.cautious);
  detail::refuseInFunction("lionApply", "cautiousDecay", s.cautiousDecay);
  lionApply(value, grad, mom, s.beta1, s.beta2, s.learningRate, s.weightDecay);
}

}  // namespace gradstep
