// Buffers and notes, and loading into an optimizer that differs from the one that saved.

#include "checkpoint/ForeignFile.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

template <class P>
class WholeRun : public DeviceTest<P> {
 protected:
  using Narrow = On<bfloat16, P::kPlace.gpu>;

  TemporaryDirectory directory;
  std::filesystem::path path = directory / "run";
};
TYPED_TEST_SUITE(WholeRun, FloatPlaces, PlaceNames);

TYPED_TEST(WholeRun, KeepsBuffersAndNotes) {
  using namespace std::string_literals;
  const std::string text = "0012 \"位置\"\n\0 null"s;
  Optimizer saver(Sgd{}), loader(Sgd{});
  saver.addBuffer("gradstep/mean", TypeParam::row({1, 2}));
  saver.addBuffer("count", rowsOf<int32_t>({7, -8}));
  saver.setNote("gradstep.step", "first");
  saver.setNote("gradstep.step", text);
  saver.step();
  saver.save(this->path);

  const auto mean = TypeParam::row({0, 0});
  const CpuMatrixT<int32_t> count(1, 2);
  loader.addBuffer("gradstep/mean", mean);
  loader.setNote("stale", "");
  EXPECT_TRUE(refuses([&] { loader.load(this->path); }, {"buffer \"count\"", "not been added"}));
  loader.addBuffer("count", count);
  loader.load(this->path);
  EXPECT_TRUE(equals(mean, {1, 2}));
  EXPECT_EQ(count.getData()[1], -8);
  EXPECT_EQ(loader.note("gradstep.step"), text);
  EXPECT_TRUE(refuses([&] { loader.note("stale"); }, {"no note", "\"stale\""}));
  EXPECT_TRUE(refuses([&] { loader.setNote("key", "\xff"); }, {"not valid UTF-8"}));
  EXPECT_EQ(loader.bufferNames(), (Names{"count", "gradstep/mean"}));
  EXPECT_TRUE(loader.parameterNames().empty());
}

TYPED_TEST(WholeRun, KeepsBuffersApartFromParameters) {
  const auto value = TypeParam::row({1}), frozen = TypeParam::row({1});
  Optimizer optimizer(Sgd{});
  optimizer.addWithoutGrad("w", value);
  optimizer.addBuffer("frozen", frozen);
  const float constant = 1;
  EXPECT_TRUE(refuses([&] { optimizer.addBuffer("w", value.clone()); }, {"already"}));
  EXPECT_TRUE(refuses([&] { optimizer.addWithoutGrad("frozen", value.clone()); }, {"already"}));
  EXPECT_TRUE(refuses([&] { optimizer.addBuffer("b", value); }, {"overlaps", "\"w\""}));
  EXPECT_TRUE(refuses([&] { optimizer.addWithoutGrad("v", frozen); }, {"buffer \"frozen\""}));
  EXPECT_TRUE(
      refuses([&] { optimizer.addBuffer("b", CpuMatrix(&constant, 1, 1)); }, {"read-only"}));
  const auto grad = TypeParam::row({1});
  optimizer.setGrad("w", grad);
  EXPECT_TRUE(refuses([&] { optimizer.addBuffer("b", grad); }, {"gradient of \"w\""}));
  optimizer.remove("frozen");
  optimizer.addWithoutGrad("frozen", frozen);
  EXPECT_TRUE(optimizer.bufferNames().empty());
}

TYPED_TEST(WholeRun, GoesOnWithTheOptimizersOwnSettingsOnRequest) {
  Optimizer saver(Sgd{.learningRate = 1});
  saver.add("w", TypeParam::row({8}), TypeParam::row({4}), {.rateScale = 2});
  saver.setSchedule(Schedule::custom(2, [](int64_t) { return 1.0; }));
  saver.setLossScaler({.initialScale = 4});
  saver.keepAverage(0.5);
  saver.step();
  saver.save(this->path);

  const auto value = TypeParam::row({0});
  Optimizer loader(Sgd{.learningRate = 0.5, .momentum = 0.5, .weightDecay = 0.25});
  loader.add("w", value, TypeParam::row({4}));
  loader.setSchedule(Schedule::exponential(0.5));
  loader.setLossScaler({.initialScale = 64, .growthInterval = 2});
  loader.step();  // its momentum must not survive
  const LoadReport loaded = loader.load(this->path, {.keepSettings = true});
  EXPECT_EQ(loaded.unused, Names{"gradstep/average/w"});
  EXPECT_EQ(loader.stepCount("w"), 1);
  loader.step();
  EXPECT_TRUE(equals(value, {6 - 0.25 * (1 + 0.25 * 6)}));
  EXPECT_EQ(loader.lossScale(), 8);
}

