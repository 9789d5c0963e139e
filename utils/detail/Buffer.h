#pragma once

#include <algorithm>
#include <span>
#include <type_traits>
#include <vector>

#include "gradstep/utils/detail/Memory.h"

namespace gradstep::detail {

/// An array on any device, for the library's own tables. Copies share the elements.
template <class T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Buffer() = default;
  explicit Buffer(Device device) : device_(device) {}

  static Buffer of(std::string_view function, Device device, size_t count) {
    Buffer buffer(device);
    buffer.reserve(function, count);
    return buffer;
  }

  Device device() const { return device_; }
  size_t capacity() const { return capacity_; }
  T* data() const { return static_cast<T*>(block_.get()); }
  const std::shared_ptr<void>& block() const { return block_; }

  /// Makes room for `count` elements, keeping the present ones. New ones are zero.
  void reserve(std::string_view function, size_t count) {
    if (count <= capacity_) return;
    const size_t capacity = std::max(count, 2 * capacity_);
    std::shared_ptr<void> block = allocate(function, device_, capacity, sizeof(T));
    if (capacity_ > 0) memoryOf(device_).wait(device_);  // any stream may still use the old block
    copy(block.get(), data(), capacity_);
    if (device_.isGpu()) {
      // A captured graph may still use the old block. Doubling bounds what this keeps.
      block = {block.get(), [block, old = block_](void* /*data*/) {}};
    }
    block_ = std::move(block);
    capacity_ = capacity;
  }

  void write(size_t first, std::span<const T> values) {
    copy(data() + first, values.data(), values.size());
  }

  void read(size_t first, std::span<T> values) const {
    copy(values.data(), data() + first, values.size());
  }

  /// One element, once all work on the device has finished.
  T settled(size_t index) const {
    memoryOf(device_).wait(device_);
    T value;
    read(index, {&value, 1});
    return value;
  }

 private:
  void copy(void* to, const void* from, size_t count) const {
    if (count == 0 || to == from) return;
    memoryOf(device_).copyAndWait(device_, {to, from, count * sizeof(T)});
  }

  Device device_;
  std::shared_ptr<void> block_;
  size_t capacity_ = 0;
};

/// vector.reserve(count), but by doubling, so that growing one at a time is not quadratic.
template <class T>
void makeRoom(std::vector<T>& vector, size_t count) {
  if (count > vector.capacity()) vector.reserve(std::max(count, 2 * vector.capacity()));
}

}  // namespace gradstep::detail
