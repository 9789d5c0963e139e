#pragma once

#include <map>
#include <optional>
#include <vector>

#include "gradstep/matrix/detail/View.h"

namespace gradstep::detail {

/// Finds which of many views a new one overlaps, without trying them all.
class OverlapIndex {
 public:
  /// The owner of a view that shares a byte with `view`.
  std::optional<size_t> find(const View& view) const;
  void insert(const View& view, size_t owner);

 private:
  struct Member {
    View view;
    size_t owner;
  };
  /// Views whose spans of addresses interlock, as column blocks of one matrix do.
  struct Cluster {
    size_t begin;
    std::vector<Member> members;
  };

  std::map<size_t, Cluster> byEnd_;
};

}  // namespace gradstep::detail
