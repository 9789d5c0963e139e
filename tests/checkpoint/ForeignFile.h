#pragma once

#include "support/Support.h"

// Safetensors files as Python writes and reads them, without the library's own code.
namespace gradstep::test {

struct ForeignTensor {
  std::string name;
  std::string dtype;
  std::string shape;
  std::string bytes;
};

template <class T>
std::string bytesOf(const std::vector<T>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(T)};
}

inline ForeignTensor floats(const std::string& name, const std::string& shape,
                            const std::vector<float>& numbers) {
  return {name, "F32", shape, bytesOf(numbers)};
}

inline std::string withLength(const std::string& header, uint64_t length) {
  return bytesOf(std::vector{length}) + header;
}

inline std::string foreignFile(const std::vector<ForeignTensor>& tensors,
                               const std::string& metadata = "{}") {
  std::string header = R"({"__metadata__":)" + metadata;
  std::string data;
  for (const ForeignTensor& tensor : tensors) {
    header += ",\"" + tensor.name + R"(":{"dtype":")" + tensor.dtype + R"(","shape":)" +
              tensor.shape + R"(,"data_offsets":[)" + std::to_string(data.size()) + ",";
    data += tensor.bytes;
    header += std::to_string(data.size()) + "]}";
  }
  return withLength(header + "}", header.size() + 1) + data;
}

/// All that follows the header.
inline std::string dataOf(const std::filesystem::path& path) {
  const std::string file = contentsOf(path);
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof(length));
  return file.substr(sizeof(length) + length);
}

using Names = std::vector<std::string>;

}  // namespace gradstep::test
