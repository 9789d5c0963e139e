#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "gradstep/utils/Device.h"

namespace gradstep::detail {

/// Rows of bytes to copy from one place to another.
struct Transfer {
  void* to;
  const void* from;
  size_t rowBytes;
  size_t rows = 1;
  size_t toPitch = 0;
  size_t fromPitch = 0;
};

/// The memory of one kind of device.
class Memory {
 public:
  static constexpr size_t kScratchBytes = size_t{2} << 20;

  virtual ~Memory() = default;

  /// Zero-filled bytes, aligned for any vector; null if there is no room.
  virtual std::shared_ptr<void> allocate(Device device, size_t bytes) const = 0;
  /// Host bytes that `device` copies to and from at full speed; null if there is no room.
  virtual std::shared_ptr<void> allocateStaging(Device device, size_t bytes) const = 0;
  /// kScratchBytes that belong to this thread and stream, and are kept from call to call.
  virtual void* scratch(Device device) const = 0;
  /// Whether `device` can address `data`, as far as one can tell.
  virtual bool reaches(Device device, const void* data) const = 0;
  /// The device that was current when `data` was allocated as managed memory.
  virtual Device homeOf(const void* /*data*/) const { return Device::cpu(); }
  /// Copies to, from or within `device`, in stream order, and waits for the copy.
  virtual void copyAndWait(Device device, const Transfer& transfer) const = 0;
  /// Waits for the work on all of the device's streams.
  virtual void wait(Device device) const = 0;
  /// Whether this thread's work is being recorded into a CUDA graph instead of being run.
  virtual bool capturing(Device device) const = 0;
};

// The CUDA back end defines these two, or the file that stands in for it.
const Memory& gpuMemory();
/// Why `gpu` cannot be used; empty if it can.
std::string whyUnusable(Device gpu);

const Memory& memoryOf(Device device);

/// Throws, with the reason, if `device` is a GPU that cannot be used.
void checkDevice(std::string_view function, Device device);

/// Zero-filled room for `count` elements, or an Error.
std::shared_ptr<void> allocate(std::string_view function, Device device, size_t count,
                               size_t elementBytes);

}  // namespace gradstep::detail
