#pragma once

#include <cstddef>
#include <cstring>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "gradstep/matrix/BaseMatrix.h"
#include "gradstep/optimizers/Settings.h"

namespace gradstep {

/// What makes a settings struct an algorithm. To write one, include <gradstep/Rule.h>.
template <class Settings>
struct Definition;

/// What becomes of the rows of a sparse table that a step does not touch.
enum class SparseRows {
  kRefused,
  kLazy,     ///< nothing
  kTracked,  ///< the rule is told of their idle steps when it next meets them
  kLagging,  ///< the same, and catchUp() has it meet them with a gradient and a rate of 0
};

/// What, beside an element's own numbers, decides its step.
enum class Neighbours {
  kAnyOrder,  ///< at most the tensor as a whole, so its elements may lie in any order
  kMatrix,    ///< the rows and columns of the value's matrix
  kShape,     ///< those of the last two sizes of the parameter's shape
};

namespace detail {

struct Declaration;

/// By its place in BuiltIns.
const Declaration& builtInDeclaration(size_t index);

/// Defined in Rule.h. `Compiler` keeps the instances of .cu files, which have kernels, apart.
template <class Settings, class Compiler>
const Declaration& declarationOf();

template <class Settings>
concept BuiltInSettings = (BuiltIns::indexOf<Settings>() < BuiltIns::kCount);

template <class Settings>
concept UserSettings = !BuiltInSettings<Settings> && requires {
  Definition<Settings>::kName;
};

}  // namespace detail

/// An algorithm with its settings, ours or a user's. Any settings struct converts to one.
class Algorithm {
 public:
  static constexpr size_t kMostSettingsBytes = 384;

  Algorithm() : Algorithm(Sgd{}) {}
  template <detail::BuiltInSettings Settings>
  Algorithm(const Settings& settings)
      : Algorithm(detail::builtInDeclaration(detail::BuiltIns::indexOf<Settings>()), &settings) {}
  /// It runs on a GPU if this conversion is made in a .cu file.
  template <detail::UserSettings Settings, class Compiler = GRADSTEP_THIS_COMPILER>
  Algorithm(const Settings& settings)
      : Algorithm(detail::declarationOf<Settings, Compiler>(), &settings) {}
  /// By one of algorithmNames(), with the other settings at their defaults.
  Algorithm(std::string_view name, double learningRate);

  std::string_view name() const;
  double learningRate() const;
  void setLearningRate(double learningRate);
  /// Under these settings.
  SparseRows sparseRows() const;
  Neighbours neighbours() const;
  /// Whether it works on whole matrices, as Muon does, and so takes ParameterOptions::matrices.
  bool takesMatrices() const;
  /// False if a tensor's step depends on the other tensors, as under Prodigy.
  bool stepsTensorsAlone() const;
  /// The settings, which must be of that type.
  template <class Settings>
  Settings as() const {
    checkIs(typeid(Settings));
    return *static_cast<const Settings*>(data());
  }

  // Settings by name, such as "beta1", for a program that learns the algorithm as it runs. A flag
  // is 0 or 1.

  std::vector<std::string_view> settingNames() const;
  double get(std::string_view setting) const;
  void set(std::string_view setting, double value);

  // For the library's use.
  Algorithm(const detail::Declaration& declaration, const void* settings);
  const detail::Declaration& declaration() const { return *declaration_; }
  const void* data() const { return settings_; }
  void* data() { return settings_; }

 private:
  void checkIs(const std::type_info& type) const;

  const detail::Declaration* declaration_;
  alignas(double) std::byte settings_[kMostSettingsBytes]{};
};

/// "sgd", "sparse_momentum" and so on.
std::vector<std::string_view> algorithmNames();
/// The algorithm with that name, at its default settings.
Algorithm algorithmNamed(std::string_view name);

}  // namespace gradstep
