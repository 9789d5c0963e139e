#include <numeric>

#include "checkpoint/ForeignFile.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

template <class P>
class WeightFiles : public DeviceTest<P> {
 protected:
  using Narrow = On<bfloat16, P::kPlace.gpu>;

  TemporaryDirectory directory;
  std::filesystem::path path = directory / "weights";
};
TYPED_TEST_SUITE(WeightFiles, FloatPlaces, PlaceNames);

TYPED_TEST(WeightFiles, LoadInPartAndSayWhatWasLeft) {
  writeFile(this->path, foreignFile({floats("a", "[2]", {1, 2}),
                                     {"mask", "BOOL", "[1]", "\1"},
                                     {"count", "I64", "[]", bytesOf<int64_t>({(1LL << 60) + 1})}}));
  const auto a = TypeParam::row({0, 0}), head = TypeParam::row({7});
  const BaseMatrixT<int64_t> count(1, 1, TypeParam::device());
  Optimizer optimizer(Sgd{});
  optimizer.addWithoutGrad("a", a);
  optimizer.addWithoutGrad("head", head);
  optimizer.addBuffer("count", count, {.scalar = true});
  EXPECT_TRUE(refuses([&] { optimizer.loadWeights(this->path); }, {"\"head\" is missing"}));
  EXPECT_TRUE(equals(a, {0, 0}));

  const LoadReport loaded = optimizer.loadWeights(this->path, {.strict = false});
  EXPECT_EQ(loaded.missing, Names{"head"});
  EXPECT_EQ(loaded.unused, Names{"mask"});
  EXPECT_TRUE(equals(a, {1, 2}));
  EXPECT_TRUE(equals(head, {7}));
  EXPECT_EQ(count.toCpu().getData()[0], (1LL << 60) + 1);
}

TYPED_TEST(WeightFiles, AreRefusedBeforeAnyTensorHasBeenAdded) {
  Optimizer saver(Sgd{}), empty(Sgd{});
  saver.addWithoutGrad("w", TypeParam::row({1}));
  saver.setStepCount(1000);
  saver.save(this->path);
  for (const bool strict : {false, true}) {
    EXPECT_TRUE(refuses([&] { empty.load(this->path, {.strict = strict}); }, {"add the tensors"}));
    EXPECT_TRUE(refuses([&] { empty.loadWeights(this->path, {strict}); }, {"add the tensors"}));
    EXPECT_TRUE(refuses([&] { Weights().load(this->path, {strict}); }, {"add the tensors"}));
  }
  EXPECT_EQ(empty.stepCount(), 0);
}

TYPED_TEST(WeightFiles, AreRefusedEvenInALaxLoadIfNoNameMatches) {
  Optimizer saver(Sgd{}), loader(Sgd{});
  for (const char* name : {"model.bias", "model.fc"})
    saver.addWithoutGrad(name, TypeParam::row({1}));
  saver.step();
  saver.save(this->path);
  const auto value = TypeParam::row({7});
  loader.addWithoutGrad("fc", value);
  Weights weights;
  weights.add("fc", value);
  for (const bool strict : {false, true}) {
    const auto isRefused = [](const std::function<void()>& load) {
      return refuses(load, {"\"fc\"", "\"model.fc\""});
    };
    EXPECT_TRUE(isRefused([&] { loader.loadWeights(this->path, {.strict = strict}); }));
    EXPECT_TRUE(isRefused([&] { weights.load(this->path, {.strict = strict}); }));
    EXPECT_TRUE(isRefused([&] { loader.load(this->path, {.strict = strict}); }));
  }
  EXPECT_TRUE(equals(value, {7}));
  EXPECT_EQ(loader.stepCount(), 0);
  writeFile(this->path, foreignFile({}));
  EXPECT_TRUE(refuses([&] { weights.load(this->path, {.strict = false}); }, {"no tensors"}));
}