TYPED_TEST(WholeRun, MakesUpIdleStepsWithTheMomentumThatHeldThen) {
  Optimizer saver(SparseMomentum{1, 0.5}), loader(SparseMomentum{1, 0.25});
  saver.addSparse("table", TypeParam::row({0}));
  saver.setSparseGrad("table", rowsOf({0}), TypeParam::row({1}));
  saver.step();
  saver.step();
  saver.save(this->path);
  const auto table = TypeParam::row({0});
  loader.addSparse("table", table);
  loader.load(this->path, {.keepSettings = true});
  loader.step();
  loader.catchUp();
  EXPECT_TRUE(equals(table, {-1 - 0.5 - 0.125}));
}

TYPED_TEST(WholeRun, AcceptsAddedDroppedFrozenAndThawedTensorsOnRequest) {
  const Sgd settings{.learningRate = 1, .momentum = 0.5};
  Optimizer saver(settings), loader(Sgd{});
  saver.addGroup("heads", settings);
  for (const char* name : {"kept", "frozen", "moved"})
    saver.add(name, TypeParam::row({4}), TypeParam::row({1}));
  saver.add("dropped", TypeParam::row({4}), TypeParam::row({1}), {.group = "heads"});
  saver.addBuffer("thawed", TypeParam::row({3}));
  saver.step();
  saver.save(this->path);

  const auto values = TypeParam::filled(5, 1, 10);
  const auto row = [&values](size_t i) { return values.subRowMatrix(i, i + 1); };
  loader.addGroup("signs", Lion{.learningRate = 0.125, .weightDecay = 0});
  loader.add("kept", row(0), TypeParam::row({1}));
  loader.addBuffer("frozen", row(1));
  loader.add("thawed", row(2), TypeParam::row({1}));
  loader.add("added", row(3), TypeParam::row({1}));
  loader.add("moved", row(4), TypeParam::row({1}), {.group = "signs"});
  EXPECT_TRUE(refuses([&] { loader.load(this->path); }, {"strict = false"}));
  const LoadReport loaded = loader.load(this->path, {.strict = false});
  EXPECT_EQ(loaded.missing, Names{"added"});
  EXPECT_EQ(loaded.unused, Names{"dropped"});
  EXPECT_EQ(loaded.restarted, (Names{"thawed", "moved"}));
  loader.step();
  EXPECT_TRUE(equals(values, {1.5, 3, 2, 9, 2.875}));
  EXPECT_EQ(loader.stepCount("kept"), 2);
  EXPECT_EQ(loader.stepCount("added"), 1);
}

TYPED_TEST(WholeRun, MovesToAnotherPrecisionWithAllItsDigits) {
  const Sgd settings{.learningRate = 0x1p-10, .momentum = 0.5};
  Optimizer first(settings);
  first.add("w", TypeParam::row({1}), TypeParam::row({1}));
  first.step();
  first.save(this->path);

  double expected = 1 - 0x1p-10, speed = 1;
  const auto goOnIn = [&]<class T>(T /*type*/) {
    const BaseMatrixT<T> value(1, 1, TypeParam::device());
    Optimizer next(settings);
    next.add("w", value, TypeParam::row({1}));
    EXPECT_TRUE(refuses([&] { next.load(this->path); }, {"\"w\"", "in the file, but"}));
    EXPECT_EQ(next.load(this->path, {.strict = false}).converted, Names{"w"});
    next.step();
    next.save(this->path);
    speed = speed / 2 + 1;
    expected -= 0x1p-10 * speed;
    EXPECT_TRUE(Real<T> ? equals(value, {expected})
                        : equals(next.readState("w", "master"), {expected}));
  };
  goOnIn(bfloat16{});
  goOnIn(float16{});
  goOnIn(double{});
  goOnIn(bfloat16{});
  goOnIn(float{});
}

