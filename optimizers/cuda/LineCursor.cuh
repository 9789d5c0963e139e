#pragma once

#include "gradstep/optimizers/step/Lines.h"
#include "gradstep/utils/cuda/Runtime.cuh"

namespace gradstep::detail::cuda {

/// Divides first + offset by a length, for small offsets. That takes only 32 bits, in which a GPU
/// divides several times faster.
class Divider {
 public:
  __device__ Divider(size_t first, size_t length)
      : quotient(first / length),
        length_(static_cast<uint32_t>(atMost(length, kLongest))),
        lead_(length_ - static_cast<uint32_t>(atMost(length - first % length, kLongest))) {}

  /// How much larger the quotient is at that offset.
  __device__ uint32_t carriesAt(uint32_t offset) const { return (lead_ + offset) / length_; }
  /// The first offset at which it is that much larger.
  __device__ uint32_t offsetOf(uint32_t carries) const { return carries * length_ - lead_; }

  const size_t quotient;

 private:
  /// A longer length is cut down from the front; no offset reaches the second multiple.
  static constexpr size_t kLongest = size_t{1} << 30;

  uint32_t length_;
  uint32_t lead_;
};

/// Hands a rule the kCount line operands of the elements from `first` on.
template <class T, size_t kCount>
class LineCursor {
 public:
  __device__ LineCursor(const TensorEntry& tensor, size_t first)
      : tensor_(tensor),
        columns_(static_cast<const T*>(tensor.lines[kColumnStates])),
        first_(first),
        rows_(first, tensor.shape.width),
        matrices_(rows_.quotient, tensor.shape.height) {}

  /// Calls use(rule, operands..., the row's number, the column's). The offsets must rise.
  template <class Use, class Rule, class... Operands>
  __device__ void call(const Use& use, const Rule& rule, uint32_t offset, Operands&... operands) {
    if (offset >= rowEnd_) enterRow(rule, offset);
    T ofRow = ofRow_;
    if constexpr (kCount == 1) {
      use(rule, operands..., ofRow);
    } else {
      T ofColumn = columns_[toColumn_ + offset];
      use(rule, operands..., ofRow, ofColumn);
    }
  }

 private:
  template <class Rule>
  __device__ void enterRow(const Rule& rule, uint32_t offset) {
    const uint32_t carries = rows_.carriesAt(offset);
    const size_t row = rows_.quotient + carries;
    const size_t matrix = kCount == 1 ? 0 : matrices_.quotient + matrices_.carriesAt(carries);
    const T* const states = static_cast<const T*>(tensor_.lines[kRowStates]);
    ofRow_ = states != nullptr ? rule.ofRow(states[row], meanOfRows<T>(tensor_, matrix)) : 1;
    toColumn_ =
        first_ - (row - matrix) * tensor_.shape.width;  // it may wrap, until an offset is added
    rowEnd_ = rows_.offsetOf(carries + 1);
  }

  const TensorEntry& tensor_;
  const T* columns_;
  size_t first_;
  Divider rows_;
  Divider matrices_;
  // Of the current row.
  uint32_t rowEnd_ = 0;
  T ofRow_ = 0;
  size_t toColumn_ = 0;
};

template <class T>
class LineCursor<T, 0> {
 public:
  __device__ LineCursor(const TensorEntry& /*tensor*/, size_t /*first*/) {}

  template <class Use, class Rule, class... Operands>
  __device__ void call(const Use& use, const Rule& rule, uint32_t /*offset*/,
                       Operands&... operands) const {
    use(rule, operands...);
  }
};

}  // namespace gradstep::detail::cuda
