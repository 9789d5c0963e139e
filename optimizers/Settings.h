#pragma once

#include <cstdint>
#include <type_traits>

#include "gradstep/matrix/Orthogonalize.h"

// The settings of the built-in algorithms. Each one's rule is in rules/, in the file of its name.
namespace gradstep {

/// Stochastic gradient descent, in PyTorch's form.
struct Sgd {
  double learningRate = 1e-2;
  double momentum = 0;
  double weightDecay = 0;
  bool nesterov = false;
  /// From a tensor's second step on, the momentum takes in 1 - dampening of the gradient.
  double dampening = 0;
  /// Here and below: climbs the gradient.
  bool maximize = false;
};

/// Momentum whose idle rows can be left alone, and brought up to date when next needed.
struct SparseMomentum {
  double learningRate = 1e-2;
  double momentum = 0.9;
  double weightDecay = 0;
};

/// AdaGrad (Duchi, Hazan and Singer, 2011), in Paddle's form; PyTorch's is TorchAdagrad.
/// Here and in DecayedAdagrad and Rmsprop, the decay is added to the gradient before it is squared.
struct Adagrad {
  double learningRate = 1e-2;
  double epsilon = 1e-6;
  double momentum = 0;
  double weightDecay = 0;
};

/// AdaGrad on a running mean of the squares: RMSProp without centring, in Paddle's form.
struct DecayedAdagrad {
  double learningRate = 1e-3;
  double rou = 0.95;
  double epsilon = 1e-6;
  double momentum = 0;
  double weightDecay = 0;
};

/// AdaGrad followed by L1 and L2 shrinkage, in Paddle's form.
struct ProximalAdagrad {
  double learningRate = 1e-2;
  double l1 = 0;
  double l2 = 0;
};

/// AdaDelta (Zeiler, 2012), in Paddle's form; PyTorch's is TorchAdadelta. The accumulators do not
/// see weightDecay.
struct Adadelta {
  double learningRate = 1;
  double rou = 0.95;
  double epsilon = 1e-6;
  double momentum = 0;
  double weightDecay = 0;
};

/// Centred RMSProp (Graves, 2013), in Paddle's form; PyTorch's is TorchRmsprop.
struct Rmsprop {
  double learningRate = 1e-3;
  double rou = 0.95;
  double epsilon = 1e-6;
  double momentum = 0;
  double weightDecay = 0;
};

/// Adam (Kingma and Ba, 2014), in PyTorch's form: the decay is added to the gradient.
struct Adam {
  double learningRate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weightDecay = 0;
  /// Divides by the largest v so far (Reddi, Kale and Kumar, 2018).
  bool amsgrad = false;
  bool maximize = false;
};

/// Adam with decoupled weight decay (Loshchilov and Hutter, 2017).
struct AdamW {
  double learningRate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weightDecay = 0.01;
  bool amsgrad = false;
  bool maximize = false;
  /// Moves only the elements whose step agrees with their gradient in sign, and those further, so
  /// that the tensor's mean step keeps its size (Liang et al., 2024).
  bool cautious = false;
  /// Decays only the elements that their step does not take away from 0 (Chen et al., 2025).
  bool cautiousDecay = false;
};

/// AdaMax (Kingma and Ba, 2014): Adam with the infinity norm. PyTorch's form is TorchAdamax.
struct Adamax {
  double learningRate = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
};

/// Layer-wise adaptive rate scaling with momentum (You, Gitman and Ginsburg, 2017).
struct Lars {
  double learningRate = 1;
  double momentum = 0.9;
  double larsCoeff = 0.001;
  double weightDecay = 0.0005;
  double epsilon = 0;
};

/// AdamW's step, scaled to the size of each tensor (You et al., 2019).
struct Lamb {
  double learningRate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-6;
  double weightDecay = 0;
};

/// Lion (Chen et al., 2023): steps by the sign of the momentum.
struct Lion {
  double learningRate = 1e-4;
  double beta1 = 0.9;
  double beta2 = 0.99;
  double weightDecay = 0;
  /// These two are as in AdamW.
  bool cautious = false;
  bool cautiousDecay = false;
};

/// WNGrad (Wu, Ward and Bottou, 2018): one adaptive rate per tensor.
struct Wngrad {
  double learningRate = 1;
  double epsilon = 1e-5;
};

/// Muon (Jordan et al., 2024), in PyTorch's form: momentum, orthogonalized. It is meant for hidden
/// matrices, and takes each as height x width unless ParameterOptions::matrices says otherwise.
struct Muon {
  double learningRate = 1e-3;
  double weightDecay = 0.1;
  double momentum = 0.95;
  bool nesterov = true;
  /// Scales the rate by 0.2 sqrt(max(height, width)), so that AdamW's rate carries over, and not by
  /// sqrt(max(1, height / width)).
  bool matchAdamW = false;
  // These are orthogonalize()'s.
  int32_t iterations = OrthogonalizeOptions{}.iterations;
  double a = OrthogonalizeOptions{}.a;
  double b = OrthogonalizeOptions{}.b;
  double c = OrthogonalizeOptions{}.c;
  double epsilon = OrthogonalizeOptions{}.epsilon;
  bool tensorCores = OrthogonalizeOptions{}.tensorCores;
  bool polarExpress = false;
  Coefficients coefficients[kMostCoefficients]{};
  /// As in AdamW.
  bool cautiousDecay = false;
};

/// NorMuon (Li et al., 2025): Muon, with each row of its step divided by that row's usual size.
struct NorMuon {
  // These are Muon's.
  double learningRate = 1e-3;
  double weightDecay = 0.1;
  double momentum = 0.95;
  bool nesterov = true;
  bool matchAdamW = false;
  int32_t iterations = OrthogonalizeOptions{}.iterations;
  double a = OrthogonalizeOptions{}.a;
  double b = OrthogonalizeOptions{}.b;
  double c = OrthogonalizeOptions{}.c;
  double epsilon = OrthogonalizeOptions{}.epsilon;
  bool tensorCores = OrthogonalizeOptions{}.tensorCores;
  bool polarExpress = false;
  Coefficients coefficients[kMostCoefficients]{};
  bool cautiousDecay = false;
  /// Of the running mean of each row's squares.
  double beta2 = 0.95;
  /// Added to the root of that mean.
  double rowEpsilon = 1e-10;
};

/// Prodigy (Mishchenko and Defazio, 2023), in prodigyopt's form: AdamW that finds its own step
/// size, d, for the whole model. The rate is a factor on that.
struct Prodigy {
  double learningRate = 1;
  double beta1 = 0.9;
  double beta2 = 0.999;
  /// Of the sums that d comes from. 0 stands for the root of beta2.
  double beta3 = 0;
  double epsilon = 1e-8;
  /// Decoupled, as in AdamW.
  double weightDecay = 0;
  /// Where d starts.
  double d0 = 1e-6;
  /// A factor on each new estimate of d.
  double dCoef = 1;
  bool useBiasCorrection = false;
  /// Leaves the rate out of the estimate's denominator, so that a warm-up does not inflate d.
  bool safeguardWarmup = false;
};

/// Adafactor (Shazeer and Stern, 2018), in PyTorch's form. It keeps the mean square of each row and
/// column of the last two sizes of a parameter's shape, and of each element if there is only one.
struct Adafactor {
  /// The largest step, relative to the size of the weights.
  double learningRate = 1e-2;
  double beta2Decay = -0.8;
  /// 0 stands for the machine epsilon of the arithmetic, float or double.
  double epsilon1 = 0;
  double epsilon2 = 1e-3;
  /// The update's root mean square is clipped to this.
  double d = 1;
  double weightDecay = 0;
  bool maximize = false;
};

/// Adam with Nesterov's momentum (Dozat, 2016), in PyTorch's form.
struct Nadam {
  double learningRate = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weightDecay = 0;
  double momentumDecay = 4e-3;
  /// Decays as AdamW does, and not as Adam.
  bool decoupledWeightDecay = false;
  bool maximize = false;
};

/// Rectified Adam (Liu et al., 2019), in PyTorch's form. It needs no warm-up.
struct Radam {
  double learningRate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weightDecay = 0;
  bool decoupledWeightDecay = false;
  bool maximize = false;
};

/// AdamW that needs no decaying schedule (Defazio et al., 2024). The weights to evaluate or to
/// export are an average, which Optimizer::eval() puts in the values.
struct ScheduleFreeAdamW {
  double learningRate = 2.5e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weightDecay = 0;
};

/// AdaGrad with one accumulator for each row, in FBGEMM's form: for embedding tables above all.
struct RowwiseAdagrad {
  double learningRate = 1e-2;
  double epsilon = 1e-8;
  /// Decoupled, as in AdamW.
  double weightDecay = 0;
};

/// torch.optim.RMSprop.
struct TorchRmsprop {
  double learningRate = 1e-2;
  double alpha = 0.99;
  double epsilon = 1e-8;
  double weightDecay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;
};

/// torch.optim.Adagrad.
struct TorchAdagrad {
  double learningRate = 1e-2;
  double learningRateDecay = 0;
  double weightDecay = 0;
  double initialAccumulatorValue = 0;
  double epsilon = 1e-10;
  bool maximize = false;
};

/// torch.optim.Adadelta.
struct TorchAdadelta {
  double learningRate = 1;
  double rho = 0.9;
  double epsilon = 1e-6;
  double weightDecay = 0;
  bool maximize = false;
};

/// torch.optim.Adamax.
struct TorchAdamax {
  double learningRate = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weightDecay = 0;
  bool maximize = false;
};

namespace detail {

template <class... All>
struct SettingsList {
  static constexpr size_t kCount = sizeof...(All);

  template <class... More>
  using With = SettingsList<All..., More...>;

  /// kCount if it is not in the list.
  template <class Settings>
  static constexpr size_t indexOf() {
    size_t index = 0;
    (void)((std::is_same_v<Settings, All> || (++index, false)) || ...);
    return index;
  }
};

/// In the order of algorithmNames().
using BuiltIns =
    SettingsList<Sgd, SparseMomentum, Adagrad, DecayedAdagrad, ProximalAdagrad, Adadelta, Rmsprop,
                 Adam, AdamW, Adamax, Lars, Lamb, Lion, Wngrad, Muon, Adafactor, Nadam, Radam,
                 ScheduleFreeAdamW, RowwiseAdagrad, TorchRmsprop, TorchAdagrad, TorchAdadelta,
                 TorchAdamax, NorMuon, Prodigy>;

}  // namespace detail
}  // namespace gradstep