TYPED_TEST(WeightFiles, MapNamesAndAliasTiedWeights) {
  const auto table = TypeParam::row({0});
  Weights weights;
  weights.add("wte", table);
  const Rename rename = [](const std::string& name) { return "model." + name; };
  const TiedNames tied{{"head", "wte"}};
  const auto load = [&](const std::vector<ForeignTensor>& tensors) {
    writeFile(this->path, foreignFile(tensors));
    return weights.load(this->path, {.rename = rename, .aliases = tied}).unused;
  };
  EXPECT_EQ(load({floats("head", "[1]", {1})}), Names{});
  EXPECT_TRUE(equals(table, {1}));
  EXPECT_EQ(load({floats("head", "[1]", {2}), floats("model.wte", "[1]", {2})}), Names{});
  EXPECT_EQ(load({floats("head", "[1]", {4}), floats("model.wte", "[1]", {3})}), Names{"head"});
  EXPECT_TRUE(equals(table, {3}));

  weights.save(this->path, {.rename = rename, .aliases = tied});
  EXPECT_EQ(listWeights(this->path).at(0).name + listWeights(this->path).at(1).name,
            "headmodel.wte");
  EXPECT_EQ(dataOf(this->path), bytesOf<float>({3, 3}));
  EXPECT_TRUE(refuses(
      [&] {
        weights.save(this->path, {.aliases = {{"wte", "wte"}}});
      },
      {"two tensors"}));
  EXPECT_TRUE(refuses(
      [&] {
        weights.load(this->path, {.aliases = {{"a", "b"}}});
      },
      {"\"b\"", "not been added"}));
  EXPECT_TRUE(refuses([&] { weights.add("head", table); }, {"overlaps \"wte\"", "alias"}));
}

TYPED_TEST(WeightFiles, TransposeASquareMatrixAndChannelsOnRequest) {
  writeFile(this->path,
            foreignFile({floats("conv", "[2,2,1,3]", {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}),
                         floats("square", "[2,2]", {1, 2, 3, 4})}));
  const std::string data = dataOf(this->path);
  const auto square = TypeParam::zeros(2, 2), conv = TypeParam::zeros(2, 6);
  Weights weights;
  weights.add("square", square, {.order = Order::kTransposed});
  weights.add("conv", conv, {.shape = {2, 2, 1, 3}, .order = Order::kChannelsLast});
  weights.load(this->path);
  EXPECT_TRUE(equals(square, {1, 3, 2, 4}));
  EXPECT_TRUE(equals(conv, {0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11}));
  weights.save(this->path);
  EXPECT_EQ(dataOf(this->path), data);
  EXPECT_EQ(listWeights(this->path).front().shape, (Shape{2, 2, 1, 3}));

  const auto refusal = [&](const TensorOptions& options, const std::string& words) {
    return refuses([&] { weights.add("w", TypeParam::zeros(2, 3), options); }, {words});
  };
  EXPECT_TRUE(refusal({.shape = {2, 3}, .order = Order::kTransposed}, "is the file's"));
  EXPECT_TRUE(refusal({.order = Order::kChannelsLast}, "too few axes"));
  EXPECT_TRUE(refusal({.scalar = true}, "does not hold"));

  // Without a shape, nothing says whether this is one matrix or several.
  Weights flat;
  flat.add("conv", TypeParam::zeros(6, 2), {.order = Order::kTransposed});
  EXPECT_TRUE(refuses([&] { flat.load(this->path); }, {"[2, 2, 1, 3]", "[2, 6]"}));
}

TYPED_TEST(WeightFiles, TransposeMoreThanAPieceIntoAStridedMatrixAndItsMaster) {
  constexpr size_t kRows = 301, kColumns = 257;
  std::vector<float> inFile(kRows * kColumns);
  std::iota(inFile.begin(), inFile.end(), 0.0F);
  Values inMemory(inFile.size());
  for (size_t i = 0; i < inFile.size(); ++i)
    inMemory[i % kColumns * kRows + i / kColumns] = inFile[i];
  writeFile(this->path, foreignFile({floats("w", "[301,257]", inFile)}));
  const auto value = TestFixture::Narrow::matrix(kColumns, kRows, Values(inFile.size()), {1, 3});
  Optimizer optimizer(Sgd{});
  optimizer.addWithoutGrad("w", value, {.order = Order::kTransposed});
  optimizer.loadWeights(this->path);
  EXPECT_TRUE(equals(optimizer.readState("w", "master"), inMemory));
  EXPECT_TRUE(near(value, inMemory, 0x1p-8));
  EXPECT_TRUE(fenceStands(value, {1, 3}));
  optimizer.saveWeights(this->path, {.type = WeightType::kFloat});
  EXPECT_TRUE(dataOf(this->path) == bytesOf(inFile));
}

