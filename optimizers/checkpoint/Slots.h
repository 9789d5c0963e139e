#pragma once

#include "gradstep/optimizers/model/Parameter.h"

// Which tensor of a checkpoint belongs where in a model. Saving and loading share this.
namespace gradstep::detail {

/// Tensors pass through a buffer of this size, so that no second copy of the model is ever held.
inline constexpr size_t kPieceBytes = size_t{1} << 20;

struct Slot {
  std::string key;
  Shape shape;
  size_t count;
  /// Holds the tensor's elements `held`, and no others.
  View view;
  Range held;
  /// Whether the other processes hold the other elements.
  bool shared = false;
};

/// A prefix for keys that no parameter's name starts with.
std::string freePrefix(const std::vector<Parameter>& parameters);
std::string scheduleKey(const std::string& prefix);
Slot valueSlot(const Parameter& parameter, const std::string& prefix);
Slot scheduleSlot(std::span<const double> table, const std::string& prefix);
/// The values and all their state.
std::vector<Slot> slotsOf(const std::vector<Parameter>& parameters, const std::string& prefix);

}  // namespace gradstep::detail
