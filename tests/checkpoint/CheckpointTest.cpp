#include <numeric>

#include "checkpoint/ForeignFile.h"
#include "checkpoint/Resealed.h"
#include "checkpoint/SampleModel.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

namespace fs = std::filesystem;

DEVICE_SUITE(Checkpoints, FloatPlaces);

/// The numbers are worked out by hand: m = m / 2 - rate * g, w += m, at rates 1/2, 1/4 and 1/8.
void expectTrainedSample(SampleModel& model) {
  EXPECT_TRUE(equals(model.weight, Values(6, -1)));
  EXPECT_TRUE(equals(model.bias, Values(3, -4)));
  EXPECT_TRUE(equals(model.table, {0, 0, 0, 0, -0.5, -0.5, 0, 0}));
  EXPECT_EQ(model.optimizer.stepCount(), 2);
  EXPECT_EQ(model.optimizer.lossScale(), 8);
  model.optimizer.step();
  model.optimizer.catchUp();
  EXPECT_TRUE(equals(model.weight, Values(6, -1.375)));
  EXPECT_TRUE(equals(model.bias, Values(3, -5.5)));
  EXPECT_TRUE(equals(model.table, {0, 0, 0, 0, -0.875, -0.875, 0, 0}));
  EXPECT_EQ(model.optimizer.lossScale(), 16);
}

TYPED_TEST(Checkpoints, EveryFormatVersionStillLoads) {
  for (const char* file : {"format-1.safetensors", "format-2.safetensors"}) {
    SampleModel model(TypeParam::device());
    model.optimizer.load(dataPath(file));
    expectTrainedSample(model);
  }
}

// Two steps at rate 1 with gradients of 2, under keepAverage(0.75), saved after eval().
TYPED_TEST(Checkpoints, AFileWithAveragesAndFactoredStateStillLoads) {
  const BaseMatrix plain(1, 2, TypeParam::device()), factored(2, 3, TypeParam::device());
  Optimizer optimizer(Sgd{});
  optimizer.addGroup("factored", Adafactor{});
  optimizer.addWithoutGrad("plain", plain);
  optimizer.addWithoutGrad("factored", factored, {.group = "factored"});
  optimizer.load(dataPath("format-2-averaged.safetensors"));
  EXPECT_TRUE(equals(plain, {-4, -4}));
  EXPECT_TRUE(near(optimizer.state("factored", "rowVar"), Values(2, 4), 1e-6));
  EXPECT_TRUE(near(optimizer.state("factored", "colVar"), Values(3, 4), 1e-6));
  optimizer.step();
  optimizer.eval();
  EXPECT_TRUE(equals(plain, {-2.875, -2.875}));
}

// One step of SparseMomentum{1, 0.5} from zeros, with gradients that count from 1 in memory.
TYPED_TEST(Checkpoints, AFileWithAnOrderABufferAndANoteStillLoads) {
  const BaseMatrix turned(3, 2, TypeParam::device());
  const CpuMatrixT<int64_t> count(1, 1);
  Optimizer optimizer(SparseMomentum{});
  optimizer.add("turned", turned, turned.clone(), {.order = Order::kTransposed});
  optimizer.addBuffer("count", count, {.scalar = true});
  optimizer.load(dataPath("format-2-whole-run.safetensors"));
  optimizer.step();
  EXPECT_TRUE(equals(turned, {-1.5, -3, -4.5, -6, -7.5, -9}));
  EXPECT_EQ(count.getData()[0], 7);
  EXPECT_EQ(optimizer.note("position"), "1234");
}

TYPED_TEST(Checkpoints, MoveBetweenDevices) {
  const TemporaryDirectory directory;
  for (const bool there : {true, false}) {
    SampleModel from(there ? Device::cpu() : TypeParam::device());
    SampleModel to(there ? TypeParam::device() : Device::cpu());
    from.train();
    from.optimizer.save(directory / "file");
    to.optimizer.load(directory / "file");
    expectTrainedSample(to);
  }
}

