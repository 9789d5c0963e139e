#pragma once

#include <cstdint>
#include <type_traits>

#include "gradstep/matrix/Orthogonalize.h"

/// @file
/// The settings of the built-in algorithms. Pass one of these structs to gradstep::Optimizer.
///
/// In the comments, w is a weight and g its gradient, and the rate is the learning rate after any
/// schedule. Learning rates, weight decays and epsilons must be finite and at least 0.
/// docs/optimizers.md has the formulas, and each update rule is in the file of its name in
/// optimizers/rules/.

namespace gradstep {

/// Stochastic gradient descent, in PyTorch's form.
struct Sgd {
  /// The learning rate.
  double learningRate = 1e-2;
  /// The momentum coefficient, in [0, 1].
  double momentum = 0;
  /// Adds weightDecay * w to the gradient.
  double weightDecay = 0;
  /// Uses Nesterov momentum.
  bool nesterov = false;
  /// From a tensor's second step on, the gradient is multiplied by 1 - dampening as it is added to
  /// the momentum. It must be in [0, 1].
  double dampening = 0;
  /// Negates the gradient, to maximise the objective.
  bool maximize = false;
};

/// SGD with momentum for sparse tables. Rows without a gradient are skipped, and make up their
/// missed steps at their next gradient or in Optimizer::catchUp().
struct SparseMomentum {
  /// The learning rate.
  double learningRate = 1e-2;
  /// The momentum coefficient, in [0, 1).
  double momentum = 0.9;
  /// Adds weightDecay * w to the gradient. A sparse table needs 0.
  double weightDecay = 0;
};

/// AdaGrad (Duchi, Hazan and Singer, 2011), in Paddle's form. PyTorch's form is TorchAdagrad.
struct Adagrad {
  /// The learning rate.
  double learningRate = 1e-2;
  /// Added to the denominator, inside the square root.
  double epsilon = 1e-6;
  /// The momentum coefficient, in [0, 1].
  double momentum = 0;
  /// Adds weightDecay * w to the gradient.
  double weightDecay = 0;
};

/// AdaGrad with a running mean of the squared gradients, in Paddle's form. It is RMSProp without
/// centring.
struct DecayedAdagrad {
  /// The learning rate.
  double learningRate = 1e-3;
  /// The decay of the running mean (rho), in [0, 1).
  double rou = 0.95;
  /// Added to the denominator, inside the square root.
  double epsilon = 1e-6;
  /// The momentum coefficient, in [0, 1].
  double momentum = 0;
  /// Adds weightDecay * w to the gradient.
  double weightDecay = 0;
};

/// AdaGrad followed by L1 and L2 shrinkage, in Paddle's form.
struct ProximalAdagrad {
  /// The learning rate.
  double learningRate = 1e-2;
  /// L1 strength: each step moves w toward 0 by rate * l1.
  double l1 = 0;
  /// L2 strength: each step divides w by 1 + rate * l2.
  double l2 = 0;
};

/// AdaDelta (Zeiler, 2012), in Paddle's form. PyTorch's form is TorchAdadelta.
struct Adadelta {
  /// The learning rate.
  double learningRate = 1;
  /// The decay of the running means (rho), in [0, 1).
  double rou = 0.95;
  /// Added to both running means, inside the square root.
  double epsilon = 1e-6;
  /// The momentum coefficient, in [0, 1].
  double momentum = 0;
  /// Adds weightDecay * w to the gradient, but only after the running means have been updated.
  double weightDecay = 0;
};

/// Centred RMSProp (Graves, 2013), in Paddle's form. PyTorch's form is TorchRmsprop.
struct Rmsprop {
  /// The learning rate.
  double learningRate = 1e-3;
  /// The decay of the running means (rho), in [0, 1).
  double rou = 0.95;
  /// Added to the denominator, inside the square root.
  double epsilon = 1e-6;
  /// The momentum coefficient, in [0, 1].
  double momentum = 0;
  /// Adds weightDecay * w to the gradient.
  double weightDecay = 0;
};

/// Adam (Kingma and Ba, 2014), in PyTorch's form.
struct Adam {
  /// The learning rate.
  double learningRate = 1e-3;
  /// The decay of the first moment, in [0, 1).
  double beta1 = 0.9;
  /// The decay of the second moment, in [0, 1).
  double beta2 = 0.999;
  /// Added to the denominator, outside the square root.
  double epsilon = 1e-8;
  /// Adds weightDecay * w to the gradient.
  double weightDecay = 0;
  /// Uses the largest second moment so far (AMSGrad; Reddi, Kale and Kumar, 2018).
  bool amsgrad = false;
  /// Negates the gradient, to maximise the objective.
  bool maximize = false;
};

/// Adam with decoupled weight decay (Loshchilov and Hutter, 2017).
struct AdamW {
  /// The learning rate.
  double learningRate = 1e-3;
  /// The decay of the first moment, in [0, 1).
  double beta1 = 0.9;
  /// The decay of the second moment, in [0, 1).
  double beta2 = 0.999;
  /// Added to the denominator, outside the square root.
  double epsilon = 1e-8;
  /// Decoupled decay: each step subtracts rate * weightDecay * w.
  double weightDecay = 0.01;
  /// Uses the largest second moment so far (AMSGrad; Reddi, Kale and Kumar, 2018).
  bool amsgrad = false;
  /// Negates the gradient, to maximise the objective.
  bool maximize = false;
  /// Applies only the updates that agree in sign with their gradient, and divides them by the
  /// fraction of the tensor's elements that agree (Liang et al., 2024).
  bool cautious = false;
  /// Decays only the elements that their update does not move away from 0 (Chen et al., 2025).
  bool cautiousDecay = false;
};

/// AdaMax (Kingma and Ba, 2014): Adam with the infinity norm. PyTorch's form is TorchAdamax.
struct Adamax {
  /// The learning rate.
  double learningRate = 2e-3;
  /// The decay of the first moment, in [0, 1).
  double beta1 = 0.9;
  /// The decay of the infinity norm, in [0, 1).
  double beta2 = 0.999;
};

/// LARS: layer-wise adaptive rate scaling, with momentum (You, Gitman and Ginsburg, 2017). Each
/// tensor's rate is multiplied by the trust ratio
/// larsCoeff * ||w|| / (||g|| + weightDecay * ||w|| + epsilon).
struct Lars {
  /// The learning rate.
  double learningRate = 1;
  /// The momentum coefficient, in [0, 1].
  double momentum = 0.9;
  /// The trust coefficient.
  double larsCoeff = 0.001;
  /// Adds weightDecay * w to the gradient.
  double weightDecay = 0.0005;
  /// Added to the trust ratio's denominator.
  double epsilon = 0;
};

/// LAMB (You et al., 2019): AdamW's update, multiplied for each tensor by the trust ratio ||w|| /
/// ||update||.
struct Lamb {
  /// The learning rate.
  double learningRate = 1e-3;
  /// The decay of the first moment, in [0, 1).
  double beta1 = 0.9;
  /// The decay of the second moment, in [0, 1).
  double beta2 = 0.999;
  /// Added to the denominator, outside the square root.
  double epsilon = 1e-6;
  /// Adds weightDecay * w to the update, before the trust ratio.
  double weightDecay = 0;
};

/// Lion (Chen et al., 2023), which steps by the sign of a mix of the momentum and the gradient.
struct Lion {
  /// The learning rate.
  double learningRate = 1e-4;
  /// The momentum's weight in the update, in [0, 1).
  double beta1 = 0.9;
  /// The decay of the momentum, in [0, 1).
  double beta2 = 0.99;
  /// Decoupled decay: each step subtracts rate * weightDecay * w.
  double weightDecay = 0;
  /// Applies only the updates that agree in sign with their gradient, and divides them by the
  /// fraction of the tensor's elements that agree (Liang et al., 2024).
  bool cautious = false;
  /// Decays only the elements that their update does not move away from 0 (Chen et al., 2025).
  bool cautiousDecay = false;
};

/// WNGrad (Wu, Ward and Bottou, 2018), which adapts one rate per tensor: b += ||g||^2 / b, starting
/// from 1, and then w -= learningRate * g / (b + epsilon).
struct Wngrad {
  /// The learning rate, which is positive, unlike in wngradApply().
  double learningRate = 1;
  /// Added to the denominator.
  double epsilon = 1e-5;
};

/// Muon (Jordan et al., 2024), in PyTorch's form, which steps along the orthogonalized momentum. It
/// is meant for the weight matrices of hidden layers. It treats a parameter as one height x width
/// matrix, unless ParameterOptions::matrices is set.
struct Muon {
  /// The learning rate.
  double learningRate = 1e-3;
  /// Decoupled decay: each step subtracts rate * weightDecay * w.
  double weightDecay = 0.1;
  /// The momentum coefficient, in [0, 1].
  double momentum = 0.95;
  /// Uses Nesterov momentum.
  bool nesterov = true;
  /// Scales the update by 0.2 * sqrt(max(height, width)), so that AdamW's learning rate carries
  /// over. If false, the scale is sqrt(max(1, height / width)).
  bool matchAdamW = false;
  /// The number of Newton-Schulz iterations, from 0 to 100.
  int32_t iterations = OrthogonalizeOptions{}.iterations;
  /// See Coefficients::a.
  double a = OrthogonalizeOptions{}.a;
  /// See Coefficients::b.
  double b = OrthogonalizeOptions{}.b;
  /// See Coefficients::c.
  double c = OrthogonalizeOptions{}.c;
  /// The momentum is divided by max(its Frobenius norm, epsilon) before the iteration.
  double epsilon = OrthogonalizeOptions{}.epsilon;
  /// Lets a GPU round the inputs of float matrix products to TF32.
  bool tensorCores = OrthogonalizeOptions{}.tensorCores;
  /// Uses the coefficients of Polar Express: see OrthogonalizeOptions::polarExpress.
  bool polarExpress = false;
  /// Your own coefficients for each iteration: see OrthogonalizeOptions::coefficients.
  Coefficients coefficients[kMostCoefficients]{};
  /// Decays only the elements that their update does not move away from 0 (Chen et al., 2025).
  bool cautiousDecay = false;
};

/// NorMuon (Li et al., 2025): Muon, with each row of the update divided by that row's running root
/// mean square, and the matrix then rescaled to its former norm.
struct NorMuon {
  /// The learning rate.
  double learningRate = 1e-3;
  /// Decoupled decay: each step subtracts rate * weightDecay * w.
  double weightDecay = 0.1;
  /// The momentum coefficient, in [0, 1].
  double momentum = 0.95;
  /// Uses Nesterov momentum.
  bool nesterov = true;
  /// Scales the update by 0.2 * sqrt(max(height, width)), so that AdamW's learning rate carries
  /// over. If false, the scale is sqrt(max(1, height / width)).
  bool matchAdamW = false;
  /// The number of Newton-Schulz iterations, from 0 to 100.
  int32_t iterations = OrthogonalizeOptions{}.iterations;
  /// See Coefficients::a.
  double a = OrthogonalizeOptions{}.a;
  /// See Coefficients::b.
  double b = OrthogonalizeOptions{}.b;
  /// See Coefficients::c.
  double c = OrthogonalizeOptions{}.c;
  /// The momentum is divided by max(its Frobenius norm, epsilon) before the iteration.
  double epsilon = OrthogonalizeOptions{}.epsilon;
  /// Lets a GPU round the inputs of float matrix products to TF32.
  bool tensorCores = OrthogonalizeOptions{}.tensorCores;
  /// Uses the coefficients of Polar Express: see OrthogonalizeOptions::polarExpress.
  bool polarExpress = false;
  /// Your own coefficients for each iteration: see OrthogonalizeOptions::coefficients.
  Coefficients coefficients[kMostCoefficients]{};
  /// Decays only the elements that their update does not move away from 0 (Chen et al., 2025).
  bool cautiousDecay = false;
  /// The decay of each row's running mean square, in [0, 1).
  double beta2 = 0.95;
  /// Added to each row's root mean square. It must be above 0.
  double rowEpsilon = 1e-10;
};

/// Prodigy (Mishchenko and Defazio, 2023), in prodigyopt's form: AdamW that estimates its own step
/// size, d, for the whole model.
struct Prodigy {
  /// Multiplies the estimated step size d.
  double learningRate = 1;
  /// The decay of the first moment, in [0, 1).
  double beta1 = 0.9;
  /// The decay of the second moment, in [0, 1).
  double beta2 = 0.999;
  /// The decay of the sums that d is estimated from, in [0, 1). 0 means sqrt(beta2).
  double beta3 = 0;
  /// d * epsilon is added to the denominator.
  double epsilon = 1e-8;
  /// Decoupled decay: each step subtracts d * rate * weightDecay * w.
  double weightDecay = 0;
  /// The initial value of d. It must be above 0.
  double d0 = 1e-6;
  /// Multiplies each new estimate of d. It must be above 0.
  double dCoef = 1;
  /// Multiplies the rate by Adam's bias correction.
  bool useBiasCorrection = false;
  /// Leaves the learning rate out of the estimate's denominator, so that a warm-up does not inflate
  /// d.
  bool safeguardWarmup = false;
};

/// Adafactor (Shazeer and Stern, 2018), in PyTorch's form. It keeps a second moment for each row
/// and each column of the last two axes of ParameterOptions::shape, or for each element if that
/// shape has rank 1.
struct Adafactor {
  /// The largest step, relative to the root mean square of the weights. At step t the relative step
  /// is min(learningRate, 1 / sqrt(t)).
  double learningRate = 1e-2;
  /// At step t the second moments decay by 1 - t^beta2Decay. It must be at most 0.
  double beta2Decay = -0.8;
  /// The lower bound of the update's denominator. 0 means the machine epsilon of float, or of
  /// double for double tensors.
  double epsilon1 = 0;
  /// The lower bound of the root mean square of the weights, where it scales the step.
  double epsilon2 = 1e-3;
  /// The update's root mean square is clipped to d, which is at least 1.
  double d = 1;
  /// Decoupled decay: each step subtracts rate * weightDecay * w.
  double weightDecay = 0;
  /// Negates the gradient, to maximise the objective.
  bool maximize = false;
};

/// NAdam (Dozat, 2016): Adam with Nesterov momentum, in PyTorch's form.
struct Nadam {
  /// The learning rate.
  double learningRate = 2e-3;
  /// The decay of the first moment, in [0, 1).
  double beta1 = 0.9;
  /// The decay of the second moment, in [0, 1).
  double beta2 = 0.999;
  /// Added to the denominator, outside the square root.
  double epsilon = 1e-8;
  /// Adds weightDecay * w to the gradient, unless it is decoupled.
  double weightDecay = 0;
  /// How fast the momentum warms up: at step t it is beta1 * (1 - 0.96^(t * momentumDecay) / 2).
  double momentumDecay = 4e-3;
  /// Decouples the weight decay from the gradient, as AdamW does.
  bool decoupledWeightDecay = false;
  /// Negates the gradient, to maximise the objective.
  bool maximize = false;
};

/// Rectified Adam (Liu et al., 2019), in PyTorch's form. It needs no warm-up.
struct Radam {
  /// The learning rate.
  double learningRate = 1e-3;
  /// The decay of the first moment, in [0, 1).
  double beta1 = 0.9;
  /// The decay of the second moment, in [0, 1).
  double beta2 = 0.999;
  /// Added to the denominator, outside the square root.
  double epsilon = 1e-8;
  /// Adds weightDecay * w to the gradient, unless it is decoupled.
  double weightDecay = 0;
  /// Decouples the weight decay from the gradient, as AdamW does.
  bool decoupledWeightDecay = false;
  /// Negates the gradient, to maximise the objective.
  bool maximize = false;
};

/// Schedule-free AdamW (Defazio et al., 2024), which needs no decaying learning-rate schedule. The
/// weights to evaluate or export are an average, which Optimizer::eval() writes to the values.
struct ScheduleFreeAdamW {
  /// The learning rate.
  double learningRate = 2.5e-3;
  /// The weight of the average in the interpolation at which gradients are taken, in [1e-6, 1).
  double beta1 = 0.9;
  /// The decay of the second moment, in [0, 1).
  double beta2 = 0.999;
  /// Added to the denominator, outside the square root.
  double epsilon = 1e-8;
  /// Adds weightDecay * w to the update, as in AdamW.
  double weightDecay = 0;
};

/// AdaGrad with one accumulator for each row, in FBGEMM's form. It is meant for embedding tables.
struct RowwiseAdagrad {
  /// The learning rate.
  double learningRate = 1e-2;
  /// Added to the denominator, outside the square root.
  double epsilon = 1e-8;
  /// Decoupled decay: each step subtracts rate * weightDecay * w.
  double weightDecay = 0;
};

/// RMSProp as in `torch.optim.RMSprop`.
struct TorchRmsprop {
  /// The learning rate.
  double learningRate = 1e-2;
  /// The decay of the running means, in [0, 1].
  double alpha = 0.99;
  /// Added to the denominator, outside the square root.
  double epsilon = 1e-8;
  /// Adds weightDecay * w to the gradient.
  double weightDecay = 0;
  /// The momentum coefficient, in [0, 1].
  double momentum = 0;
  /// Uses the gradient's variance in place of its mean square.
  bool centered = false;
  /// Negates the gradient, to maximise the objective.
  bool maximize = false;
};

/// AdaGrad as in `torch.optim.Adagrad`.
struct TorchAdagrad {
  /// The learning rate.
  double learningRate = 1e-2;
  /// At step t the rate is divided by 1 + (t - 1) * learningRateDecay.
  double learningRateDecay = 0;
  /// Adds weightDecay * w to the gradient.
  double weightDecay = 0;
  /// The initial sum of squared gradients.
  double initialAccumulatorValue = 0;
  /// Added to the denominator, outside the square root.
  double epsilon = 1e-10;
  /// Negates the gradient, to maximise the objective.
  bool maximize = false;
};

/// AdaDelta as in `torch.optim.Adadelta`.
struct TorchAdadelta {
  /// The learning rate.
  double learningRate = 1;
  /// The decay of the running means, in [0, 1].
  double rho = 0.9;
  /// Added to both running means, inside the square root.
  double epsilon = 1e-6;
  /// Adds weightDecay * w to the gradient.
  double weightDecay = 0;
  /// Negates the gradient, to maximise the objective.
  bool maximize = false;
};

/// AdaMax as in `torch.optim.Adamax`.
struct TorchAdamax {
  /// The learning rate.
  double learningRate = 2e-3;
  /// The decay of the first moment, in [0, 1).
  double beta1 = 0.9;
  /// The decay of the infinity norm, in [0, 1).
  double beta2 = 0.999;
  /// Added to |g| before the maximum is taken.
  double epsilon = 1e-8;
  /// Adds weightDecay * w to the gradient.
  double weightDecay = 0;
  /// Negates the gradient, to maximise the objective.
  bool maximize = false;
};

namespace detail {

template <class... All>
struct SettingsList {
  static constexpr size_t kCount = sizeof...(All);

  template <class... More>
  using With = SettingsList<All..., More...>;

  /// Returns the position of `Settings` in the list, or kCount if it is not there.
  template <class Settings>
  static constexpr size_t indexOf() {
    size_t index = 0;
    (void)((std::is_same_v<Settings, All> || (++index, false)) || ...);
    return index;
  }
};

/// All built-in settings structs, in the order of algorithmNames().
using BuiltIns =
    SettingsList<Sgd, SparseMomentum, Adagrad, DecayedAdagrad, ProximalAdagrad, Adadelta, Rmsprop,
                 Adam, AdamW, Adamax, Lars, Lamb, Lion, Wngrad, Muon, Adafactor, Nadam, Radam,
                 ScheduleFreeAdamW, RowwiseAdagrad, TorchRmsprop, TorchAdagrad, TorchAdadelta,
                 TorchAdamax, NorMuon, Prodigy>;

}  // namespace detail
}  // namespace gradstep
