#include "gradstep/optimizers/checkpoint/FileKind.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace gradstep::detail {

FileKind kindOf(const InputFile& file) {
  using namespace std::string_view_literals;
  std::array<char, 256> bytes{};
  std::string_view head(bytes.data(), std::min(file.size(), bytes.size()));
  file.read(0, std::as_writable_bytes(std::span(bytes.data(), head.size())));
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof(length));
  // Without a time stamp, gzip's first bytes also read as a header's length.
  if (head.starts_with("\x1f\x8b\x08") && bytes[sizeof(length)] != '{') return FileKind::kGzip;
  if (head.empty() || (head.size() >= sizeof(length) && length <= kMostHeaderBytes))
    return FileKind::kUnknown;

  // torch.save writes a zip archive of pickles, and once wrote a bare one.
  if (head.starts_with("PK\3\4") || (head[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5))
    return FileKind::kPickle;
  if (head.starts_with("version https://git-lfs")) return FileKind::kLfsPointer;
  // With a byte-order mark, or else with a zero in every other byte.
  const auto alternates = [&](size_t first) {
    return bytes[first] == 0 && bytes[first + 2] == 0 && bytes[first + 4] == 0 &&
           bytes[first + 6] == 0;
  };
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF") ||
      head.starts_with("\0\0\xFE\xFF"sv) ||
      (head.size() >= sizeof(length) && (alternates(0) || alternates(1))))
    return FileKind::kWideText;
  constexpr auto kSpaces = " \t\r\n"sv;
  const auto isControl = [&](char c) {
    return static_cast<unsigned char>(c) < ' ' && kSpaces.find(c) == std::string_view::npos;
  };
  if (std::any_of(head.begin(), head.end(), isControl)) {
    // Safetensors has its header's brace after the length.
    return head.size() <= sizeof(length) || head[sizeof(length)] == '{' ? FileKind::kUnknown
                                                                        : FileKind::kOther;
  }
  if (head.starts_with("\xEF\xBB\xBF")) head.remove_prefix(3);  // a byte-order mark
  const size_t first = head.find_first_not_of(kSpaces);
  return first < head.size() && head[first] == '{' ? FileKind::kJson : FileKind::kText;
}

std::string_view describe(FileKind kind) {
  switch (kind) {
    case FileKind::kPickle:
      return "a PyTorch pickle or another zip archive; convert it with safetensors.torch.save_file";
    case FileKind::kLfsPointer: return "a Git LFS pointer; fetch the weights with git lfs pull";
    case FileKind::kJson: return "JSON text";
    case FileKind::kText: return "text";
    case FileKind::kWideText: return "UTF-16 or UTF-32 text; if it is an index, save it as UTF-8";
    case FileKind::kGzip: return "compressed with gzip; unpack it";
    case FileKind::kOther:
    case FileKind::kUnknown: break;
  }
  return "binary data of another kind";
}

}  // namespace gradstep::detail
