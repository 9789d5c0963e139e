// keepAverage, eval and train.

#include "support/Specs.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(Averaging, AllPlaces);

/// Calls body(place, options) for the place itself, and for 16-bit forms of it.
void inEveryMode(Place place, const std::function<void(Place, OptimizerOptions)>& body) {
  body(place, {});
  if (place.type == ElementType::kDouble) return body({ElementType::kFloat16, place.gpu}, {});
  body({ElementType::kBfloat16, place.gpu}, {});
  body({ElementType::kBfloat16, place.gpu}, {Rounding::kStochastic});
}

TYPED_TEST(Averaging, FollowsPyTorchsAveragedModel) {
  const ReferenceCase reference = referenceCases("average").at(0);
  Optimizer optimizer(AdamW{reference.scalars[0]});
  optimizer.keepAverage(reference.scalars[1]);
  const AnyMatrix value = follow(reference, optimizer, TypeParam::kPlace);
  EXPECT_TRUE(near(value, reference.out[0], TypeParam::tolerance()));
  optimizer.eval();
  EXPECT_TRUE(near(value, reference.out[1], TypeParam::tolerance()));
}

TYPED_TEST(Averaging, FollowsTheWeightsOfEveryAlgorithmAndLeavesThemAlone) {
  using T = typename TypeParam::T;
  for (const std::string_view name : algorithmNames()) {
    if (name == "schedule_free_adamw") continue;
    SCOPED_TRACE(name);
    Optimizer optimizer(name, 0.1), plain(name, 0.1);
    const size_t longest = name == "adamw" ? 12001 : 10;
    const TestModel model(optimizer, TypeParam::kPlace, longest),
        twin(plain, TypeParam::kPlace, longest);
    optimizer.keepAverage(0.5);
    EXPECT_EQ(optimizer.stateBytes(), plain.stateBytes() + model.values().size() * sizeof(T));
    Values expected;
    for (uint64_t step = 1; step <= 3; ++step) {
      if (step == 3) optimizer.keepAverage(0.75);
      model.run(optimizer, step, step, {.zeroGrad = step == 2});
      twin.run(plain, step, step);
      const Values w = twin.values();
      expected.resize(w.size());
      const auto take = std::ldexp(2, -static_cast<int>(step));
      for (size_t i = 0; i < w.size(); ++i) expected[i] = (1 - take) * expected[i] + take * w[i];
    }
    optimizer.eval();
    EXPECT_TRUE(near(model.values(), expected, TypeParam::tolerance()));
    optimizer.train();
    EXPECT_EQ(model.values(), twin.values());
  }
}

TYPED_TEST(Averaging, KeepsDigitsThatSixteenBitsLack) {
  inEveryMode(TypeParam::kPlace, [](Place place, OptimizerOptions options) {
    if (!detail::is16Bit(place.type)) return;
    constexpr size_t kCount = 2051;
    const AnyMatrix value = place.matrix(1, kCount, Values(kCount, 3));
    Optimizer optimizer(Sgd{1}, options);
    optimizer.keepAverage(1 - 0x1p-13);
    optimizer.add("w", value, place.matrix(1, kCount, Values(kCount, 1)));
    optimizer.step();
    optimizer.step();
    optimizer.eval();
    EXPECT_TRUE(equals(value, Values(kCount, 2)));
    optimizer.train();
    EXPECT_TRUE(equals(optimizer.state("w", "average"), Values(kCount, 2 - 0x1p-13)));
  });
}

TYPED_TEST(Averaging, AnEvaluationAndACheckpointInsideItChangeNoBitOfTheRun) {
  const TemporaryDirectory directory;
  for (const bool moving : {true, false}) {
    inEveryMode(TypeParam::kPlace, [&](Place place, OptimizerOptions options) {
      const auto make = [&] {
        return Optimizer(moving ? "adamw" : "schedule_free_adamw", 0.1, options);
      };
      Optimizer unbroken = make(), paused = make(), resumed = make(), reader = make();
      const TestModel a(unbroken, place, 99), b(paused, place, 99), c(resumed, place, 99),
          d(reader, place, 99);
      if (moving) unbroken.keepAverage(0.9), paused.keepAverage(0.9);
      paused.eval();
      EXPECT_EQ(b.values(), a.values());
      paused.train();
      a.run(unbroken, 1, 5);
      b.run(paused, 1, 3);
      const Values inTraining = b.values();
      paused.eval();
      const Values averaged = b.values();
      paused.eval();
      EXPECT_EQ(b.values(), averaged);
      EXPECT_NE(averaged, inTraining);
      paused.save(directory / "file");
      paused.train();
      paused.train();
      b.run(paused, 4, 5);

      reader.loadWeights(directory / "file");
      EXPECT_EQ(d.values(), averaged);
      resumed.eval();
      resumed.load(directory / "file");
      EXPECT_FALSE(resumed.isEvaluating());
      c.run(resumed, 4, 5);
      EXPECT_TRUE(snapshotOf(paused) == snapshotOf(unbroken));
      EXPECT_TRUE(snapshotOf(resumed) == snapshotOf(unbroken));
    });
  }
}

