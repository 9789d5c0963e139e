// What saving does to the file system, and does under hard conditions.

#include <grp.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "checkpoint/ForeignFile.h"
#include "checkpoint/SampleModel.h"
#include "support/Allocations.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

namespace fs = std::filesystem;

/// Saves in a child whose files may not pass 1000 bytes, and returns how the child ended.
int saveWithoutRoom(const Optimizer& optimizer, const fs::path& path, void (*onLimit)(int)) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit limit{1000, 1000};
    std::signal(SIGXFSZ, onLimit);
    setrlimit(RLIMIT_FSIZE, &limit);
    _exit(refuses([&] { optimizer.save(path); }, {"Optimizer::save", "cannot write"}) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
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
}

TEST(Saving, KeepsLinksAndPermissionsAndRefusesBadPaths) {
  const TemporaryDirectory directory;
  const SampleModel model;
  writeFile(directory / "real", "old");
  fs::permissions(directory / "real", fs::perms(0640));
  fs::create_symlink("real", directory / "link");
  model.optimizer.save(directory / "link");
  fs::create_symlink("unborn", directory / "dangling");
  model.optimizer.save(directory / "dangling");
  EXPECT_TRUE(fs::is_symlink(directory / "link") && fs::exists(directory / "unborn"));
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
  const pid_t child = fork();
  if (child == 0) {
    if (geteuid() == 0 &&
        (setgroups(1, &kTeam) != 0 || setgid(kColleague) != 0 || setuid(kColleague) != 0))
      _exit(2);
    _exit(call() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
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
