#pragma once

#include <cstddef>
#include <cstring>
#include <string_view>
#include <typeinfo>
#include <variant>
#include <vector>

#include "gradstep/matrix/BaseMatrix.h"

// The settings of the built-in algorithms. Each one's rule is in rules/, in the file of its name.
namespace gradstep {

/// Stochastic gradient descent, in PyTorch's form.
struct Sgd {
  double learningRate = 1e-2;
  double momentum = 0;
  double weightDecay = 0;
  bool nesterov = false;
};

/// Momentum whose idle rows can be left alone, and brought up to date when next needed.
struct SparseMomentum {
  double learningRate = 1e-2;
  double momentum = 0.9;
  double weightDecay = 0;
};

/// AdaGrad (Duchi, Hazan and Singer, 2011), with epsilon inside the root.
struct Adagrad {
  double learningRate = 1e-2;
  double epsilon = 1e-6;
  double momentum = 0;
  double weightDecay = 0;
};

/// AdaGrad on a running mean of the squares: RMSProp without centring.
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

/// AdaDelta (Zeiler, 2012).
struct Adadelta {
  double learningRate = 1;
  double rou = 0.95;
  double epsilon = 1e-6;
  double momentum = 0;
  double weightDecay = 0;
};

/// Centred RMSProp (Graves, 2013).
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
};

/// Adam with decoupled weight decay (Loshchilov and Hutter, 2017).
struct AdamW {
  double learningRate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weightDecay = 0.01;
};

/// AdaMax (Kingma and Ba, 2014): Adam with the infinity norm.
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
};

/// WNGrad (Wu, Ward and Bottou, 2018): one adaptive rate per tensor.
struct Wngrad {
  double learningRate = 1;
  double epsilon = 1e-5;
};

/// The settings of any built-in algorithm. Programs may rely on the order, so append new ones.
using AlgorithmSettings =
    std::variant<Sgd, SparseMomentum, Adagrad, DecayedAdagrad, ProximalAdagrad, Adadelta, Rmsprop,
                 Adam, AdamW, Adamax, Lars, Lamb, Lion, Wngrad>;

/// "sgd", "sparse_momentum" and so on.
std::vector<std::string_view> algorithmNames();
/// The default settings of the algorithm with that name.
AlgorithmSettings algorithmNamed(std::string_view name);

/// What makes a settings struct an algorithm. To write one, include <gradstep/Rule.h>.
template <class Settings>
struct Definition;

namespace detail {

struct Declaration;

/// Defined in Rule.h. `Compiler` keeps the instances of .cu files, which have kernels, apart.
template <class Settings, class Compiler>
const Declaration& declarationOf();

template <class Settings, class Variant = AlgorithmSettings>
inline constexpr bool kBuiltIn = false;
template <class Settings, class... All>
inline constexpr bool kBuiltIn<Settings, std::variant<All...>> = (std::same_as<Settings, All> ||
                                                                  ...);

template <class Settings>
concept UserSettings = !kBuiltIn<Settings> && requires {
  Definition<Settings>::kName;
};

template <class Settings>
concept BuiltInSettings =
    !UserSettings<Settings> && std::convertible_to<Settings, AlgorithmSettings>;

}  // namespace detail

/// An algorithm with its settings, ours or a user's. Any settings struct converts to one.
class Algorithm {
 public:
  static constexpr size_t kMostSettingsBytes = 128;

  Algorithm() : Algorithm(AlgorithmSettings{}) {}
  Algorithm(const AlgorithmSettings& settings);
  template <detail::BuiltInSettings Settings>
  Algorithm(const Settings& settings) : Algorithm(AlgorithmSettings(settings)) {}
  /// It runs on a GPU if this conversion is made in a .cu file.
  template <detail::UserSettings Settings, class Compiler = GRADSTEP_THIS_COMPILER>
  Algorithm(const Settings& settings)
      : Algorithm(detail::declarationOf<Settings, Compiler>(), &settings) {}
  /// By one of algorithmNames(), with the other settings at their defaults.
  Algorithm(std::string_view name, double learningRate);

  std::string_view name() const;
  double learningRate() const;
  /// The settings, which must be of that type.
  template <class Settings>
  Settings as() const {
    checkIs(typeid(Settings));
    return *static_cast<const Settings*>(data());
  }

  // For the library's use.
  Algorithm(const detail::Declaration& declaration, const void* settings);
  const detail::Declaration& declaration() const { return *declaration_; }
  const void* data() const;
  void* data() { return const_cast<void*>(std::as_const(*this).data()); }
  /// Null for a user's algorithm.
  const AlgorithmSettings* builtIn() const { return std::get_if<AlgorithmSettings>(&settings_); }

 private:
  struct Bytes {
    alignas(double) std::byte bytes[kMostSettingsBytes];
  };

  void checkIs(const std::type_info& type) const;

  const detail::Declaration* declaration_;
  std::variant<AlgorithmSettings, Bytes> settings_;
};

}  // namespace gradstep