TYPED_TEST(Averaging, BeginsAtEachTensorsAndEachRowsOwnFirstStep) {
  const auto early = TypeParam::row({0}), late = TypeParam::row({10}), idle = TypeParam::row({5});
  Optimizer optimizer(Sgd{1});
  optimizer.add("early", early, TypeParam::row({kNaN}));
  optimizer.addWithoutGrad("idle", idle);
  optimizer.keepAverage(0.5);
  EXPECT_TRUE(optimizer.step({.maxGradNorm = 1}).skipped());
  optimizer.setGrad("early", TypeParam::row({1}));
  optimizer.step();
  const auto grown = TypeParam::matrix(2, 1, {20, -1});
  optimizer.resize("early", grown, TypeParam::filled(2, 1, 1), rowsOf({-1, 0}));
  optimizer.add("late", late, TypeParam::row({1}));
  optimizer.step();
  optimizer.dropGrad("late");
  optimizer.step();
  optimizer.eval();
  EXPECT_TRUE(equals(grown, {18.5, -2.25}));
  EXPECT_TRUE(equals(late, {9}));
  EXPECT_TRUE(equals(idle, {5}));
}

TYPED_TEST(Averaging, GoesOnTowardTheWeightsOfATensorThatIsFrozen) {
  constexpr size_t kCount = 8200;
  for (const Algorithm& algorithm :
       {Algorithm(Sgd{1}), Algorithm(Muon{.learningRate = 1, .weightDecay = 0, .iterations = 0})}) {
    const auto value = TypeParam::zeros(1, kCount);
    Optimizer optimizer(algorithm);
    optimizer.keepAverage(0.5);
    optimizer.add("w", value, TypeParam::filled(1, kCount, 1));
    optimizer.add("other", TypeParam::row({0}), TypeParam::row({0}));
    optimizer.step();
    const double move = valuesOf(value)[0];
    optimizer.step();
    optimizer.dropGrad("w");
    optimizer.step({.zeroGrad = true});
    optimizer.setGrad("other", TypeParam::row({kNaN}));
    EXPECT_TRUE(optimizer.step({.maxGradNorm = 1, .zeroGrad = true}).skipped());
    optimizer.eval();
    EXPECT_TRUE(near(value, Values(kCount, 1.75 * move), TypeParam::tolerance(), 0));
  }
}

TYPED_TEST(Averaging, BeginsAfreshAfterNewWeightsOrAFileThatHasNone) {
  const TemporaryDirectory directory;
  const auto value = TypeParam::row({0});
  Optimizer optimizer(Sgd{1});
  optimizer.add("w", value, TypeParam::row({1}));
  optimizer.save(directory / "file");
  optimizer.keepAverage(0.5);
  for (int step = 0; step < 5; ++step) optimizer.step();
  for (const bool whole : {true, false}) {
    whole ? void(optimizer.load(directory / "file"))
          : void(optimizer.loadWeights(directory / "file"));
    optimizer.step();
    optimizer.step();
    optimizer.eval();
    EXPECT_TRUE(equals(value, {-1.5}));
    optimizer.train();
  }
}

TYPED_TEST(Averaging, RefusesWhatWouldMixTheTwoSetsOfWeights) {
  const auto value = TypeParam::row({1});
  Optimizer optimizer(Sgd{});
  optimizer.addGroup("free", ScheduleFreeAdamW{});
  optimizer.add("w", value, TypeParam::row({1}));
  const auto addTable = [&] { optimizer.addSparse("table", TypeParam::zeros(2, 2)); };
  const auto addFree = [&] { optimizer.addWithoutGrad("y", value.clone(), {.group = "free"}); };
  const auto keep = [&] { optimizer.keepAverage(0.9); };
  addTable();
  EXPECT_TRUE(refuses(keep, {"sparse", "\"table\""}));
  optimizer.remove("table");
  addFree();
  EXPECT_TRUE(refuses(keep, {"\"y\"", "schedule_free_adamw"}));
  optimizer.remove("y");
  EXPECT_TRUE(refuses([&] { optimizer.keepAverage(1); }, {"decay"}));
  EXPECT_TRUE(optimizer.stateNames("w").empty());
  keep();
  EXPECT_TRUE(refuses(addTable, {"keepAverage"}));
  EXPECT_TRUE(refuses(addFree, {"keepAverage"}));

  optimizer.eval();
  EXPECT_TRUE(refuses([&] { optimizer.step(); }, {"step", "train()"}));
  EXPECT_TRUE(refuses([&] { optimizer.remove("w"); }, {"train()"}));
  EXPECT_TRUE(refuses([&] { optimizer.loadWeights("file"); }, {"train()"}));
  EXPECT_TRUE(refuses([&] { optimizer.resize("w", value.clone(), rowsOf({0})); }, {"train()"}));
  EXPECT_EQ(optimizer.stepCount(), 0);
}

}  // namespace
}  // namespace gradstep::test
