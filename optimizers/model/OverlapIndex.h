#pragma once

#include <optional>
#include <vector>

#include "gradstep/matrix/detail/View.h"
#include "gradstep/utils/detail/FunctionRef.h"

namespace gradstep::detail {

/// Finds the owners of the views that another may overlap, without trying them all. The caller has
/// the last word on each, so a view that its owner has given up does no harm.
///
/// It is a few sorted runs in one array. Each run is read as a binary tree whose nodes know the
/// hull of all views below them. Only reserve() allocates.
class OverlapIndex {
 public:
  using Confirm = FunctionRef<bool(size_t owner)>;

  size_t size() const { return nodes_.size(); }
  void reserve(size_t count);
  void insert(const View& view, size_t owner);
  /// Starts afresh from the views that `list` hands to its argument.
  void rebuild(FunctionRef<void(FunctionRef<void(const View&, size_t owner)>)> list);

  std::optional<size_t> find(const View& view, Confirm confirm) const;
  /// Straight after rebuild(): visits an owner of each pair of views that may overlap.
  void forEachSuspect(FunctionRef<void(size_t owner)> visit) const;

 private:
  struct Hull {
    Range addresses;
    /// Column blocks of one matrix have much the same addresses, but not modulo their rows' pitch.
    size_t pitch;  ///< 0 if there is no one pitch
    Range columns;

    static Hull of(const View& view);
    void include(const Hull& other);
    bool mayMeet(const Hull& query) const;
  };

  struct Node {
    Hull hull;
    size_t owner;
  };

  bool missesFirstRun(Range addresses) const;
  void sort(Range run);
  const Hull& summarise(Range run);
  std::optional<size_t> search(Range run, const Hull& query, Confirm confirm) const;

  std::vector<Node> nodes_;
  std::vector<Hull> subtrees_;
  /// For each node of the first run: its first address, and the last that any up to it reaches.
  /// The later runs have the lengths of the bits of how many nodes remain.
  std::vector<Range> reach_;
};

}  // namespace gradstep::detail
