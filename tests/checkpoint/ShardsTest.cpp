// Where weights are read from: files, indexes and folders, and things that are none of these.

#include "checkpoint/ForeignFile.h"

namespace gradstep::test {
namespace {

namespace fs = std::filesystem;

class ShardedWeights : public testing::Test {
 protected:
  ShardedWeights() {
    fs::create_directory(folder);
    writeFile(folder / "one.safetensors", foreignFile({floats("a", "[2]", {1, 2})}));
    writeFile(folder / "two.safetensors",
              foreignFile({floats("b", "[1]", {3}), floats("extra", "[]", {4})}));
    writeIndex("two.safetensors");
    weights.add("a", a);
    weights.add("b", b);
  }

  void writeIndex(const std::string& second) const {
    writeFile(index,
              R"({"metadata": {"total_size": 16}, "weight_map": {"a": "one.safetensors", "b": ")" +
                  second + "\"}}\n");
  }

  testing::AssertionResult isRefused(const fs::path& path,
                                     std::initializer_list<std::string> words) {
    const testing::AssertionResult refused = refuses([&] { weights.load(path); }, words);
    return refused ? equals(a, {0, 0}) : refused;
  }

  TemporaryDirectory directory;
  fs::path folder = directory / "model";
  fs::path index = folder / "model.safetensors.index.json";
  CpuMatrix a{1, 2};
  CpuMatrix b{1, 1};
  Weights weights;
};

TEST_F(ShardedWeights, LoadFromTheIndexOrTheFolder) {
  for (const fs::path& path : {index, folder, folder / ""}) {
    a.zero();
    b.zero();
    EXPECT_EQ(weights.load(path).unused, Names{"extra"});
    EXPECT_TRUE(equals(a, {1, 2}));
    EXPECT_TRUE(equals(b, {3}));
  }
  const std::vector<TensorInfo> list = listWeights(folder);
  ASSERT_EQ(list.size(), 3U);
  EXPECT_EQ(list[0].name + list[0].dtype + list[1].name + list[2].name, "aF32bextra");
  EXPECT_EQ(list[0].shape, Shape{2});
  EXPECT_EQ(list[2].shape, Shape{});
}

TEST_F(ShardedWeights, LoadFromAFolderOfLinksAsHuggingFacesCacheIs) {
  writeFile(index, "\xEF\xBB\xBF\r\n" + contentsOf(index));
  for (const fs::path& file : {index, folder / "one.safetensors"}) {
    const fs::path blob = directory / std::to_string(fs::file_size(file));
    fs::rename(file, blob);
    fs::create_symlink(blob, file);
  }
  weights.load(folder);
  EXPECT_TRUE(equals(a, {1, 2}));
}

TEST_F(ShardedWeights, AreTakenFromTheShardThatTheIndexNames) {
  writeFile(folder / "one.safetensors",
            foreignFile({floats("a", "[2]", {1, 2}), floats("b", "[1]", {-1})}));
  weights.load(index);
  EXPECT_TRUE(equals(b, {3}));
}

TEST_F(ShardedWeights, MustBeFilesOfTheIndexsOwnFolder) {
  fs::copy(folder / "two.safetensors", directory / "outside");
  for (const std::string& name :
       Names{"../outside", directory / "outside", "..", "", "two.safetensors\\u0000"}) {
    writeIndex(name);
    EXPECT_TRUE(isRefused(index, {"own folder"})) << name;
  }
}

TEST_F(ShardedWeights, WriteNothingUnlessEveryShardPasses) {
  const std::string good = contentsOf(folder / "two.safetensors");
  writeFile(folder / "two.safetensors", good.substr(0, good.size() - 1));
  EXPECT_TRUE(isRefused(folder, {"two.safetensors", "truncated"}));
  writeFile(folder / "two.safetensors", foreignFile({floats("b", "[2]", {3, 4})}));
  EXPECT_TRUE(isRefused(folder, {"two.safetensors", "[2]"}));
  writeIndex("one.safetensors");
  EXPECT_TRUE(isRefused(folder, {"one.safetensors", "\"b\" is missing"}));
  writeIndex("absent");
  EXPECT_TRUE(isRefused(folder, {"absent", "No such file"}));
}

TEST_F(ShardedWeights, NeedAWellFormedIndex) {
  for (const char* text : {R"({"model_type": "gpt2"})", R"({"weight_map": ["a"]})", "{}"}) {
    writeFile(index, text);
    EXPECT_TRUE(isRefused(index, {"no object \"weight_map\""})) << text;
  }
  for (const char* text : {R"({"weight_map": {"a": 1}})", R"({"weight_map": {"a": "one.saf)"}) {
    writeFile(index, text);
    EXPECT_TRUE(isRefused(index, {"the index is malformed"})) << text;
  }
  writeFile(index, std::string(1000, '{'));
  fs::resize_file(index, 100'000'001);
  EXPECT_TRUE(isRefused(index, {"limit is 100000000"}));
}

TEST_F(ShardedWeights, NeedAnIndexInUtf8AndSaySo) {
  const std::string text = contentsOf(index);
  for (const size_t unit : {2U, 4U}) {
    for (const bool bigEndian : {false, true}) {
      for (const bool marked : {false, true}) {
        std::string wide;
        const auto put = [&](uint32_t point) {
          const std::string bytes = bytesOf<uint32_t>({point}).substr(0, unit);
          wide += bigEndian ? std::string(bytes.rbegin(), bytes.rend()) : bytes;
        };
        if (marked) put(0xfeff);
        for (const char c : text) put(static_cast<uint32_t>(c));
        writeFile(index, wide);
        EXPECT_TRUE(isRefused(folder, {"UTF-16 or UTF-32", "save it as UTF-8"}))
            << unit << bigEndian << marked;
      }
    }
  }
}

TEST_F(ShardedWeights, InAFolderAreNeverGuessedAt) {
  fs::remove(index);
  EXPECT_TRUE(isRefused(folder, {"one.safetensors, two.safetensors"}));
  fs::remove(folder / "one.safetensors");
  EXPECT_EQ(listWeights(folder).size(), 2U);
  writeFile(folder / "model.safetensors", foreignFile({}));
  EXPECT_EQ(listWeights(folder).size(), 0U);
  EXPECT_TRUE(isRefused(directory.path(), {"no .safetensors file"}));
  writeFile(directory / "pytorch_model.bin", "PK\3\4 and so on");
  EXPECT_TRUE(isRefused(directory.path(), {"pytorch_model.bin", "PyTorch pickle"}));
}

TEST_F(ShardedWeights, OfAnotherKindAreNamed) {
  using namespace std::string_literals;
  const std::map<std::string, std::string> kinds{
      {"PK\3\4\0\0\x08\x08\0\0"s, "PyTorch pickle"},
      {"\x80\x02\x8a\x0al\xfc\x9c\x46\xf9", "PyTorch pickle"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n", "Git LFS pointer"},
      {"<!DOCTYPE html>\n<title>404</title>", "it is text"},
      {"gone\n", "it is text"},
      {"\x1f\x8b\x08\0\0\0\0\0\0\3"s, "gzip"},
      {"GGUF\3\0\0\0\x23\1\0\0"s, "binary data of another kind"},
      {R"({"error": "not found"})", "it is JSON text"}};
  for (const auto& [contents, kind] : kinds) {
    writeFile(folder / "two.safetensors", contents);
    EXPECT_TRUE(isRefused(folder, {"two.safetensors", kind}));
  }
}

TEST_F(ShardedWeights, AreNotMistakenForAnotherKindByTheirHeadersLength) {
  for (const size_t length : {size_t{'{'}, size_t{0x0280}, size_t{0x4b50}}) {
    writeFile(directory / "file.json", withLength("{}" + std::string(length - 2, ' '), length));
    EXPECT_EQ(listWeights(directory / "file.json").size(), 0U);
  }
}

}  // namespace
}  // namespace gradstep::test
