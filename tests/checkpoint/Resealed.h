#pragma once

#include "gradstep/optimizers/checkpoint/Seal.h"

namespace gradstep::test {

/// The bytes of a file, with its metadata edited and that metadata's own checksum put right.
inline std::string resealed(const std::filesystem::path& path, std::string_view bytes,
                            const detail::Metadata& edits = {}) {
  const detail::SafetensorsFile file("resealed", path);
  detail::Metadata metadata = file.metadata();
  for (const auto& [key, value] : edits) metadata[key] = value;
  detail::sealMetadata(metadata);
  std::string header;
  const uint64_t length = detail::encodeHeader(
      "resealed", metadata, file.tensors().size(), [&](size_t i) { return file.tensors()[i]; },
      [&](std::string_view text) { header += text; });
  uint64_t before = 0;
  std::memcpy(&before, bytes.data(), sizeof(before));
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length))
      .append(header)
      .append(bytes.substr(sizeof(before) + before));
}

}  // namespace gradstep::test
