#include "gradstep/optimizers/checkpoint/Safetensors.h"

#include <algorithm>
#include <bit>

#include "gradstep/utils/detail/Json.h"

namespace gradstep::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr size_t kLengthBytes = sizeof(uint64_t);
/// In ElementType's order.
constexpr std::array<std::string_view, 6> kDtypes{"F32", "F64", "BF16", "F16", "I32", "I64"};

StoredTensor decodeTensor(std::string_view context, const std::string& what, const Json& json) {
  const Json& shape = json.at("shape");
  const Json& offsets = json.at("data_offsets");
  if (!shape.is_array() || offsets.size() != 2) {
    fail(context, {what, " needs a list for its shape, and two data_offsets"});
  }
  StoredTensor tensor{json.at("dtype").get<std::string>(), {}, {}};
  for (const Json& dim : shape) tensor.shape.push_back(countOf(context, "a size of " + what, dim));
  tensor.bytes = {countOf(context, "an offset of " + what, offsets.at(0)),
                  countOf(context, "an offset of " + what, offsets.at(1))};
  if (tensor.bytes.begin > tensor.bytes.end) fail(context, {what, " ends before it begins"});

  // A tensor of a type that we do not know can still be passed over.
  if (const std::optional<ElementType> type = typeOfDtype(tensor.dtype)) {
    const size_t bytes = tensor.bytes.size();
    if (bytes % sizeOf(*type) != 0 || !holds(tensor.shape, bytes / sizeOf(*type))) {
      fail(context, {what, " has ", bytes, " bytes, which do not fit its shape and dtype"});
    }
  }
  return tensor;
}

Header decodeHeader(std::string_view context, std::string_view text) {
  const JsonDocument document(context, "the header", text);
  const Json& json = document.root();
  if (!json.is_object()) fail(context, {"the header is not a JSON object"});
  Header header;
  for (const auto& item : json.items()) {
    const Json& value = item.value();
    if (item.key() != kMetadataKey) {
      const std::string what = "tensor " + inQuotes(item.key());
      header.tensors[item.key()] =
          readingJson(context, what, [&] { return decodeTensor(context, what, value); });
    } else if (!value.is_null()) {
      header.metadata = readingJson(context, "the metadata", [&] { return value.get<Metadata>(); });
    }
  }
  return header;
}

}  // namespace

std::string_view dtypeOf(ElementType type) { return kDtypes[static_cast<size_t>(type)]; }

std::optional<ElementType> typeOfDtype(std::string_view dtype) {
  const auto* const found = std::find(kDtypes.begin(), kDtypes.end(), dtype);
  if (found == kDtypes.end()) return std::nullopt;
  return static_cast<ElementType>(found - kDtypes.begin());
}

std::string encodeHeader(std::string_view context, const Header& header) {
  JsonWriter metadata;
  for (const auto& [key, value] : header.metadata) metadata.add(key, value);
  JsonWriter json;
  json.addObject(kMetadataKey, metadata);
  for (const auto& [key, tensor] : header.tensors) {
    json.addObject(key, JsonWriter()
                            .add("dtype", tensor.dtype)
                            .addList("shape", tensor.shape)
                            .addList("data_offsets", {tensor.bytes.begin, tensor.bytes.end}));
  }
  std::string text = json.text();
  text.resize(ceilDiv(text.size(), 8) * 8, ' ');  // so that a reader can map the tensors
  const uint64_t length = text.size();
  if (length > kMostHeaderBytes) {
    fail(context, {"the header would have ", length, " bytes; the limit is ", kMostHeaderBytes});
  }
  return std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text;
}

std::string contextOf(std::string_view function, const std::filesystem::path& path) {
  return concat({function, ": ", inQuotes(path.native())});
}

SafetensorsFile::SafetensorsFile(std::string_view function, const std::filesystem::path& path)
    : context_(contextOf(function, path)), file_(context_, path) {
  const std::string text = readHeaderText();
  dataStart_ = kLengthBytes + text.size();
  header_ = decodeHeader(context_, text);
  checkCoverage();
}

std::string SafetensorsFile::readHeaderText() const {
  uint64_t length = 0;
  if (file_.size() < kLengthBytes) fail(context_, {"truncated: it has ", file_.size(), " bytes"});
  file_.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMostHeaderBytes) {
    fail(context_, {"not a safetensors file, or its header is too large: it claims ", length,
                    " bytes, and the limit is ", kMostHeaderBytes});
  }
  if (length > file_.size() - kLengthBytes) {
    fail(context_, {"truncated: it has ", file_.size(), " bytes, but a header of ", length});
  }
  std::string text(length, ' ');
  file_.read(kLengthBytes, std::as_writable_bytes(std::span(text)));
  // The JSON parser would take a zero byte for the end, and pass over what follows it.
  if (text.find('\0') != std::string::npos) fail(context_, {"the header has a zero byte"});
  return text;
}

void SafetensorsFile::checkCoverage() const {
  std::vector<std::tuple<size_t, size_t, std::string_view>> spans;
  for (const auto& [key, tensor] : header_.tensors) {
    spans.emplace_back(tensor.bytes.begin, tensor.bytes.end, key);
  }
  std::sort(spans.begin(), spans.end());
  const size_t dataBytes = file_.size() - dataStart_;
  size_t covered = 0;
  for (const auto& [begin, end, key] : spans) {
    if (begin != covered) {
      fail(context_, {"tensor ", inQuotes(key), " starts at offset ", begin, ", not at ", covered});
    }
    if (end > dataBytes) {
      fail(context_, {"truncated: tensor ", inQuotes(key), " ends at offset ", end,
                      ", but the data ends at ", dataBytes});
    }
    covered = end;
  }
  if (covered != dataBytes) fail(context_, {dataBytes - covered, " bytes follow the last tensor"});
}

const StoredTensor& SafetensorsFile::tensor(const std::string& key) const {
  const auto found = header_.tensors.find(key);
  if (found == header_.tensors.end()) fail(context_, {"tensor ", inQuotes(key), " is missing"});
  return found->second;
}

void SafetensorsFile::read(const StoredTensor& tensor, size_t offset,
                           std::span<std::byte> bytes) const {
  file_.read(dataStart_ + tensor.bytes.begin + offset, bytes);
}

}  // namespace gradstep::detail