TYPED_TEST(WholeRun, MovesBetweenRoundings) {
  Optimizer stochastic(Sgd{1}, {Rounding::kStochastic}), copied(Sgd{1});
  const auto value = TestFixture::Narrow::row({3});
  stochastic.addWithoutGrad("w", value);
  copied.add("w", TestFixture::Narrow::row({0}), TypeParam::row({1}));
  stochastic.save(this->path);
  copied.load(this->path, {.strict = false});
  copied.step();
  copied.save(this->path);
  stochastic.load(this->path, {.strict = false});
  EXPECT_TRUE(equals(value, {2}));
}

TYPED_TEST(WholeRun, RefusesStateThatAnotherStorageWouldMakeInfinite) {
  const auto made = [](StateStorage storage) {
    Optimizer optimizer(Adam{}, {.stateStorage = storage});
    optimizer.addWithoutGrad("w", TypeParam::zeros(1, 4096));
    return optimizer;
  };
  const auto save = [&](double x) {
    Optimizer saver = made(StateStorage::kFloat);
    for (const char* state : {"m", "v"})
      saver.writeState("w", state, TypeParam::filled(1, 4096, x));
    saver.save(this->path);
  };
  for (const StateStorage storage : {StateStorage::kBfloat16, StateStorage::k8Bit}) {
    Optimizer loader = made(storage);
    save(0x1.fffp127);
    EXPECT_TRUE(refuses([&] { loader.load(this->path); }, {"gradstep/m/w", "infinite"}));
    save(0x1.eep127);
    loader.load(this->path);
    for (const char* state : {"m", "v"})
      EXPECT_TRUE(near(loader.readState("w", state), Values(4096, 0x1.eep127), 0.07));
  }
}

TYPED_TEST(WholeRun, ResumesATransposedParameterInAnyStorage) {
  using enum StateStorage;
  const Values gradient = randomValues(size_t{70} * 60, 1);
  const auto made = [&](StateStorage storage, Order order = Order::kTransposed) {
    Optimizer optimizer(Adam{}, {.stateStorage = storage});
    optimizer.add("w", TypeParam::zeros(70, 60), TypeParam::matrix(70, 60, gradient),
                  {.order = order});
    return optimizer;
  };
  Values moment = gradient;
  for (double& x : moment) x *= 0.1;
  for (const StateStorage from : {kFloat, k8Bit}) {
    Optimizer saver = made(from);
    saver.step();
    saver.save(this->path);
    EXPECT_EQ(listWeights(this->path).back().shape, (Shape{60, 70}));
    for (const StateStorage to : {kFloat, k8Bit}) {
      Optimizer loader = made(to);
      loader.load(this->path);
      EXPECT_TRUE(near(loader.readState("w", "m"), moment, 0.13, 1e-3));
      EXPECT_TRUE(from != to || snapshotOf(loader) == contentsOf(this->path));
    }
  }
  EXPECT_TRUE(refuses([&] { made(kFloat, Order::kRowMajor).load(this->path); }, {"another order"}));
}

TYPED_TEST(WholeRun, FactorsATransposedMatrixAlongItsOwnLines) {
  const auto stepped = [](const ParameterOptions& options) {
    const auto value = TypeParam::filled(2, 3, 1);
    Optimizer optimizer(Adafactor{});
    optimizer.add("w", value, TypeParam::matrix(2, 3, {1, 2, 3, 6, 5, 9}), options);
    optimizer.step();
    return valuesOf(value);
  };
  EXPECT_TRUE(equals(stepped({.shape = {3, 2}, .order = Order::kTransposed}), stepped({})));
  EXPECT_TRUE(refuses(
      [&] {
        stepped({.shape = {2, 1, 3}, .order = Order::kChannelsLast});
      },
      {"channels-last"}));
}

}  // namespace
}  // namespace gradstep::test