TYPED_TEST(Checkpoints, KeepAStepCountThatFloatCannotHold) {
  const TemporaryDirectory directory;
  SampleModel from(TypeParam::device()), to(TypeParam::device());
  from.optimizer.setStepCount(16'777'216);
  from.optimizer.save(directory / "file");
  to.optimizer.load(directory / "file");
  to.optimizer.step();
  EXPECT_EQ(to.optimizer.stepCount(), 16'777'217);
}

TYPED_TEST(Checkpoints, StreamTensorsLargerThanTheirBuffer) {
  const TemporaryDirectory directory;
  const Values values = randomValues(size_t{701} * 1000, 1);
  const BaseMatrix to = TypeParam::matrix(701, 1000, Values(values.size()), {3, 5});
  Optimizer saver(Sgd{}), loader(Sgd{});
  saver.add("w", TypeParam::matrix(701, 1000, values, {1, 2}), TypeParam::zeros(701, 1000));
  loader.add("w", to, TypeParam::zeros(701, 1000));
  saver.save(directory / "file");
  loader.load(directory / "file");
  EXPECT_TRUE(equals(to, values));
  EXPECT_TRUE(fenceStands(to, {3, 5}));
}

TYPED_TEST(Checkpoints, NewWeightsOweNothingToEarlierIdleSteps) {
  const TemporaryDirectory directory;
  SampleModel model(TypeParam::device());
  model.optimizer.save(directory / "zeros");
  model.train();
  model.optimizer.loadWeights(directory / "zeros");
  model.optimizer.catchUp();
  EXPECT_TRUE(equals(model.table, Values(8)));
}

TEST(CheckpointNames, AnyUtf8NameSurvivesInAnyOrder) {
  using namespace std::string_literals;
  std::vector<std::string> names{"",
                                 "w",
                                 "m/w",
                                 "gradstep/m/w",
                                 "gradstep1/v/w",
                                 "__metadata__",
                                 "层.权重 🙂",
                                 "a\"b\\c\n",
                                 "nul\0byte"s,
                                 "0"};
  const TemporaryDirectory directory;
  Optimizer saver(Adam{}), loader(Adam{});
  std::vector<BaseMatrix> loaded(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    saver.add(names[i], On<float, false>::row({double(i)}), CpuMatrix(1, 1));
    const size_t other = names.size() - 1 - i;
    loader.add(names[other], loaded[other] = CpuMatrix(1, 1), CpuMatrix(1, 1));
  }
  saver.save(directory / "名前.safetensors");
  loader.load(directory / "名前.safetensors");
  for (size_t i = 0; i < names.size(); ++i) EXPECT_TRUE(equals(loaded[i], {double(i)})) << names[i];
}

TEST(CheckpointMismatches, AreNamedAndChangeNothing) {
  const TemporaryDirectory directory;
  const auto optimizerWith = [](const char* algorithm, const std::vector<std::string>& names,
                                size_t width, ElementType type = ElementType::kFloat,
                                Rounding rounding = Rounding::kMasterCopy) {
    Optimizer optimizer(algorithm, 0.1, {rounding});
    const Place place{type, false};
    for (const std::string& name : names) {
      optimizer.add(name, place.matrix(6 / width, width, Values(6, 3)),
                    place.matrix(6 / width, width, Values(6, 1)));
    }
    optimizer.step();
    return optimizer;
  };
  optimizerWith("adam", {"a", "b"}, 3).save(directory / "file");
  const auto expectRefusal = [&](Optimizer optimizer, std::initializer_list<std::string> words) {
    optimizer.step();
    const std::string before = snapshotOf(optimizer);
    EXPECT_TRUE(refuses([&] { optimizer.load(directory / "file"); }, words));
    EXPECT_TRUE(snapshotOf(optimizer) == before);
  };
  expectRefusal(optimizerWith("adamw", {"a", "b"}, 3), {"Optimizer::load", "is adam,", "adamw"});
  expectRefusal(optimizerWith("adam", {"a", "b", "c"}, 3), {"\"c\" is missing"});
  expectRefusal(optimizerWith("adam", {"a"}, 3), {"\"b\"", "not been added"});
  expectRefusal(optimizerWith("adam", {"a", "b"}, 2), {"\"a\"", "[2, 3]", "[3, 2]"});
  expectRefusal(optimizerWith("adam", {"a", "b"}, 3, ElementType::kDouble), {"F32", "F64"});
  expectRefusal(optimizerWith("adam", {"a", "b"}, 3, ElementType::kFloat, Rounding::kStochastic),
                {"stochastic"});
}

