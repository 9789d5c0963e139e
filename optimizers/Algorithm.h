#pragma once

/// @file
/// An algorithm and its settings as a run-time value.

#include <cstddef>
#include <cstring>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "gradstep/matrix/BaseMatrix.h"
#include "gradstep/optimizers/Settings.h"

namespace gradstep {

/// Specialise this template for a settings struct to make it an algorithm. Include
/// `<gradstep/Rule.h>`, and derive the specialisation from DefinitionBase.
template <class Settings>
struct Definition;

/// How an algorithm treats the idle rows of a sparse table: those that have no gradient in a step.
enum class SparseRows {
  /// The algorithm does not support sparse tables.
  kRefused,
  /// Idle rows and their state stay unchanged.
  kLazy,
  /// Idle rows stay unchanged until their next gradient. The rule then gets the number of steps
  /// that they missed in StepContext::idleSteps.
  kTracked,
  /// Like kTracked, but the weights of idle rows fall behind. Optimizer::catchUp() brings them up
  /// to date by running the rule with a gradient and a learning rate of 0.
  kLagging,
};

/// Which other elements of its tensor an element's update depends on. That decides which memory
/// layouts the algorithm can work on.
enum class Neighbours {
  /// None, or only sums over whole tensors, so the elements may be in any order.
  kAnyOrder,
  /// Those in the rows or columns of the value's height x width matrix, as in Muon.
  kMatrix,
  /// Those along the last two axes of ParameterOptions::shape, as in Adafactor.
  kShape,
};

namespace detail {

struct Declaration;

/// Returns the declaration of the built-in algorithm at `index` in BuiltIns.
const Declaration& builtInDeclaration(size_t index);

/// Defined in Rule.h. `Compiler` keeps the instantiations from .cu files, which have GPU kernels,
/// distinct from those of plain C++ files.
template <class Settings, class Compiler>
const Declaration& declarationOf();

template <class Settings>
concept BuiltInSettings = (BuiltIns::indexOf<Settings>() < BuiltIns::kCount);

template <class Settings>
concept UserSettings = !BuiltInSettings<Settings> && requires {
  Definition<Settings>::kName;
};

}  // namespace detail

/// An algorithm together with its settings. Any settings struct, built-in or yours, converts to it
/// implicitly.
class Algorithm {
 public:
  /// The largest size that a settings struct may have.
  static constexpr size_t kMostSettingsBytes = 384;

  /// Makes Sgd with its default settings.
  Algorithm() : Algorithm(Sgd{}) {}
  /// Copies the settings of a built-in algorithm, such as `AdamW{.learningRate = 3e-4}`.
  template <detail::BuiltInSettings Settings>
  Algorithm(const Settings& settings)
      : Algorithm(detail::builtInDeclaration(detail::BuiltIns::indexOf<Settings>()), &settings) {}
  /// Copies the settings of your own algorithm. It can run on a GPU only if this conversion is
  /// compiled in a .cu file.
  template <detail::UserSettings Settings, class Compiler = GRADSTEP_THIS_COMPILER>
  Algorithm(const Settings& settings)
      : Algorithm(detail::declarationOf<Settings, Compiler>(), &settings) {}
  /// Makes the built-in algorithm of that name, with its other settings at their defaults. Throws
  /// unless `name` is one of algorithmNames().
  Algorithm(std::string_view name, double learningRate);

  /// The algorithm's name, such as "adamw".
  std::string_view name() const;
  /// The learning rate in the settings.
  double learningRate() const;
  /// Sets the learning rate in this object. Throws if it is out of range.
  void setLearningRate(double learningRate);
  /// How the algorithm treats sparse tables with its current settings.
  SparseRows sparseRows() const;
  /// Which other elements an element's update depends on.
  Neighbours neighbours() const;
  /// Whether the algorithm works on whole matrices, as Muon does, and so accepts
  /// ParameterOptions::matrices.
  bool takesMatrices() const;
  /// Whether each tensor's update is independent of the other tensors. It is false for Prodigy.
  bool stepsTensorsAlone() const;
  /// Returns a copy of the settings struct. Throws if it is not of type `Settings`.
  template <class Settings>
  Settings as() const {
    checkIs(typeid(Settings));
    return *static_cast<const Settings*>(data());
  }

  /// @name Settings by name
  /// These are for programs that choose the algorithm at run time. A boolean setting is 0 or 1.
  /// @{

  /// Returns the names of all settings, such as "beta1".
  std::vector<std::string_view> settingNames() const;
  /// Returns one setting. Throws if the algorithm has none of that name.
  double get(std::string_view setting) const;
  /// Changes one setting. Throws if the name is unknown or the value is out of range.
  void set(std::string_view setting, double value);

  /// @}

  /// @cond
  // For the library's use.
  Algorithm(const detail::Declaration& declaration, const void* settings);
  const detail::Declaration& declaration() const { return *declaration_; }
  const void* data() const { return settings_; }
  void* data() { return settings_; }
  /// @endcond

 private:
  void checkIs(const std::type_info& type) const;

  const detail::Declaration* declaration_;
  alignas(double) std::byte settings_[kMostSettingsBytes]{};
};

/// Returns the names of the built-in algorithms: "sgd", "sparse_momentum" and so on.
std::vector<std::string_view> algorithmNames();
/// Returns the built-in algorithm of that name, with default settings. Throws if there is none.
Algorithm algorithmNamed(std::string_view name);

}  // namespace gradstep
