#include "gradstep/utils/detail/File.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "gradstep/utils/Error.h"

namespace gradstep::detail {
namespace {

namespace fs = std::filesystem;

void require(bool succeeded, const std::string& context, const char* action) {
  if (succeeded) return;
  fail(context, {"cannot ", action, ": ", std::generic_category().message(errno)});
}

/// Repeats pread or pwrite, which may each do part of the work.
template <class Call, class Byte>
void transfer(Call call, int file, size_t offset, std::span<Byte> bytes, const std::string& context,
              const char* action) {
  while (!bytes.empty()) {
    const ssize_t done = call(file, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (done < 0 && errno == EINTR) continue;
    require(done >= 0, context, action);
    if (done == 0) fail(context, {"the file ends early, at byte ", offset});
    bytes = bytes.subspan(static_cast<size_t>(done));
    offset += static_cast<size_t>(done);
  }
}

/// Follows symbolic links, so that a link stays one and the file behind it is replaced.
fs::path targetOf(const std::string& context, const fs::path& path) {
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  // weakly_canonical stops at a link whose file is still to be made.
  std::error_code absent;
  for (int hops = 0; !error && hops < 40 && fs::is_symlink(target, absent); ++hops) {
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  if (!error) target = fs::weakly_canonical(target, error);
  if (error) fail(context, {"cannot resolve the path: ", error.message()});
  if (!target.has_filename() ||
      (fs::exists(target, error) && !fs::is_regular_file(target, error))) {
    fail(context, {"it is not a regular file"});
  }
  return target;
}

fs::path temporaryBeside(const fs::path& target) {
  std::random_device random;
  return target.parent_path() / concat({".gradstep-", random(), "-", random(), ".tmp"});
}

}  // namespace

Descriptor::Descriptor(const std::string& context, const fs::path& path, int flags)
    : descriptor_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  require(descriptor_ >= 0, context, "open it");
}

Descriptor::~Descriptor() { close(descriptor_); }

// Without O_NONBLOCK, opening a named pipe would hang.
InputFile::InputFile(std::string context, const fs::path& path)
    : context_(std::move(context)), file_(context_, path, O_RDONLY | O_NONBLOCK) {
  struct stat status {};
  require(fstat(file_.get(), &status) == 0, context_, "read it");
  if (!S_ISREG(status.st_mode)) fail(context_, {"it is not a regular file"});
  size_ = static_cast<size_t>(status.st_size);
}

void InputFile::read(size_t offset, std::span<std::byte> bytes) const {
  transfer(pread, file_.get(), offset, bytes, context_, "read it");
}

ReplacementFile::ReplacementFile(std::string context, const fs::path& path)
    : context_(std::move(context)),
      target_(targetOf(context_, path)),
      temporary_(temporaryBeside(target_)),
      directory_(context_, target_.parent_path(), O_RDONLY | O_DIRECTORY),
      file_(context_, temporary_, O_WRONLY | O_CREAT | O_EXCL) {
  // Some file systems have no permissions to carry over, so this may fail.
  struct stat old {};
  if (stat(target_.c_str(), &old) == 0) fchmod(file_.get(), old.st_mode & 0777);
}

ReplacementFile::~ReplacementFile() { unlink(temporary_.c_str()); }

void ReplacementFile::write(size_t offset, std::span<const std::byte> bytes) {
  transfer(pwrite, file_.get(), offset, bytes, context_, "write it");
}

void ReplacementFile::commit() {
  require(fsync(file_.get()) == 0, context_, "write it");
  require(rename(temporary_.c_str(), target_.c_str()) == 0, context_, "replace it");
  require(fsync(directory_.get()) == 0, context_, "write its directory");
}

}  // namespace gradstep::detail