TYPED_TEST(WeightFiles, AreSavedAloneWithTheirTrueShapesInTheChosenType) {
  Optimizer optimizer(Adam{});
  optimizer.addWithoutGrad("bias", TypeParam::row({1, -2}), {.shape = {2}});
  optimizer.addWithoutGrad("gain", TypeParam::row({0.5}), {.scalar = true});
  optimizer.addBuffer("count", rowsOf({5}, TypeParam::device()), {.scalar = true});
  optimizer.saveWeights(this->path, {.type = WeightType::kFloat16});
  std::string list;
  for (const TensorInfo& each : listWeights(this->path))
    list += each.name + " " + each.dtype + detail::textOf(each.shape) + "; ";
  EXPECT_EQ(list, "bias F16[2]; count I64[]; gain F16[]; ");
  EXPECT_EQ(dataOf(this->path),
            bytesOf<int64_t>({5}) + bytesOf<uint16_t>({0x3c00, 0xc000, 0x3800}));
  EXPECT_TRUE(refuses([&] { optimizer.load(this->path); }, {"not a gradstep checkpoint"}));
}

TYPED_TEST(WeightFiles, AreSavedWithATablesIdleStepsMadeUp) {
  Optimizer optimizer(SparseMomentum{.learningRate = 1, .momentum = 0.5});
  optimizer.addSparse("table", TypeParam::row({0}));
  optimizer.setSparseGrad("table", rowsOf({0}), TypeParam::row({1}));
  optimizer.step();
  optimizer.step();
  optimizer.saveWeights(this->path);
  EXPECT_EQ(dataOf(this->path), bytesOf<float>({-1.5}));
}

TYPED_TEST(WeightFiles, KeepTheDigitsThatACheckpointHasInItsMasterCopyOrAverage) {
  writeFile(this->path, foreignFile({floats("w", "[1]", {1.003F})}));
  Optimizer narrow(Sgd{0x1p-10});
  narrow.add("w", TestFixture::Narrow::row({0}), TypeParam::row({1}));
  EXPECT_EQ(narrow.loadWeights(this->path).converted, Names{"w"});
  const auto expectDigits = [&](float expected) {
    narrow.save(this->path);
    const auto wide = TypeParam::row({0});
    Weights weights;
    weights.add("w", wide);
    EXPECT_EQ(weights.load(this->path).unused, Names{});
    EXPECT_TRUE(equals(wide, {expected}));
    Optimizer other(Adam{});
    other.addWithoutGrad("w", TestFixture::Narrow::row({0}));
    other.loadWeights(this->path);
    EXPECT_TRUE(equals(other.readState("w", "master"), {expected}));
    narrow.saveWeights(this->path, {.type = WeightType::kFloat});
    EXPECT_EQ(dataOf(this->path), bytesOf<float>({expected}));
  };
  expectDigits(1.003F);
  narrow.keepAverage(0.5);
  narrow.step();
  narrow.step();
  narrow.eval();
  expectDigits(1.003F - 0x1.8p-10F);
}

TYPED_TEST(WeightFiles, ReplaceAScheduleFreeAverageToo) {
  writeFile(this->path, foreignFile({floats("w", "[1]", {5})}));
  const auto value = TypeParam::row({1});
  Optimizer optimizer(ScheduleFreeAdamW{0.1});
  optimizer.add("w", value, TypeParam::row({1}));
  for (int step = 0; step < 5; ++step) optimizer.step();
  optimizer.loadWeights(this->path);
  optimizer.eval();
  EXPECT_TRUE(equals(value, {5}));
}

