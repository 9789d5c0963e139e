#pragma once

#include <span>

#include "gradstep/matrix/detail/View.h"
#include "gradstep/optimizers/sharding/Placement.h"
#include "gradstep/utils/detail/FunctionRef.h"

namespace gradstep::detail {

/// A matrix that every rank has, and how its elements are shared out.
struct SharedView {
  View whole;
  Placement placement;
  /// For average(): one row for this rank's part, of float or double.
  View mean{};
};

/// Moves numbers between processes. It knows views, and nothing of optimizers. All but the first
/// three functions are collective, and every rank passes views of the same shapes and types.
class Transport {
 public:
  static constexpr size_t kMostNumbers = 15;

  virtual ~Transport() = default;

  virtual size_t rank() const = 0;
  virtual size_t size() const = 0;
  virtual bool allowsThreads() const = 0;

  /// Runs `work`. If it throws on any rank, throws on all. Otherwise each of the at most
  /// kMostNumbers `numbers`, as `work` left it, becomes its largest over the ranks.
  virtual void together(FunctionRef<void()> work, std::span<uint64_t> numbers) = 0;
  /// Each rank has filled in its `part` of `bytes`; rank 0 receives all parts.
  virtual void collect(std::span<std::byte> bytes, Range part) = 0;

  /// Gets what the three below need for views on `device`, so that they allocate nothing.
  virtual void prepare(Device device) = 0;
  /// Replaces a row of doubles by its sum over the ranks.
  virtual void addUp(const View& row) = 0;
  /// Gives each rank the mean over the ranks of its part.
  virtual void average(std::span<const SharedView> views) = 0;
  /// Gives each rank the parts that the others hold.
  virtual void share(std::span<const SharedView> views) = 0;
};

}  // namespace gradstep::detail
