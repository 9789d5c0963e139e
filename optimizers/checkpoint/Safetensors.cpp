#include "gradstep/optimizers/checkpoint/Safetensors.h"

#include <algorithm>
#include <bit>

#include "gradstep/optimizers/checkpoint/FileKind.h"
#include "gradstep/utils/detail/Json.h"

namespace gradstep::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr size_t kLengthBytes = sizeof(uint64_t);
/// In ElementType's order.
constexpr std::array<std::string_view, 8> kDtypes{"F32", "F64", "BF16", "F16",
                                                  "I32", "I64", "I16",  "U8"};

StoredTensor decodeTensor(std::string_view context, const std::string& key, const Json& json) {
  const std::string what = "tensor " + inQuotes(key);
  StoredTensor tensor{key, {}, {}, {}};
  readingJson(context, what, [&] {
    const Json& shape = json.at("shape");
    const Json& offsets = json.at("data_offsets");
    if (!shape.is_array() || offsets.size() != 2)
      fail(context, {what, " needs a list for its shape, and two data_offsets"});
    const std::string number = "a size or an offset of " + what;
    tensor.dtype = json.at("dtype").get<std::string>();
    tensor.shape.reserve(shape.size());
    for (const Json& dim : shape) tensor.shape.push_back(countOf(context, number, dim));
    tensor.bytes = {countOf(context, number, offsets.at(0)),
                    countOf(context, number, offsets.at(1))};
  });
  if (tensor.bytes.begin > tensor.bytes.end) fail(context, {what, " ends before it begins"});

  // A tensor of a type that we do not know can still be passed over.
  if (const std::optional<ElementType> type = tensor.type()) {
    const size_t bytes = tensor.bytes.size();
    if (bytes % sizeOf(*type) != 0 || !holds(tensor.shape, bytes / sizeOf(*type))) {
      fail(context, {what, " has ", bytes, " bytes, which do not fit its shape and dtype"});
    }
  }
  return tensor;
}

Metadata decodeMetadata(std::string_view context, Json& json) {
  Metadata metadata;
  if (json.is_null()) return metadata;
  readingJson(context, "the metadata", [&] {
    for (auto& [key, value] : json.get_ref<Json::object_t&>())
      metadata[key] = std::move(value.get_ref<std::string&>());
  });
  return metadata;
}

}  // namespace

std::string_view dtypeOf(ElementType type) { return kDtypes[static_cast<size_t>(type)]; }

std::optional<ElementType> StoredTensor::type() const {
  const auto* const found = std::find(kDtypes.begin(), kDtypes.end(), dtype);
  if (found == kDtypes.end()) return std::nullopt;
  return static_cast<ElementType>(found - kDtypes.begin());
}

std::string StoredTensor::text() const {
  std::string sizes = textOf(shape);
  std::erase(sizes, ' ');
  return concat({jsonString(key), R"(:{"data_offsets":[)", bytes.begin, ",", bytes.end,
                 R"(],"dtype":)", jsonString(dtype), R"(,"shape":)", sizes, "}"});
}

size_t encodeHeader(std::string_view context, const Metadata& metadata, size_t tensors,
                    FunctionRef<StoredTensor(size_t)> tensorAt,
                    FunctionRef<void(std::string_view)> put) {
  size_t length = 0;
  const auto add = [&](std::string_view text) {
    length += text.size();
    if (length > kMostHeaderBytes)
      fail(context, {"the header would pass the format's limit of ", kMostHeaderBytes, " bytes"});
    put(text);
  };
  add(concat({"{", jsonString(kMetadataKey), ":{"}));
  for (const auto& [key, value] : metadata) {
    add(concat({key == metadata.begin()->first ? "" : ",", jsonString(key), ":"}));
    add(jsonString(value));
  }
  add("}");
  for (size_t i = 0; i < tensors; ++i) add(concat({",", tensorAt(i).text()}));
  add("}");
  add(std::string(ceilDiv(length, 8) * 8 - length, ' '));  // so that a reader can map the tensors
  return length;
}