TYPED_TEST(WeightFiles, NeverMakeAFiniteNumberInfinite) {
  const auto load = [&]<class T>(T /*type*/, double x) {
    writeFile(this->path, foreignFile({{"w", "F64", "[2]", bytesOf<double>({1, x})}}));
    const BaseMatrixT<T> value(1, 2, TypeParam::device());
    Weights weights;
    weights.add("w", value);
    try {
      weights.load(this->path);
    } catch (const Error&) {
      EXPECT_TRUE(equals(value, {0, 0}));
      throw;
    }
    return valuesOf(value)[1];
  };
  EXPECT_EQ(load(float16{}, 65519.9), 65504);
  EXPECT_EQ(load(float16{}, -kInf), -kInf);
  EXPECT_EQ(load(bfloat16{}, 0x1.fefffep127), 0x1.fep127);
  EXPECT_EQ(load(float{}, 0x1.fffffefp127), 0x1.fffffep127);
  for (const double x : {-65520.0, 65519.999})  // the second by way of float
    EXPECT_TRUE(refuses([&] { load(float16{}, x); }, {"\"w\"", "infinite as float16"}));
  EXPECT_TRUE(refuses([&] { load(bfloat16{}, 0x1.ffp127); }, {"infinite"}));
  EXPECT_TRUE(refuses([&] { load(float{}, 1e39); }, {"1e+39", "infinite"}));

  const std::string before = contentsOf(this->path);
  Weights weights;
  weights.add("w", TypeParam::row({1e5}));
  EXPECT_TRUE(
      refuses([&] { weights.save(this->path, {.type = WeightType::kFloat16}); }, {"infinite"}));
  EXPECT_EQ(contentsOf(this->path), before);
}

TYPED_TEST(WeightFiles, HaveTheirChecksumsCheckedOnlyWhileTheHeaderIsOurs) {
  const auto value = TypeParam::row({1, 2});
  Optimizer optimizer(Sgd{});
  optimizer.addWithoutGrad("w", value);
  for (const bool whole : {true, false}) {
    setValues(value, {1, 2});
    whole ? optimizer.save(this->path) : optimizer.saveWeights(this->path);
    const std::string good = contentsOf(this->path);
    const std::string edited = good.substr(0, good.size() - 8) + bytesOf<float>({3, 4});
    const auto load = [&](const std::string& contents) {
      writeFile(this->path, contents);
      optimizer.loadWeights(this->path);
      return valuesOf(value);
    };
    EXPECT_TRUE(refuses([&] { load(edited); }, {"corrupt", "\"w\""}));

    const size_t begin = good.find("{\"format");
    const std::string metadata = good.substr(begin, good.find(",\"w\":{") - begin);
    const std::string more = R"({"author":"",)" + metadata.substr(1);
    EXPECT_EQ(load(foreignFile({floats("w", "[1,2]", {5, 6})}, more)), (Values{5, 6}));
    EXPECT_EQ(load(foreignFile({floats("w", "[1,2]", {7, 8})}, metadata)), (Values{7, 8}));
    const ForeignTensor cast{"w", "F16", "[1,2]", bytesOf<uint16_t>({0x3c00, 0xc000})};
    EXPECT_EQ(load(foreignFile({cast}, metadata)), (Values{1, -2}));
    std::string reshaped = edited;  // by a script that keeps the order of the fields
    EXPECT_EQ(load(reshaped.replace(reshaped.find("[1,2]"), 5, "[2]  ")), (Values{3, 4}));
  }
}

TEST(WeightsOfAnyType, RefuseWhatTheyCannotHoldOrWrite) {
  const TemporaryDirectory directory;
  const float constant = 1;
  Weights frozen, whole;
  frozen.add("w", CpuMatrix(&constant, 1, 1));
  whole.add("w", CpuMatrixT<int32_t>(1, 1));
  frozen.save(directory / "file");
  EXPECT_TRUE(refuses([&] { frozen.load(directory / "file"); }, {"Weights::load", "read-only"}));
  EXPECT_TRUE(refuses([&] { whole.load(directory / "file"); }, {"F32", "I32"}));
  EXPECT_TRUE(refuses([&] { whole.add("w", CpuMatrix(1, 1)); }, {"already"}));
  whole.add("__metadata__", CpuMatrix(1, 1));
  EXPECT_TRUE(refuses([&] { whole.save(directory / "file"); }, {"reserves"}));
}

}  // namespace
}  // namespace gradstep::test
