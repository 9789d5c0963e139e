#pragma once

#include "gradstep/optimizers/checkpoint/Finiteness.h"
#include "gradstep/optimizers/model/EvalWeights.h"

// Which tensor of a file belongs where in memory. Saving and loading share this.
namespace gradstep::detail {

class Parameters;

/// What this process has of a tensor.
struct Part {
  Operand numbers;
  /// Those that it has, counted as they lie in memory. Of split values it has the remainders of
  /// these, and all the values.
  Range held;
  /// Whether the other processes hold the rest.
  bool shared = false;
  /// For saving weights that lie nowhere, but are computed for a parameter as they are written. The
  /// operand then gives only their type.
  const EvalWeights* computedBy = nullptr;
  const Parameter* computedFor = nullptr;

  static Part whole(const View& view) { return {{view}, {0, view.size()}}; }
  /// One that holds all the digits of its numbers, unless they are in 8 bits.
  ElementType type() const {
    return numbers.codec == Codec::kSplit ? ElementType::kFloat : numbers.view.type;
  }
};

/// One tensor of a file, and its place in memory.
struct Item {
  std::string key;
  Shape shape;
  size_t count;
  Part part;
  Transposition transposition{};
  /// For state that may be in any storage: whether it has signs.
  std::optional<bool> signedState{};

  // For saving alone.
  std::optional<ElementType> savedAs{};
  bool holdsScales = false;
  /// What it may hold in a run that has not diverged.
  Finiteness sound = Finiteness::kAllFinite;

  /// Has those numbers saved in place of its own, in the type that its own would have had.
  void replaceBy(const Part& numbers) {
    savedAs = savedAs.value_or(part.type());
    part = numbers;
  }
};

/// In a key, in the place of a state's name: floats with all the digits of the 16-bit weights that
/// a checkpoint has in place of provisional values.
inline constexpr std::string_view kValueDigits = "value.digits";

/// A prefix for keys that no parameter's or buffer's name starts with.
std::string freePrefix(const Parameters& parameters);
std::string valueKey(std::string_view name, std::string_view prefix);
std::string stateKey(std::string_view name, std::string_view state, std::string_view prefix);
std::string scalesKey(std::string_view name, std::string_view state, std::string_view prefix);
/// Of the factors of a group's own schedule, or with an empty name of the optimizer's.
std::string scheduleKey(std::string_view group, std::string_view prefix);

Item matrixItem(std::string key, const View& view, const FileLayout& layout);
/// Its values, with any remainders.
Part digitsOf(const Parameter& parameter);
Part partOf(const Parameter& parameter, const EvalWeights& weights);
/// Of the numbers that the state stands for.
Item stateItem(const Parameter& parameter, const KeptState& state, std::string_view prefix);
// The two tensors that 8-bit state is saved as. They lie as in memory, since blocks follow its
// rows.
Item codesItem(const Parameter& parameter, const KeptState& state, std::string_view prefix);
Item scalesItem(const Parameter& parameter, const KeptState& state, std::string_view prefix);
Item scheduleItem(std::string key, std::span<const double> table);

}  // namespace gradstep::detail
