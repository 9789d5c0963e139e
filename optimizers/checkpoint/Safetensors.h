#pragma once

#include <deque>
#include <map>
#include <optional>

#include "gradstep/matrix/PNorm.h"
#include "gradstep/utils/detail/File.h"
#include "gradstep/utils/detail/FunctionRef.h"

// The safetensors format: the header's length in 8 bytes, a JSON header, then the tensors' bytes.
namespace gradstep::detail {

/// The one key of the header that is not a tensor.
inline constexpr std::string_view kMetadataKey = "__metadata__";

using Metadata = std::map<std::string, std::string>;

struct StoredTensor {
  std::string key;
  std::string dtype;
  Shape shape;
  Range bytes;  ///< counted from the end of the header
  /// What its bytes must add up to, if that is known.
  std::optional<uint32_t> checksum{};

  /// Nothing for a dtype that no matrix has.
  std::optional<ElementType> type() const;
  /// Its member of the header.
  std::string text() const;
};

/// "F32" and so on.
std::string_view dtypeOf(ElementType type);

/// Hands `put` the header's text, piece by piece, and returns its length.
size_t encodeHeader(std::string_view context, const Metadata& metadata, size_t tensors,
                    FunctionRef<StoredTensor(size_t)> tensorAt,
                    FunctionRef<void(std::string_view)> put);

/// A file whose header has been checked: its tensors fill the rest of it exactly.
class SafetensorsFile {
 public:
  SafetensorsFile(std::string_view function, const std::filesystem::path& path);

  /// The function and the path, to start a message with.
  const std::string& context() const { return context_; }
  const Metadata& metadata() const { return metadata_; }
  /// In order of key.
  const std::deque<StoredTensor>& tensors() const { return tensors_; }
  /// Whether each tensor's fields are in the order that text() gives them.
  bool hasSortedFields() const { return sortedFields_; }

  const StoredTensor* find(std::string_view key) const;
  /// Throws if it is missing.
  const StoredTensor& tensor(std::string_view key) const;
  void expectChecksum(std::string_view key, uint32_t checksum);
  /// Fills `bytes` from `offset` bytes into the tensor.
  void read(const StoredTensor& tensor, size_t offset, std::span<std::byte> bytes) const;

 private:
  Range findHeader() const;
  void checkCoverage();

  std::string context_;
  InputFile file_;
  size_t dataStart_ = 0;
  Metadata metadata_;
  /// A deque grows without holding its elements twice.
  std::deque<StoredTensor> tensors_;
  bool sortedFields_ = true;
};

/// "function: "path"".
std::string contextOf(std::string_view function, const std::filesystem::path& path);

}  // namespace gradstep::detail
