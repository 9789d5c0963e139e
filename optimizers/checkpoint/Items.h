#pragma once

#include "gradstep/optimizers/checkpoint/Finiteness.h"
#include "gradstep/optimizers/registry/EvalWeights.h"

// Which tensor of a file belongs where in memory. Saving and loading share this.
namespace gradstep::detail {

struct Registry;

/// What this process has of a tensor.
struct Part {
  /// Holds the numbers `held`, counted as they lie in memory, and no others.
  View view;
  Range held;
  /// Whether the other processes hold the rest.
  bool shared = false;
  /// For saving weights that lie nowhere, but are computed for a parameter as they are written. The
  /// view then gives only their type.
  const EvalWeights* computedBy = nullptr;
  const Parameter* computedFor = nullptr;

  static Part whole(const View& view) { return {view, {0, view.size()}}; }
};

/// One tensor of a file, and its place in memory.
struct Item {
  std::string key;
  /// This and the count are of the numbers, even if they are kept in blocks.
  Shape shape;
  size_t count;
  Part part;
  Transposition transposition{};
  /// For state that may be in any storage: whether it has signs. Its int32 stands for blocks.
  std::optional<bool> signedState{};

  // For saving alone.
  std::optional<ElementType> savedAs{};
  /// Floats that have more digits of 16-bit numbers.
  std::optional<Part> finer{};
  /// What it may hold in a run that has not diverged.
  Finiteness sound = Finiteness::kAllFinite;

  /// Has those numbers saved in place of its own, in the type that its own would have had.
  void replaceBy(const Part& numbers) {
    savedAs = savedAs.value_or(part.view.type);
    part = numbers;
    finer.reset();
  }
};

/// In a key, in the place of a state's name: floats with all the digits of the 16-bit weights that
/// a checkpoint has in place of provisional values.
inline constexpr std::string_view kValueDigits = "value.digits";

inline Shape shapeOfBlocks(size_t elements) { return {blocksFor(elements), kBlockWidth}; }

/// A prefix for keys that no parameter's or buffer's name starts with.
std::string freePrefix(const Registry& registry);
std::string valueKey(std::string_view name, std::string_view prefix);
std::string stateKey(std::string_view name, std::string_view state, std::string_view prefix);
/// Of the factors of a group's own schedule, or with an empty name of the optimizer's.
std::string scheduleKey(std::string_view group, std::string_view prefix);

Item matrixItem(std::string key, const View& view, const Form& form);
Part partOf(const Parameter& parameter, const KeptState& state);
Part partOf(const Parameter& parameter, const EvalWeights& weights);
Item stateItem(const Parameter& parameter, const KeptState& state, std::string_view prefix);
Item scheduleItem(std::string key, std::span<const double> table);

}  // namespace gradstep::detail