std::string contextOf(std::string_view function, const std::filesystem::path& path) {
  return concat({function, ": ", inQuotes(path.native())});
}

SafetensorsFile::SafetensorsFile(std::string_view function, const std::filesystem::path& path)
    : context_(contextOf(function, path)), file_(context_, path) {
  const Range header = findHeader();
  dataStart_ = header.end;
  forEachMember(context_, "the header", file_, header, [&](const JsonMember& member) {
    if (member.key == kMetadataKey) {
      metadata_ = decodeMetadata(context_, member.value);
    } else {
      tensors_.push_back(decodeTensor(context_, member.key, member.value));
      sortedFields_ = sortedFields_ && member.sorted;
    }
  });
  checkCoverage();
  std::sort(tensors_.begin(), tensors_.end(),
            [](const StoredTensor& a, const StoredTensor& b) { return a.key < b.key; });
  for (size_t i = 1; i < tensors_.size(); ++i) {
    if (tensors_[i - 1].key == tensors_[i].key)
      fail(context_, {"the header has tensor ", inQuotes(tensors_[i].key), " twice"});
  }
}

Range SafetensorsFile::findHeader() const {
  if (const FileKind kind = kindOf(file_); kind != FileKind::kUnknown)
    fail(context_, {"not a safetensors file: it is ", describe(kind)});
  uint64_t length = 0;
  if (file_.size() < kLengthBytes) fail(context_, {"truncated: it has ", file_.size(), " bytes"});
  file_.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMostHeaderBytes) {
    fail(context_, {"not a safetensors file, or its header is too large: the limit is ",
                    kMostHeaderBytes, " bytes"});
  }
  if (length > file_.size() - kLengthBytes) {
    fail(context_, {"truncated: it has ", file_.size(), " bytes, but a header of ", length});
  }
  return {kLengthBytes, kLengthBytes + length};
}

void SafetensorsFile::checkCoverage() {
  std::sort(tensors_.begin(), tensors_.end(), [](const StoredTensor& a, const StoredTensor& b) {
    return std::pair(a.bytes.begin, a.bytes.end) < std::pair(b.bytes.begin, b.bytes.end);
  });
  const size_t dataBytes = file_.size() - dataStart_;
  size_t covered = 0;
  for (const StoredTensor& tensor : tensors_) {
    if (tensor.bytes.begin != covered) {
      fail(context_, {"tensor ", inQuotes(tensor.key), " starts at offset ", tensor.bytes.begin,
                      ", not at ", covered});
    }
    covered = tensor.bytes.end;
    if (covered > dataBytes) {
      fail(context_, {"truncated: tensor ", inQuotes(tensor.key), " ends at offset ", covered,
                      ", but the data ends at ", dataBytes});
    }
  }
  if (covered != dataBytes) fail(context_, {dataBytes - covered, " bytes follow the last tensor"});
}

const StoredTensor* SafetensorsFile::find(std::string_view key) const {
  const auto found = std::partition_point(
      tensors_.begin(), tensors_.end(), [key](const StoredTensor& each) { return each.key < key; });
  return found != tensors_.end() && found->key == key ? &*found : nullptr;
}

const StoredTensor& SafetensorsFile::tensor(std::string_view key) const {
  const StoredTensor* const found = find(key);
  if (found == nullptr) fail(context_, {"tensor ", inQuotes(key), " is missing"});
  return *found;
}

void SafetensorsFile::expectChecksum(std::string_view key, uint32_t checksum) {
  const_cast<StoredTensor&>(tensor(key)).checksum = checksum;
}

void SafetensorsFile::read(const StoredTensor& tensor, size_t offset,
                           std::span<std::byte> bytes) const {
  file_.read(dataStart_ + tensor.bytes.begin + offset, bytes);
}

}  // namespace gradstep::detail
