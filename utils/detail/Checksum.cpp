#include "gradstep/utils/detail/Checksum.h"

#include <zlib.h>

namespace gradstep::detail {

uint32_t checksum(std::span<const std::byte> bytes, uint32_t before) {
  if (bytes.empty()) return before;  // zlib takes a null pointer as a request to start over
  const auto* const data = reinterpret_cast<const Bytef*>(bytes.data());
  return static_cast<uint32_t>(crc32_z(before, data, bytes.size()));
}

}  // namespace gradstep::detail
