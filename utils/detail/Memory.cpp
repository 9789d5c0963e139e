#include "gradstep/utils/detail/Memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "gradstep/utils/Error.h"

namespace gradstep::detail {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kPage = 4096;
constexpr size_t kHugePage = size_t{2} << 20;

/// Large blocks all start at one page offset, which makes the operands of an update fight over
/// the same cache sets. So each is shifted by a different number of lines.
size_t nextStagger() {
  static std::atomic<size_t> blocks = 0;
  return blocks++ * 9 * kCacheLine % kPage;
}

void askForHugePages(void* data, size_t bytes) {
  if (std::align(kHugePage, kHugePage, data, bytes) == nullptr) return;
  madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // only advice: it may fail
}

class CpuMemory final : public Memory {
 public:
  std::shared_ptr<void> allocate(Device /*device*/, size_t bytes) const override {
    const size_t stagger = bytes >= 32 * kPage ? nextStagger() : 0;
    size_t room = bytes + stagger + kCacheLine;
    const std::shared_ptr<void> block(std::calloc(room, 1), std::free);
    if (!block) return nullptr;
    askForHugePages(block.get(), room);
    void* data = block.get();
    std::align(kCacheLine, bytes + stagger, data, room);
    return {block, static_cast<std::byte*>(data) + stagger};
  }

  std::shared_ptr<void> allocateStaging(Device device, size_t bytes) const override {
    return allocate(device, bytes);
  }

  void* scratch(Device device) const override {
    // A thread_local would be destroyed before the caller's statics, whose destructors may call us.
    static const pthread_key_t owner = [] {
      pthread_key_t key{};
      if (pthread_key_create(&key, std::free) != 0)
        fail("scratch", {"out of thread-specific keys"});
      return key;
    }();
    if (void* const kept = pthread_getspecific(owner)) return kept;
    void* const block = std::calloc(kScratchBytes, 1);
    if (block == nullptr) throw OutOfMemory("scratch", {" on ", device.name()});
    pthread_setspecific(owner, block);
    return block;
  }

  bool reaches(Device /*device*/, const void* /*data*/) const override { return true; }

  void copyAndWait(Device /*device*/, const Transfer& transfer) const override {
    for (size_t row = 0; row < transfer.rows; ++row) {
      std::memcpy(static_cast<std::byte*>(transfer.to) + row * transfer.toPitch,
                  static_cast<const std::byte*>(transfer.from) + row * transfer.fromPitch,
                  transfer.rowBytes);
    }
  }

  void wait(Device /*device*/) const override {}
  bool capturing(Device /*device*/) const override { return false; }
};

}  // namespace

const Memory& memoryOf(Device device) {
  static const CpuMemory cpu;
  return device.isGpu() ? gpuMemory() : cpu;
}

void checkDevice(std::string_view function, Device device) {
  if (!device.isGpu()) return;
  const std::string reason = whyUnusable(device);
  if (!reason.empty()) fail(function, {"device ", device.name(), " cannot be used: ", reason});
}

std::shared_ptr<void> allocate(std::string_view function, Device device, size_t count,
                               size_t elementBytes) {
  checkDevice(function, device);
  if (count == 0) return nullptr;
  const bool addressable = count <= PTRDIFF_MAX / 2 / elementBytes;
  auto block = addressable ? memoryOf(device).allocate(device, count * elementBytes) : nullptr;
  if (!block) {
    throw OutOfMemory(function, {" on ", device.name(), ": cannot allocate ", count,
                                 " elements of ", elementBytes, " bytes"});
  }
  return block;
}

}  // namespace gradstep::detail