TEST(CheckpointMismatches, OfGroupsAreNamed) {
  const TemporaryDirectory directory;
  const auto optimizerWith = [](const std::vector<std::string>& groups, const char* algorithm,
                                const std::string& chosen) {
    Optimizer optimizer(Sgd{});
    for (const std::string& group : groups) optimizer.addGroup(group, algorithm, 1);
    optimizer.addWithoutGrad("w", CpuMatrix(1, 1), {.group = chosen});
    return optimizer;
  };
  optimizerWith({"a", "b"}, "sgd", "a").save(directory / "file");
  const auto refusal = [&](Optimizer optimizer, std::initializer_list<std::string> words) {
    return refuses([&] { optimizer.load(directory / "file"); }, words);
  };
  optimizerWith({"b", "a"}, "sgd", "a").load(directory / "file");
  EXPECT_TRUE(refusal(optimizerWith({"a"}, "sgd", "a"), {"group \"b\"", "not been added"}));
  EXPECT_TRUE(refusal(optimizerWith({"a", "b", "c"}, "sgd", "a"), {"group \"c\" is missing"}));
  EXPECT_TRUE(refusal(optimizerWith({"a", "b"}, "lion", "a"), {"\"a\" is sgd", "lion"}));
  EXPECT_TRUE(refusal(optimizerWith({"a", "b"}, "sgd", "b"), {"\"w\" is in the group \"a\""}));
}

TEST(CheckpointSettings, OneThatAFileLacksTakesItsDefaultAndAnUnknownOneIsRefused) {
  const TemporaryDirectory directory;
  Optimizer optimizer(Adam{0.5, 0.5, 0.5});
  optimizer.save(directory / "file");
  const auto loadWith = [&](const std::string& settings) {
    const std::string groups = R"({"default":{"algorithm":"adam","settings":)" + settings + "}}";
    writeFile(directory / "edited", resealed(directory / "file", contentsOf(directory / "file"),
                                             {{"gradstep.groups", groups}}));
    optimizer.load(directory / "edited");
  };
  loadWith(R"({"beta1":0.25})");
  const auto loaded = optimizer.settings().as<Adam>();
  EXPECT_TRUE(equals(Values{loaded.learningRate, loaded.beta1, loaded.beta2}, {1e-3, 0.25, 0.999}));
  EXPECT_TRUE(refuses([&] { loadWith(R"({"beta3":0.25})"); }, {"adam", "\"beta3\""}));
  EXPECT_TRUE(refuses([&] { loadWith(R"({"beta1":true})"); }, {"\"beta1\""}));
  EXPECT_TRUE(refuses([&] { loadWith(R"({"beta1":1})"); }, {"beta1 must be"}));
}

TEST(DamagedCheckpoints, AreRefusedAtEveryByteAndLength) {
  const TemporaryDirectory directory;
  const std::string good = contentsOf(dataPath("format-1.safetensors"));
  SampleModel model;
  const std::string before = snapshotOf(model.optimizer);
  const auto expectRefusal = [&](const std::string& contents) {
    writeFile(directory / "bad", contents);
    return refuses([&] { model.optimizer.load(directory / "bad"); }, {"Optimizer::load", "bad"});
  };
  for (size_t i = 0; i < good.size(); ++i) {
    std::string flipped = good;
    flipped[i] ^= 1;
    ASSERT_TRUE(expectRefusal(flipped)) << "byte " << i;
    ASSERT_TRUE(expectRefusal(good.substr(0, i))) << "length " << i;
  }
  EXPECT_TRUE(expectRefusal(good + "x"));
  EXPECT_TRUE(snapshotOf(model.optimizer) == before);
}

