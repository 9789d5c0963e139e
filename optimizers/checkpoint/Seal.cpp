#include "gradstep/optimizers/checkpoint/Seal.h"

#include <cstdio>

#include "gradstep/utils/detail/Checksum.h"
#include "gradstep/utils/detail/Json.h"

namespace gradstep::detail {
namespace {

std::string hexOf(uint32_t number) {
  std::array<char, 9> digits{};
  std::snprintf(digits.data(), digits.size(), "%08x", number);
  return digits.data();
}

const std::string* fieldOf(const Metadata& metadata, std::string_view field) {
  const auto found = metadata.find(metadataKey(field));
  return found != metadata.end() ? &found->second : nullptr;
}

}  // namespace

std::string metadataKey(std::string_view field) { return concat({"gradstep.", field}); }

void seal(Metadata& metadata, size_t tensors, FunctionRef<StoredTensor(size_t)> tensorAt) {
  std::string& checksums = metadata[metadataKey("crc32")] = std::string(1, '{');
  uint32_t layout = 0;
  for (size_t i = 0; i < tensors; ++i) {
    const StoredTensor tensor = tensorAt(i);
    checksums += concat({i == 0 ? "" : ",", jsonString(tensor.key), ":\"",
                         hexOf(tensor.checksum.value_or(0)), "\""});
    layout += checksum(tensor.text());
  }
  checksums += "}";
  metadata[metadataKey("layout")] = hexOf(layout);
  sealMetadata(metadata);
}

uint32_t checksumOf(const Metadata& metadata) {
  const std::string own = metadataKey("checksum");
  uint32_t sum = 0;
  for (const auto& [key, value] : metadata) {
    if (key == own) continue;
    for (const std::string* text : {&key, &value})
      sum = checksum(std::as_bytes(std::span(text->c_str(), text->size() + 1)), sum);
  }
  return sum;
}

void sealMetadata(Metadata& metadata) {
  metadata[metadataKey("checksum")] = hexOf(checksumOf(metadata));
}

bool isSealed(const Metadata& metadata) {
  const std::string* const stored = fieldOf(metadata, "checksum");
  return stored != nullptr && *stored == hexOf(checksumOf(metadata));
}

bool isAsWritten(const SafetensorsFile& file) {
  // Python's safetensors puts the dtype first, which gives it away even if no tensor has moved.
  if (!file.hasSortedFields() || !isSealed(file.metadata())) return false;
  const std::string* const stored = fieldOf(file.metadata(), "layout");
  if (stored == nullptr) return true;  // format 1
  uint32_t layout = 0;
  for (const StoredTensor& tensor : file.tensors()) layout += checksum(tensor.text());
  return *stored == hexOf(layout);
}

void expectChecksums(SafetensorsFile& file) {
  if (const std::string* const listed = fieldOf(file.metadata(), "crc32")) {
    forEachMember(file.context(), "the metadata", *listed, [&file](const JsonMember& member) {
      const auto sum = std::strtoul(member.value.get<std::string>().c_str(), nullptr, 16);
      file.expectChecksum(member.key, static_cast<uint32_t>(sum));
    });
  }
  for (const StoredTensor& tensor : file.tensors()) {
    if (!tensor.checksum)
      fail(file.context(), {"corrupt: tensor ", inQuotes(tensor.key), " has no checksum"});
  }
}

}  // namespace gradstep::detail
