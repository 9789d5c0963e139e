#include "gradstep/utils/detail/File.h"

#include <dirent.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <ctime>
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

/// A symbolic link is not followed, but replaced: the file behind it may be shared, as those of a
/// download cache are.
fs::path targetOf(const std::string& context, const fs::path& path) {
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  if (error) fail(context, {"cannot resolve the path: ", error.message()});
  if (!target.has_filename() ||
      (fs::exists(target, error) && !fs::is_regular_file(target, error))) {
    fail(context, {"it is not a regular file"});
  }
  return target;
}

constexpr std::string_view kTemporaryPrefix = ".gradstep-";
constexpr std::string_view kTemporarySuffix = ".tmp";

fs::path temporaryBeside(const fs::path& target) {
  std::random_device random;
  return target.parent_path() /
         concat({kTemporaryPrefix, random(), "-", random(), kTemporarySuffix});
}

/// The only path by which a file without a name can be given one.
std::string pathOfDescriptor(int file) { return concat({"/proc/self/fd/", file}); }

/// The file has no name, so the kernel frees it if the process is killed. Some file systems, such
/// as NFS, cannot do that, and there it is made as `temporary`.
int createFor(const fs::path& temporary) {
  if (access("/proc/self/fd", F_OK) == 0) {
    const int file = open(temporary.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (file >= 0) return file;
  }
  return open(temporary.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
}

/// Removes the temporary files of saves that were killed. One that is still being written has a
/// recent time, whichever machine writes it.
void removeAbandoned(const fs::path& directory) {
  constexpr time_t kHour = 3600;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(directory.c_str()), closedir);
  if (!listing) return;
  while (const dirent* entry = readdir(listing.get())) {
    const std::string_view name = entry->d_name;
    struct stat status {};
    if (name.starts_with(kTemporaryPrefix) && name.ends_with(kTemporarySuffix) &&
        fstatat(dirfd(listing.get()), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        status.st_mtime < std::time(nullptr) - kHour)
      unlinkat(dirfd(listing.get()), entry->d_name, 0);
  }
}

bool isMember(uid_t user, gid_t group) {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 16384> text{};
  getpwuid_r(user, &entry, text.data(), text.size(), &found);
  if (found == nullptr) return false;
  int count = NGROUPS_MAX;
  std::vector<gid_t> groups(NGROUPS_MAX);
  return getgrouplist(entry.pw_name, entry.pw_gid, groups.data(), &count) >= 0 &&
         std::count(groups.begin(), groups.begin() + count, group) > 0;
}

/// With an access control list, a file's group bits are only a mask, which alone could grant more.
void copyAccessList(const std::string& context, int file, const fs::path& from) {
  constexpr const char* kName = "system.posix_acl_access";
  std::vector<char> list(XATTR_SIZE_MAX);
  const ssize_t size = getxattr(from.c_str(), kName, list.data(), list.size());
  if (size < 0) return void(fremovexattr(file, kName));  // it may have its directory's default
  require(fsetxattr(file, kName, list.data(), static_cast<size_t>(size), 0) == 0, context,
          "keep its access control list");
}

/// Gives a new file the owner, group and permissions of the one that it is to replace.
void inheritAccess(const std::string& context, int file, const fs::path& target) {
  struct stat old {};
  if (stat(target.c_str(), &old) != 0) return;
  struct stat made {};
  require(fstat(file, &made) == 0, context, "write it");
  const bool sameGroup = made.st_gid == old.st_gid || fchown(file, made.st_uid, old.st_gid) == 0;
  copyAccessList(context, file, target);
  // The file behind a link stays as it is, so nobody loses access. But nobody may gain it either.
  if (std::error_code absent; fs::is_symlink(target, absent))
    return void(fchmod(file, (old.st_mode & (sameGroup ? 0777 : 0707)) | 0600));

  // A rename would go round the permissions. So would root, for whom access() always says yes.
  if ((old.st_mode & 0222) == 0 || eaccess(target.c_str(), W_OK) != 0)
    fail(context, {"it is read-only"});
  fchmod(file, old.st_mode & 0777);  // which fails where a file system has no permissions
  const bool sameOwner = made.st_uid == old.st_uid || fchown(file, old.st_uid, -1U) == 0;
  // Each is left with the rights of the next class that they are in.
  const auto rights = [&old](unsigned shift) { return old.st_mode >> shift & 06U; };
  const bool ownerLoses =
      !sameOwner &&
      (rights(6) & ~rights(sameGroup && isMember(old.st_uid, old.st_gid) ? 3 : 0)) != 0;
  if (ownerLoses || (!sameGroup && rights(3) != rights(0)))
    fail(context, {"replacing it would change its owner or group, and so who may use it"});

  // The rename would fail too, but only after all the work.
  struct stat directory {};
  if (!sameOwner && stat(target.parent_path().c_str(), &directory) == 0 &&
      (directory.st_mode & S_ISVTX) != 0 && directory.st_uid != made.st_uid) {
    fail(context, {"in this directory only its owner may replace it"});
  }
}

/// Some file systems refuse this, and by now the file is in place, so there is nothing to report.
void tryToSync(const fs::path& directory) {
  const int opened = open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (opened < 0) return;
  fsync(opened);
  close(opened);
}

}  // namespace

Descriptor::Descriptor(const std::string& context, int opened) : descriptor_(opened) {
  require(descriptor_ >= 0, context, "open it");
}

Descriptor::~Descriptor() { close(descriptor_); }

// Without O_NONBLOCK, opening a named pipe would hang.
InputFile::InputFile(std::string context, const fs::path& path)
    : context_(std::move(context)),
      file_(context_, open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
  struct stat status {};
  require(fstat(file_.get(), &status) == 0, context_, "read it");
  if (!S_ISREG(status.st_mode)) fail(context_, {"it is not a regular file"});
  size_ = static_cast<size_t>(status.st_size);
}

void InputFile::read(size_t offset, std::span<std::byte> bytes) const {
  transfer(pread, file_.get(), offset, bytes, context_, "read it");
}

// Delegating makes the destructor run even if the old file is refused.
ReplacementFile::ReplacementFile(const std::string& context, const fs::path& path)
    : ReplacementFile(context, targetOf(context, path), nullptr) {
  inheritAccess(context_, file_.get(), target_);
}

ReplacementFile::ReplacementFile(std::string context, fs::path target, std::nullptr_t)
    : context_(std::move(context)),
      target_(std::move(target)),
      temporary_(temporaryBeside(target_)),
      file_(context_, createFor(temporary_)) {}

ReplacementFile::~ReplacementFile() { unlink(temporary_.c_str()); }

void ReplacementFile::write(size_t offset, std::span<const std::byte> bytes) {
  transfer(pwrite, file_.get(), offset, bytes, context_, "write it");
}

void ReplacementFile::commit() {
  const fs::path directory = target_.parent_path();
  require(fsync(file_.get()) == 0, context_, "write it");
  // Only a rename can replace a file, so for a moment a nameless one needs the temporary name.
  if (access(temporary_.c_str(), F_OK) != 0) {
    const std::string nameless = pathOfDescriptor(file_.get());
    require(
        linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0,
        context_, "write it");
  }
  require(rename(temporary_.c_str(), target_.c_str()) == 0, context_, "replace it");
  removeAbandoned(directory);
  tryToSync(directory);
}

}  // namespace gradstep::detail