TEST(DamagedCheckpoints, SayWhatIsWrong) {
  const TemporaryDirectory directory;
  SampleModel model;
  const auto load = [&](const std::string& contents) {
    writeFile(directory / "bad", contents);
    model.optimizer.load(directory / "bad");
  };
  std::string good = contentsOf(dataPath("format-1.safetensors"));
  EXPECT_TRUE(refuses([&] { load(good.substr(0, good.size() - 1)); }, {"truncated", "fc.bias"}));
  EXPECT_TRUE(
      refuses([&] { load(good.substr(0, good.size() - 1) + "x"); }, {"corrupt", "fc.bias"}));
  EXPECT_TRUE(
      refuses([&] { model.optimizer.loadWeights(directory / "bad"); }, {"corrupt", "fc.bias"}));
  EXPECT_TRUE(refuses([&] { load(withLength("{}", 100'000'001)); }, {"limit is 100000000"}));
  EXPECT_TRUE(
      refuses([&] { load(withLength(std::string(5'000'000, '['), 5'000'000)); }, {"nested"}));
  EXPECT_TRUE(
      refuses([&] { load(withLength("{}", 2)); }, {"not a gradstep checkpoint", "loadWeights"}));
  good[good.find(R"(version":"1)") + 10] = '4';
  EXPECT_TRUE(refuses([&] { load(good); }, {"format version is \"4\""}));
  EXPECT_TRUE(
      refuses([&] { model.optimizer.load(directory / "absent"); }, {"absent", "No such file"}));
  EXPECT_TRUE(refuses([&] { model.optimizer.load(directory.path()); }, {"not a regular file"}));
}

TEST(DamagedCheckpoints, FromTheFuzzerAreRefusedCleanly) {
  size_t count = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(dataPath("fuzz"))) {
    SampleModel model;
    EXPECT_TRUE(refuses([&] { model.optimizer.load(entry.path()); }, {"Optimizer::load"})) << entry;
    ++count;
  }
  EXPECT_GT(count, 0U);
}

// In the file, each tensor counts up from 0.
TYPED_TEST(Checkpoints, StartingWeightsComeFromPyTorchAtAnyRankAndType) {
  const fs::path file = dataPath("pytorch-weights.safetensors");
  const auto loaded = [&](const std::string& name, size_t height, size_t width,
                          const Shape& shape = {}) {
    const BaseMatrix value = TypeParam::filled(height, width, -1);
    Optimizer optimizer(Adam{});
    optimizer.add(name, value, value.clone(), {.shape = shape});
    optimizer.loadWeights(file);
    Values expected(height * width);
    std::iota(expected.begin(), expected.end(), 0);
    EXPECT_TRUE(equals(value, expected)) << name;
  };
  loaded("conv.weight", 2, 12);
  loaded("conv.weight", 6, 4, {2, 3, 2, 2});
  loaded("fc.weight", 2, 3);
  loaded("fc.bias", 1, 3);
  loaded("norm.weight", 4, 1);
  loaded("temperature", 1, 1);
  loaded("nothing", 0, 3);
  EXPECT_TRUE(refuses([&] { loaded("fc.weight", 3, 2); }, {"loadWeights", "[2, 3]", "[3, 2]"}));
  EXPECT_TRUE(refuses([&] { loaded("batches", 1, 1); }, {"I64"}));
  EXPECT_TRUE(refuses([&] { loaded("mask", 1, 3); }, {"BOOL"}));
  EXPECT_TRUE(refuses([&] { loaded("absent", 1, 1); }, {"\"absent\" is missing"}));
}

}  // namespace
}  // namespace gradstep::test
