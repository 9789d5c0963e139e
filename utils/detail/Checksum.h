#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace gradstep::detail {

/// The CRC-32 of the bytes, or of earlier ones with checksum `before` and then these.
uint32_t checksum(std::span<const std::byte> bytes, uint32_t before = 0);

inline uint32_t checksum(std::string_view text) { return checksum(std::as_bytes(std::span(text))); }

}  // namespace gradstep::detail
