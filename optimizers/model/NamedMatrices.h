#pragma once

#include <map>

#include "gradstep/optimizers/model/FileLayout.h"
#include "gradstep/optimizers/model/OverlapIndex.h"

namespace gradstep::detail {

/// Matrices that are saved and loaded, and no more: those of a Weights, or an optimizer's buffers.
/// No two overlap, since a load would then depend on their order.
class NamedMatrices {
 public:
  struct Entry {
    AnyMatrix matrix;
    TensorOptions options;
    size_t slot;

    FileLayout layout() const { return {matrix, options}; }
  };
  using Entries = std::map<std::string, Entry, std::less<>>;

  const Entries& entries() const { return entries_; }
  /// The name of one that shares an element with `view`, or null.
  const std::string* nameAt(const View& view) const;
  /// Until no stream of their devices is using them.
  void wait() const;

  void add(std::string_view function, std::string_view name, const AnyMatrix& matrix,
           const TensorOptions& options);
  /// Returns whether it was there.
  bool remove(std::string_view name);

 private:
  Entries entries_;
  /// Null once removed.
  std::vector<const Entries::value_type*> slots_;
  OverlapIndex index_;
};

}  // namespace gradstep::detail
