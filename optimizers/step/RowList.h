#pragma once

#include "gradstep/optimizers/step/Backend.h"

namespace gradstep::detail {

/// Indices of a table's rows, on its device. The memory is reused from step to step.
class RowList {
 public:
  RowList(Device device, size_t height)
      : height_(height), listed_(device), sorted_(device), scratch_(device) {}

  size_t size() const { return count_; }
  void clear() { count_ = 0; }

  /// Keeps the first `kept` indices and appends these, from the table's device or from the host.
  /// Those on the host are checked here. A failure leaves the list as it was.
  void put(std::string_view function, size_t kept, const View& indices);

  /// Pairs them with the rows of `grad`. It allocates nothing, and unless it `keeps` the list uses
  /// it up.
  SparseGrad sort(size_t tensor, const View& grad, bool keeps = false);

 private:
  Device device() const { return scratch_.device(); }

  size_t height_;
  size_t count_ = 0;
  RowPairs listed_;
  RowPairs sorted_;
  RowPairs onHost_{Device::cpu()};
  Buffer<std::byte> scratch_;
};

}  // namespace gradstep::detail
