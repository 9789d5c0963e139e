// Checkpoints that the first release wrote, and where that release went on from each.

#include <nlohmann/json.hpp>

#include "checkpoint/Format1Runs.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

/// A safetensors file, read without the library's reader.
struct RawFile {
  explicit RawFile(const std::string& bytes) {
    uint64_t length = 0;
    std::memcpy(&length, bytes.data(), sizeof(length));
    header = nlohmann::json::parse(bytes.substr(sizeof(length), length));
    header.erase("__metadata__");
    data = bytes.substr(sizeof(length) + length);
  }

  template <class T>
  Values numbersIn(const nlohmann::json& offsets) const {
    Values numbers;
    for (size_t at = offsets[0]; at < offsets[1]; at += sizeof(T)) {
      T number;
      std::memcpy(&number, &data[at], sizeof(T));
      numbers.push_back(static_cast<double>(number));
    }
    return numbers;
  }

  Values numbersOf(const std::string& key) const {
    const std::string dtype = header.at(key).at("dtype");
    const nlohmann::json& offsets = header.at(key).at("data_offsets");
    if (dtype == "F32") return numbersIn<float>(offsets);
    if (dtype == "F64") return numbersIn<double>(offsets);
    if (dtype == "I64") return numbersIn<int64_t>(offsets);
    return dtype == "BF16" ? numbersIn<bfloat16>(offsets) : numbersIn<float16>(offsets);
  }

  nlohmann::json header;
  std::string data;
};

/// A last-place difference in float may tip the rounding of a 16-bit number.
double roundingOf(const std::string& dtype) {
  return dtype == "BF16" ? 0x1p-7 : dtype == "F16" ? 0x1p-10 : 2e-6;
}

void expectTensorsOf(const std::string& file, const Optimizer& optimizer, bool exact) {
  const RawFile expected(contentsOf(dataPath("format-1") / file));
  const RawFile actual(snapshotOf(optimizer));
  ASSERT_EQ(actual.header.size(), expected.header.size()) << file;
  for (const auto& item : expected.header.items()) {
    EXPECT_EQ(actual.header.at(item.key()).at("shape"), item.value().at("shape"));
    EXPECT_TRUE(near(actual.numbersOf(item.key()), expected.numbersOf(item.key()),
                     exact ? 0 : roundingOf(item.value().at("dtype"))))
        << file << ": " << item.key();
  }
}

DEVICE_SUITE(Format1, FloatPlaces);

TYPED_TEST(Format1, EveryAlgorithmLoadsExactlyAndGoesOnAsItWouldHave) {
  for (const Format1Run& run : format1Runs()) {
    // Default settings and another seed: the right ones can only come from the file.
    const AlgorithmSettings defaults = algorithmNamed(run.name.substr(0, run.name.find('-')));
    Format1Model model(run, defaults, 0, TypeParam::device());
    model.addLate();
    model.addUnstepped();
    model.optimizer.load(dataPath("format-1") / (run.name + ".safetensors"));
    expectTensorsOf(run.name + ".safetensors", model.optimizer, true);
    EXPECT_EQ(model.optimizer.stepCount(), Format1Model::kSavedAt);

    for (int step = Format1Model::kSavedAt + 1; step <= Format1Model::kLastStep; ++step) {
      model.step(step);
    }
    model.optimizer.catchUp();
    expectTensorsOf(run.name + ".later.safetensors", model.optimizer, false);
  }
}

}  // namespace
}  // namespace gradstep::test
