#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "Emulator.h"

namespace emulator {
namespace {

constexpr size_t kCapacity = size_t{2} << 30;
constexpr size_t kAlignment = 256;  // as cudaMalloc promises
constexpr std::byte kPoison{0xff};
const auto kPage = static_cast<size_t>(sysconf(_SC_PAGESIZE));

size_t roundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

void* Heap::allocate(int device, size_t bytes) {
  if (bytes > kCapacity - used_) return nullptr;
  const size_t pageBytes = roundUp(bytes + 2 * kAlignment, kPage);
  void* const mapping =
      mmap(nullptr, pageBytes + 2 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  std::byte* const pages = static_cast<std::byte*>(mapping) + kPage;
  madvise(pages, pageBytes, MADV_HUGEPAGE);  // locking takes time for each page
  // As near to the dead page as alignment allows; a write to the gap is found by its poison.
  std::byte* const data = pages + pageBytes - roundUp(bytes, kAlignment);
  const auto& entry = *blocks_.emplace(data, Block{device, bytes, pages, pageBytes}).first;
  used_ += bytes;
  unlock(entry);
  std::fill_n(pages, pageBytes, kPoison);
  checkAndLock(entry);
  return data;
}

bool Heap::release(void* data) {
  const auto node = blocks_.extract(static_cast<const std::byte*>(data));
  if (!node) return false;
  used_ -= node.mapped().bytes;
  return munmap(node.mapped().pages - kPage, node.mapped().pageBytes + 2 * kPage) == 0;
}

Heap::Blocks::const_iterator Heap::entryOf(const void* address) const {
  const auto* const byte = static_cast<const std::byte*>(address);
  auto entry = blocks_.upper_bound(byte);
  if (entry == blocks_.begin()) return blocks_.end();
  --entry;
  return byte < entry->first + entry->second.bytes ? entry : blocks_.end();
}

const Heap::Block* Heap::find(const void* address) const {
  const auto entry = entryOf(address);
  return entry == blocks_.end() ? nullptr : &entry->second;
}

bool Heap::inBounds(const void* address, size_t bytes) const {
  const auto entry = entryOf(address);
  return entry == blocks_.end() ||
         static_cast<const std::byte*>(address) + bytes <= entry->first + entry->second.bytes;
}

void Heap::unlock(const Blocks::value_type& entry) {
  mprotect(entry.second.pages, entry.second.pageBytes, PROT_READ | PROT_WRITE);
}

void Heap::checkAndLock(const Blocks::value_type& entry) {
  const auto& [data, block] = entry;
  const auto intact = [](const std::byte* begin, const std::byte* end) {
    return std::all_of(begin, end, [](std::byte byte) { return byte == kPoison; });
  };
  if (!intact(data - kAlignment, data) ||
      !intact(data + block.bytes, block.pages + block.pageBytes)) {
    crash("the device wrote outside an allocation");
  }
  mprotect(block.pages, block.pageBytes, PROT_NONE);
}

void Heap::withDevice(int device, const Work& work) const {
  for (const auto& entry : blocks_) {
    if (entry.second.device == device) unlock(entry);
  }
  work();
  for (const auto& entry : blocks_) {
    if (entry.second.device == device) checkAndLock(entry);
  }
}

void Heap::withBlocksAt(const void* first, const void* second, const Work& work) const {
  const auto a = entryOf(first);
  const auto b = entryOf(second);
  if (a != blocks_.end()) unlock(*a);
  if (b != blocks_.end()) unlock(*b);
  work();
  if (a != blocks_.end()) checkAndLock(*a);
  if (b != blocks_.end() && b != a) checkAndLock(*b);
}

}  // namespace emulator
