// What saving does to the file system, and does under hard conditions.

#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <csignal>

#include "checkpoint/ForeignFile.h"
#include "checkpoint/SampleModel.h"
#include "support/Allocations.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

namespace fs = std::filesystem;

/// Returns how the child ended.
int inChild(const std::function<int()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(body());
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

/// Saves in a child whose files may not pass 1000 bytes.
int saveWithoutRoom(const Optimizer& optimizer, const fs::path& path, void (*onLimit)(int)) {
  return inChild([&] {
    const rlimit limit{1000, 1000};
    std::signal(SIGXFSZ, onLimit);
    setrlimit(RLIMIT_FSIZE, &limit);
    return refuses([&] { optimizer.save(path); }, {"Optimizer::save", "cannot write"}) ? 0 : 1;
  });
}

TEST(Saving, AFullDiskOrAKillLeavesThePreviousFileWhole) {
  const TemporaryDirectory directory;
  SampleModel model;
  model.optimizer.save(directory / "file");
  const std::string previous = contentsOf(directory / "file");
  model.train();
  EXPECT_EQ(saveWithoutRoom(model.optimizer, directory / "file", SIG_IGN), 0);
  EXPECT_EQ(std::distance(fs::directory_iterator(directory.path()), {}), 1);
  const int killed =
      saveWithoutRoom(model.optimizer, directory / "file", [](int) { raise(SIGKILL); });
  EXPECT_EQ(WTERMSIG(killed), SIGKILL);
  EXPECT_TRUE(contentsOf(directory / "file") == previous);
  EXPECT_EQ(std::distance(fs::directory_iterator(directory.path()), {}), 1);
}

/// From now on this process is refused files without a name, as it would be on NFS.
bool refuseNamelessFiles() {
  std::array<sock_filter, 6> code{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
       BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
       BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{code.size(), code.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

TEST(Saving, WhereFilesNeedANameWhatAKillLeavesIsRemovedByALaterSave) {
  const TemporaryDirectory directory;
  const SampleModel model;
  const int status = inChild([&] {
    if (!refuseNamelessFiles()) return 2;
    model.optimizer.save(directory / "file");
    saveWithoutRoom(model.optimizer, directory / "file", [](int) { raise(SIGKILL); });
    return 0;
  });
  if (WEXITSTATUS(status) == 2) GTEST_SKIP() << "this kernel has no seccomp";
  EXPECT_TRUE(contentsOf(directory / "file") == snapshotOf(model.optimizer));

  const auto filesAfterASave = [&] {
    model.optimizer.saveWeights(directory / "other");
    return std::distance(fs::directory_iterator(directory.path()), {});
  };
  EXPECT_EQ(filesAfterASave(), 3);  // so recent a file may still be in use
  for (const fs::path& each : fs::directory_iterator(directory.path()))
    fs::last_write_time(each, fs::last_write_time(each) - std::chrono::minutes(61));
  EXPECT_EQ(filesAfterASave(), 2);
  EXPECT_TRUE(fs::exists(directory / "file"));
}

TEST(Saving, ReplacesALinkAndLeavesTheSharedFileBehindIt) {
  const TemporaryDirectory directory;
  const SampleModel model;
  Weights weights;
  weights.add("w", model.weight);
  const fs::path link = directory / "link";
  writeFile(directory / "blob", "shared");
  fs::permissions(directory / "blob", fs::perms(0440));
  for (const auto& save : std::vector<std::function<void()>>{
           [&] { model.optimizer.save(link); }, [&] { model.optimizer.saveWeights(link); },
           [&] { weights.save(link); }}) {
    for (const char* target : {"absent", "blob"}) {
      fs::remove(link);
      fs::create_symlink(target, link);
      save();
      EXPECT_FALSE(fs::is_symlink(link) || fs::exists(directory / "absent") ||
                   listWeights(link).empty());
    }
    EXPECT_EQ(contentsOf(directory / "blob"), "shared");
    EXPECT_EQ(fs::status(link).permissions(), fs::perms(0640));  // as private as it was
  }
}

TEST(Saving, KeepsAnAccessControlList) {
  const TemporaryDirectory directory;
  const fs::path path = directory / "file";
  // Version 2, and then a tag, rights and an id each: the owner, user 1, no group, a mask, no
  // others.
  const std::string list =
      bytesOf<uint32_t>({2, 0x60001, ~0U, 0x60002, 1, 0x4, ~0U, 0x60010, ~0U, 0x20, ~0U});
  constexpr const char* kName = "system.posix_acl_access";
  writeFile(path, "old");
  if (setxattr(path.c_str(), kName, list.data(), list.size(), 0) != 0)
    GTEST_SKIP() << "no such lists here";
  SampleModel().optimizer.save(path);
  std::string kept(list.size(), 0);
  getxattr(path.c_str(), kName, kept.data(), kept.size());
  EXPECT_TRUE(kept == list);
}

TEST(Saving, KeepsPermissionsAndRefusesBadPaths) {
  const TemporaryDirectory directory;
  const SampleModel model;
  writeFile(directory / "real", "old");
  fs::permissions(directory / "real", fs::perms(0640));
  fs::create_directory_symlink(".", directory / "folder");
  model.optimizer.save(directory / "folder/real");
  EXPECT_EQ(fs::status(directory / "real").permissions(), fs::perms(0640));
  EXPECT_TRUE(contentsOf(directory / "real") == snapshotOf(model.optimizer));
  EXPECT_TRUE(
      refuses([&] { model.optimizer.save(directory / "no/such"); }, {"no/such", "No such file"}));
  EXPECT_TRUE(refuses([&] { model.optimizer.save(directory.path()); }, {"not a regular file"}));
  EXPECT_TRUE(refuses([&] { model.optimizer.save(""); }, {"Optimizer::save"}));
}

TEST(Saving, RefusesAReadOnlyFileAndLeavesNothingBehind) {
  const TemporaryDirectory directory;
  const SampleModel model;
  writeFile(directory / "file", "old");
  fs::permissions(directory / "file", fs::perms(0444));
  EXPECT_TRUE(refuses([&] { model.optimizer.save(directory / "file"); }, {"read-only"}));
  EXPECT_TRUE(refuses([&] { model.optimizer.saveWeights(directory / "file"); }, {"read-only"}));
  EXPECT_TRUE(refuses([&] { checkCanSave(directory / "file"); }, {"read-only"}));
  checkCanSave(directory / "other");
  EXPECT_EQ(contentsOf(directory / "file"), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(directory.path()), {}), 1);
}

/// On Linux user 1 is in group 1. The other two have no account.
constexpr unsigned kOwner = 1;
constexpr gid_t kTeam = 1;
constexpr unsigned kColleague = 50'002;
constexpr unsigned kOutsider = 50'003;

/// Whether `call` returns true in a child that, if we are root, is kColleague of kTeam.
bool asColleague(const std::function<bool()>& call) {
  return inChild([&] {
           if (geteuid() == 0 &&
               (setgroups(1, &kTeam) != 0 || setgid(kColleague) != 0 || setuid(kColleague) != 0))
             return 2;
           return call() ? 0 : 1;
         }) == 0;
}

TEST(Saving, KeepsTheOwnerAndTheGroupOrTheirAccess) {
  const TemporaryDirectory directory;
  const SampleModel model;
  const fs::path path = directory / "file";
  const auto makeOld = [&](uid_t user, gid_t group, unsigned mode) {
    fs::remove(path);
    writeFile(path, "old");
    fs::permissions(path, fs::perms(mode));
    return chown(path.c_str(), user, group) == 0;
  };
  const auto accessNow = [&] {
    struct stat status {};
    stat(path.c_str(), &status);
    return std::array{status.st_uid, status.st_gid, status.st_mode & 0777};
  };
  if (!makeOld(kOwner, kTeam, 0600)) GTEST_SKIP() << "only root can give a file away";
  model.optimizer.save(path);
  EXPECT_EQ(accessNow(), (std::array{kOwner, kTeam, 0600U}));

  fs::permissions(directory.path(), fs::perms::all);
  makeOld(kOwner, kTeam, 0660);
  EXPECT_TRUE(asColleague([&] { return model.optimizer.save(path), true; }));
  EXPECT_EQ(accessNow(), (std::array{kColleague, kTeam, 0660U}));

  const auto isRefused = [&](const std::string& words) {
    return asColleague(
               [&] { return bool(refuses([&] { model.optimizer.save(path); }, {words})); }) &&
           contentsOf(path) == "old";
  };
  EXPECT_TRUE(makeOld(kOwner, kTeam, 0640) && isRefused("read-only"));
  EXPECT_TRUE(makeOld(kOwner, kTeam, 0620) && isRefused("owner or group"));
  EXPECT_TRUE(makeOld(kOutsider, kTeam, 0660) && isRefused("owner or group"));
  EXPECT_TRUE(makeOld(kColleague, kOutsider, 0660) && isRefused("owner or group"));
  fs::permissions(directory.path(), fs::perms::sticky_bit, fs::perm_options::add);
  EXPECT_TRUE(makeOld(kOwner, kTeam, 0666) && isRefused("only its owner"));
}

TEST(Saving, SucceedsInADirectoryThatCannotBeSynced) {
  const TemporaryDirectory directory;
  const SampleModel model;
  fs::permissions(directory.path(), fs::perms(0333));  // which cannot be opened
  EXPECT_TRUE(asColleague([&] { return model.optimizer.save(directory / "file"), true; }));
  fs::permissions(directory.path(), fs::perms::owner_all);
  EXPECT_TRUE(contentsOf(directory / "file") == snapshotOf(model.optimizer));
}

TEST(Headers, AreReadAMemberAtATime) {
  const TemporaryDirectory directory;
  const auto list = [&](const std::string& header) {
    writeFile(directory / "file", withLength(header, header.size()));
    return listWeights(directory / "file");
  };
  std::string sizes = "[0";
  for (int i = 0; i < 300'000; ++i) sizes += ",1";
  EXPECT_TRUE(refuses([&] { list(R"({"w":{"shape":)" + sizes + "]}}"); }, {"262144 values"}));

  // The first bad member ends the parse, however much follows it.
  std::string members = R"({"w":{})";
  for (int i = 0; i < 100'000; ++i) members += R"(,"w":{})";
  writeFile(directory / "many", withLength(members + "}", members.size() + 1));
  const size_t before = Allocations::bytes;
  EXPECT_TRUE(refuses([&] { listWeights(directory / "many"); }, {"\"w\" is malformed"}));
  EXPECT_LT(Allocations::bytes - before, 50'000U);

  const std::string empty = R"("w":{"dtype":"F32","shape":[0],"data_offsets":[0,0]})";
  EXPECT_EQ(list("{" + empty + "}").size(), 1U);
  EXPECT_TRUE(refuses([&] { list("{" + empty + "," + empty + "}"); }, {"\"w\" twice"}));
  EXPECT_TRUE(refuses([&] { list("[]"); }, {"not a JSON object"}));
}

}  // namespace
}  // namespace gradstep::test
