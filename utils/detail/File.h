#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace gradstep::detail {

/// An open file. Failures are Errors that start with `context`.
class Descriptor {
 public:
  /// Takes what open() has just returned.
  Descriptor(const std::string& context, int opened);
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

/// A regular file to read. It stays the same file even if another is renamed over its path.
class InputFile {
 public:
  InputFile(std::string context, const std::filesystem::path& path);

  size_t size() const { return size_; }
  void read(size_t offset, std::span<std::byte> bytes) const;

 private:
  std::string context_;
  Descriptor file_;
  size_t size_ = 0;
};

/// A file that takes the place of `path` on commit(), and otherwise leaves no trace. It refuses to
/// replace a read-only file, or one whose users would lose their access. A symbolic link is itself
/// replaced.
class ReplacementFile {
 public:
  ReplacementFile(const std::string& context, const std::filesystem::path& path);
  ~ReplacementFile();
  ReplacementFile(const ReplacementFile&) = delete;
  ReplacementFile& operator=(const ReplacementFile&) = delete;

  void write(size_t offset, std::span<const std::byte> bytes);
  /// Returns once the contents are on the disk. If it throws, `path` is as it was.
  void commit();

 private:
  ReplacementFile(std::string context, std::filesystem::path target, std::nullptr_t);

  std::string context_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  Descriptor file_;
};

}  // namespace gradstep::detail
