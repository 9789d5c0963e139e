#pragma once

#include <span>
#include <typeinfo>

#include "gradstep/optimizers/Definition.h"
#include "gradstep/optimizers/Options.h"
#include "gradstep/optimizers/step/Pass.h"

// A Definition with its types erased: all that the rest of the library knows of an algorithm.
namespace gradstep::detail {

namespace cpu {
struct Stages;
}
namespace cuda {
struct Stages;
}

/// The places of a rule's operands.
inline constexpr size_t kValue = 0;
inline constexpr size_t kGrad = 1;
inline constexpr size_t kFirstState = 2;
inline constexpr size_t kMostOperands = kFirstState + kMostStates;

// The state that the library itself may add to a parameter.
/// It keeps the remainders of 16-bit values, and reads as the weights with all their digits.
inline constexpr State kMaster{.name = "master", .wide = true, .torchName = "remainder"};
inline constexpr State kLastStep{"lastStep", Per::kRow};
/// An element that is NaN has not begun, so a new tensor or row needs no copy of its values.
inline constexpr State kAverage{.name = "average", .start = kNan<double>, .wide = true};
/// The values that eval() has replaced.
inline constexpr State kTraining{.name = "training", .wide = true};
/// The adaptive clip's usual norm, and how many gradients it has seen.
inline constexpr State kClipNorm{.name = "clip.norm",
                                 .per = Per::kTensor,
                                 .nonNegative = true,
                                 .wide = true,
                                 .torchName = "clip_norm"};
inline constexpr State kClipSteps{.name = "clip.steps",
                                  .per = Per::kTensor,
                                  .nonNegative = true,
                                  .wide = true,
                                  .torchName = "clip_steps"};

constexpr bool isOfClip(const State& state) {
  return state.name == kClipNorm.name || state.name == kClipSteps.name;
}

/// A Setting, read and written as a double.
struct Field {
  enum class Kind { kNumber, kWhole, kFlag };

  std::string_view name;
  Domain domain;
  Role role;
  Kind kind;
  /// The largest magnitude that both its type and a double hold.
  double largest;
  double (*get)(const void* settings);
  void (*set)(void* settings, double value);
};

struct WholeMatrixStage {
  size_t (*scratchFor)(size_t height, size_t width);
  /// `parts` are the matrices of a WholeMatrix, in order.
  void (*transform)(const void* settings, std::span<const View> parts, size_t count);
  bool stacks;
};

struct Declaration {
  std::string_view name;
  const std::type_info* type;
  size_t settingsBytes;
  const void* defaults;
  std::span<const Field> fields;
  std::span<const State> states;
  /// Those that it always takes, and all that it takes while the setting `sumsOnlyWith` is on.
  PassList passes;
  PassList passesWithSums;
  std::string_view sumsOnlyWith;
  /// How many the rule takes for each element: the value, the gradient, state and any workspace.
  size_t operands;
  /// And how many after those: one for the row, and then one for the column.
  size_t lineOperands;
  NormSet norms;
  SparseRows sparse;
  /// Null for most.
  const WholeMatrixStage* wholeMatrix;
  std::string_view evalState;
  /// Null unless there is such a state.
  double (*evalWeight)(const void* settings);
  /// Returns why the algorithm cannot run with these settings, or nothing.
  std::string_view (*conflictIn)(const void* settings);
  const cpu::Stages* onCpu;
  /// Null if it was compiled without CUDA.
  const cuda::Stages* onGpu;

  /// Null if there is none.
  const Field* find(Role role) const;
  const Field* find(std::string_view fieldName) const;
};

constexpr bool isPerLine(const State& state) {
  return state.per == Per::kRow || state.per == Per::kColumn;
}

constexpr bool isOneNumber(const State& state) {
  return state.per == Per::kTensor || state.per == Per::kModel;
}

/// The setting that has this role, or 0 if none has.
double settingOf(const Algorithm& algorithm, Role role);
inline double decayOf(const Algorithm& algorithm) { return settingOf(algorithm, Role::kDecay); }
/// The value that the state starts at under the algorithm's settings.
double startOf(const Algorithm& algorithm, const State& state);
Algorithm withLearningRate(std::string_view function, Algorithm algorithm, double learningRate);
/// Whether the algorithm's settings call for this state.
bool needs(const Algorithm& algorithm, const State& state);
/// Those that its settings call for.
PassList passesOf(const Algorithm& algorithm);
/// The setting, if one is on, under which it cannot step a sparse table.
std::string_view denseOnlySetting(const Algorithm& algorithm);
/// For the bindings, whose tensors have any rank. One of rank 3 may be a stack of matrices or a
/// filter, and a vector is seldom meant, so the user must say.
void checkSaysMatrices(std::string_view function, const Algorithm& algorithm,
                       const ParameterOptions& options);
void checkStepsTensorsAlone(std::string_view function, const Algorithm& algorithm);
/// Refuses a value that the field cannot take.
void checkField(std::string_view function, const Field& field, double value);
/// Refuses a setting that is outside its domain, too large for arithmetic in `type`, or in conflict
/// with another.
void checkSettings(std::string_view function, const Algorithm& algorithm, ElementType type);

}  // namespace gradstep::detail
