#pragma once

#include "gradstep/matrix/ElementType.h"
#include "gradstep/utils/Device.h"

namespace gradstep::detail {

/// To nearest. The 16-bit types are reached by way of float.
template <class Stored, class T>
GRADSTEP_HD GRADSTEP_INLINE Stored roundTo(T x) {
  return static_cast<std::conditional_t<std::is_class_v<Stored>, float, Stored>>(x);
}

/// Where a matrix's elements are, with their type erased and no ownership. Checks and kernels
/// work on views, so they are compiled once for all element types.
struct View {
  void* data = nullptr;
  size_t height = 0;
  size_t width = 0;
  size_t stride = 0;
  Device device{};
  ElementType type = ElementType::kFloat;
  bool readOnly = false;
  /// Fills the last word. Without it copies end in an overlapping store, which stalls the next
  /// load.
  uint8_t unused[6]{};

  GRADSTEP_HD size_t size() const { return height * width; }
  GRADSTEP_HD size_t bytes() const { return size() * sizeOf(type); }
  GRADSTEP_HD bool contiguous() const { return stride == width || height <= 1; }

  /// How many elements past `data` element `i`, counted in row order, lies.
  GRADSTEP_HD size_t offsetOf(size_t i) const {
    return contiguous() ? i : i / width * stride + i % width;
  }

  GRADSTEP_HD void* addressOf(size_t i) const {
    return static_cast<char*>(data) + offsetOf(i) * sizeOf(type);
  }

  /// Element `i`, converted to T.
  template <class T>
  GRADSTEP_HD T load(size_t i) const {
    const void* address = addressOf(i);
    return visitFloating(type, [address](auto stored) {
      return static_cast<T>(*static_cast<const decltype(stored)*>(address));
    });
  }

  /// Sets element `i`, rounding to nearest.
  template <class T>
  GRADSTEP_HD void store(size_t i, T value) const {
    void* address = addressOf(i);
    visitFloating(type, [address, value](auto stored) {
      *static_cast<decltype(stored)*>(address) = roundTo<decltype(stored)>(value);
    });
  }
};

/// Element `i` of a matrix of int32_t or int64_t.
GRADSTEP_HD inline int64_t indexAt(const View& indices, size_t i) {
  const void* address = indices.addressOf(i);
  return indices.type == ElementType::kInt32 ? *static_cast<const int32_t*>(address)
                                             : *static_cast<const int64_t*>(address);
}

GRADSTEP_HD inline void setIndex(const View& indices, size_t i, int64_t index) {
  void* const address = indices.addressOf(i);
  if (indices.type == ElementType::kInt64) *static_cast<int64_t*>(address) = index;
  if (indices.type == ElementType::kInt32) *static_cast<int32_t*>(address) = int32_t(index);
}

/// `count` consecutive elements as a one-row view.
GRADSTEP_HD inline View rowView(void* data, size_t count, ElementType type, Device device = {}) {
  return {data, 1, count, count, device, type};
}

}  // namespace gradstep::detail
