#include "gradstep/utils/detail/Checksum.h"

// zlib's function, declared here so that a build needs only the library, which every system has.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" unsigned long crc32_z(unsigned long crc, const unsigned char* data, size_t size);

namespace gradstep::detail {

uint32_t checksum(std::span<const std::byte> bytes, uint32_t before) {
  if (bytes.empty()) return before;  // zlib takes a null pointer as a request to start over
  const auto* const data = reinterpret_cast<const unsigned char*>(bytes.data());
  return static_cast<uint32_t>(crc32_z(before, data, bytes.size()));
}

}  // namespace gradstep::detail
