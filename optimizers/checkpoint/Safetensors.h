#pragma once

#include <map>
#include <optional>

#include "gradstep/matrix/PNorm.h"
#include "gradstep/utils/detail/File.h"

// The safetensors format: the header's length in 8 bytes, a JSON header, then the tensors' bytes.
namespace gradstep::detail {

inline constexpr size_t kMostHeaderBytes = 100'000'000;
/// The one key of the header that is not a tensor.
inline constexpr std::string_view kMetadataKey = "__metadata__";

using Metadata = std::map<std::string, std::string>;

struct StoredTensor {
  std::string dtype;
  Shape shape;
  Range bytes;  ///< counted from the end of the header
};

struct Header {
  Metadata metadata;
  std::map<std::string, StoredTensor> tensors;
};

/// "F32" and so on.
std::string_view dtypeOf(ElementType type);
std::optional<ElementType> typeOfDtype(std::string_view dtype);

/// The bytes that come before the tensors.
std::string encodeHeader(std::string_view context, const Header& header);

/// A file whose header has been checked: its tensors fill the rest of it exactly.
class SafetensorsFile {
 public:
  SafetensorsFile(std::string_view function, const std::filesystem::path& path);

  /// The function and the path, to start a message with.
  const std::string& context() const { return context_; }
  const Header& header() const { return header_; }
  const StoredTensor& tensor(const std::string& key) const;
  /// Fills `bytes` from `offset` bytes into the tensor.
  void read(const StoredTensor& tensor, size_t offset, std::span<std::byte> bytes) const;

 private:
  std::string readHeaderText() const;
  void checkCoverage() const;

  std::string context_;
  InputFile file_;
  size_t dataStart_ = 0;
  Header header_;
};

/// "function: "path"".
std::string contextOf(std::string_view function, const std::filesystem::path& path);

}  // namespace gradstep::detail
