#pragma once

#include <list>

#include "gradstep/optimizers/registry/Parameter.h"

// Which tensor of a checkpoint belongs where in a model. Saving and loading share this.
namespace gradstep::detail {

/// Tensors pass through a buffer of this size, so that no second copy of the model is ever held.
inline constexpr size_t kPieceBytes = size_t{1} << 20;

/// State per element as the numbers that it stands for.
struct Recoding {
  Shape shape;
  size_t count;
  Range held;
  bool isSigned;
};

/// One tensor of the file, and its place in memory.
struct Item {
  std::string key;
  Shape shape;
  size_t count;
  /// Holds the tensor's elements `held`, and no others.
  View view;
  Range held;
  /// Whether the other processes hold the other elements.
  bool shared = false;
  /// For state per element that may be kept in any storage, and so be read from any.
  std::optional<Recoding> recoding{};
};

inline Shape shapeOfBlocks(size_t elements) { return {blocksFor(elements), kBlockWidth}; }

/// A prefix for keys that no parameter's name starts with.
std::string freePrefix(const std::list<Parameter>& parameters);
std::string stateKey(const Parameter& parameter, const State& state, const std::string& prefix);
/// Of the factors of a group's own schedule, or with an empty name of the optimizer's.
std::string scheduleKey(std::string_view group, const std::string& prefix);

Item valueItem(const Parameter& parameter, const std::string& prefix);
Item stateItem(const Parameter& parameter, const KeptState& state, const std::string& prefix);
Item scheduleItem(std::string key, std::span<const double> table);

}  // namespace gradstep::detail
