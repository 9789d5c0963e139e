#include "gradstep/optimizers/Definition.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(Groups, AllPlaces);

TYPED_TEST(Groups, RunTheirOwnAlgorithmsUnderOneClipAndOneSkip) {
  const auto a = TypeParam::row({1}), b = TypeParam::row({1}), c = TypeParam::row({3, 4});
  auto gradB = TypeParam::row({8});
  Optimizer optimizer(Sgd{1});
  optimizer.addGroup("signs", "lion", 0.25);
  optimizer.addGroup("layers", Lars{2, 0, 0.5, 0});
  optimizer.add("b", b, gradB, {.group = "signs"});
  optimizer.add("a", a, TypeParam::row({6}));
  optimizer.add("c", c, TypeParam::row({0, 24}), {.group = "layers"});
  const StepReport report = optimizer.step({.maxGradNorm = 1.3, .lossScale = 2});
  const auto expectStepped = [&] {
    EXPECT_TRUE(near(a, {0.7}, TypeParam::tolerance()));
    EXPECT_TRUE(equals(b, {0.75}));
    EXPECT_TRUE(near(c, {3, -1}, TypeParam::tolerance()));
  };
  expectStepped();
  EXPECT_TRUE(equals(
      Values{report.gradNorm(), report.gradNorm("a"), report.gradNorm("b"), report.gradNorm("c")},
      {13, 3, 4, 12}));

  gradB.assign(INFINITY);
  const StepReport skipped = optimizer.step({.maxGradNorm = 1});
  expectStepped();
  EXPECT_TRUE(equals(Values{skipped.gradNorm("a"), skipped.gradNorm("b")}, {6, kInf}));
  EXPECT_EQ(optimizer.groupNames(), (std::vector<std::string>{"default", "signs", "layers"}));
}

TYPED_TEST(Groups, EachPairOfAlgorithmsStepsTogetherAsEachDoesAlone) {
  const std::vector<std::string_view> names = algorithmNames();
  Optimizer together(Sgd{});
  std::vector<typename TypeParam::M> mixed, apart;
  // Two rounds, so that every algorithm's tensors lie among all the others'.
  for (size_t i = 0; i < 2 * names.size(); ++i) {
    const std::string name(names[i % names.size()]);
    if (i < names.size()) together.addGroup(name, name, 0.1);
    const auto grad = TypeParam::row(randomValues(i % 5 == 0 ? 8200 : 5, i));
    mixed.push_back(TypeParam::row(randomValues(grad.getWidth(), i + 100)));
    apart.push_back(mixed.back().clone());
    together.add(std::to_string(i), mixed.back(), grad, {.group = name});
    Optimizer alone(name, 0.1);
    alone.add("w", apart.back(), grad);
    alone.step();
    alone.step({.lossScale = 2});
  }
  together.step();
  together.step({.lossScale = 2});
  for (size_t i = 0; i < mixed.size(); ++i) EXPECT_TRUE(equals(mixed[i], valuesOf(apart[i]))) << i;
}

TYPED_TEST(Groups, FollowTheOptimizersScheduleUnlessTheyHaveTheirOwn) {
  Optimizer optimizer(Sgd{1});
  optimizer.addGroup("own", Sgd{2});
  optimizer.setSchedule("own", Schedule::custom(2, [](int64_t s) { return s == 0 ? 3 : 5; }));
  optimizer.setSchedule(Schedule::exponential(0.5));
  const auto value = TypeParam::row({0});
  optimizer.add("w", value, TypeParam::row({1}), {.group = "own"});
  optimizer.addGroup("late", Sgd{8});
  const StepReport first = optimizer.step();
  EXPECT_EQ(first.learningRate("own"), 6);
  optimizer.setLearningRate("own", 4);
  EXPECT_EQ(first.learningRate("own"), 6);
  const StepReport second = optimizer.step();
  EXPECT_TRUE(
      equals(Values{second.learningRate(), second.learningRate("own"), second.learningRate("late")},
             {0.5, 20, 4}));
  EXPECT_TRUE(equals(value, {-26}));
  EXPECT_EQ(optimizer.schedule("late").factor(2), 0.25);
  EXPECT_TRUE(std::isnan(second.gradNorm("w")));
  EXPECT_TRUE(refuses([&] { first.learningRate(); }, {"latest step"}));
  EXPECT_TRUE(refuses([&] { second.gradNorm("x"); }, {"\"x\""}));
  optimizer = Optimizer(Sgd{});
  EXPECT_TRUE(refuses([&] { second.gradNorm("w"); }, {"latest step"}));
}

TYPED_TEST(Groups, NewSettingsKeepTheStateAndAllocateWhatTheyNeed) {
  const TemporaryDirectory directory;
  const auto value = TypeParam::row({0});
  Optimizer optimizer(Sgd{1});
  const Algorithm& settings = optimizer.settings();
  optimizer.add("w", value, TypeParam::row({1}));
  optimizer.step();
  EXPECT_EQ(optimizer.stateBytes(), 0U);
  Values positions;
  for (const double momentum : {0.5, 0.5, 0.25, 0.0}) {
    optimizer.setSettings("default", Sgd{1, momentum});
    optimizer.step();
    positions.push_back(valuesOf(value)[0]);
    EXPECT_EQ(settings.as<Sgd>().momentum, momentum);
  }
  EXPECT_TRUE(equals(positions, {-2, -3.5, -4.875, -5.875}));

  // The state outlives a momentum of 0, in a checkpoint too.
  optimizer.save(directory / "file");
  Optimizer resumed(Sgd{});
  resumed.add("w", value, TypeParam::row({1}));
  resumed.load(directory / "file");
  resumed.setSettings(Sgd{1, 0.5});
  resumed.step();
  EXPECT_TRUE(equals(value, {-7.375}));
}

TYPED_TEST(Groups, SettingsAndOptionsGivenAfterALoadAreUsed) {
  const TemporaryDirectory directory;
  const auto a = TypeParam::row({1}), b = TypeParam::row({1});
  Optimizer optimizer(AdamW{.learningRate = 0.1, .weightDecay = 0.5});
  optimizer.add("a", a, TypeParam::row({0}));
  optimizer.add("b", b, TypeParam::row({0}), {.rateScale = 3, .weightDecay = 0.0});
  optimizer.save(directory / "file");
  optimizer.load(directory / "file");
  optimizer.setSettings(AdamW{.learningRate = 0.1, .weightDecay = 2});
  optimizer.setOptions("b", {.rateScale = 2, .weightDecay = std::nullopt});
  optimizer.step();
  EXPECT_TRUE(near(a, {0.8}, TypeParam::tolerance()));
  EXPECT_TRUE(near(b, {0.6}, TypeParam::tolerance()));
  EXPECT_EQ(optimizer.options("b").group, "default");
  EXPECT_FALSE(optimizer.options("b").weightDecay);
}

TYPED_TEST(Groups, OptionsThatAreNotNamedStayAsTheyAre) {
  const auto bias = TypeParam::row({1});
  Optimizer optimizer(Lamb{.learningRate = 0.1, .epsilon = 0, .weightDecay = 0.5});
  optimizer.add("b", bias, TypeParam::row({1}), {.weightDecay = 0.0, .trustRatio = false});
  optimizer.setOptions("b", {.rateScale = 0.5});
  optimizer.step();
  EXPECT_TRUE(near(bias, {0.95}, TypeParam::tolerance()));
  optimizer.setOptions("b", {.weightDecay = 2});
  optimizer.setOptions("b", {});
  optimizer.step();
  EXPECT_TRUE(near(bias, {0.95 - 0.05 * (1 + 2 * 0.95)}, TypeParam::tolerance()));

  ParameterOptions all = optimizer.options("b");
  all.weightDecay.reset();
  all.rateScale *= 2;
  optimizer.setOptions("b", all);
  const ParameterOptions now = optimizer.options("b");
  EXPECT_TRUE(now.rateScale == 1 && !now.weightDecay && !now.trustRatio);
}

TYPED_TEST(Groups, AChangeThatNamesNoGroupMustReachATensor) {
  const auto value = TypeParam::row({0});
  Optimizer optimizer(Sgd{});
  optimizer.setLearningRate(0.5);  // for the tensors to come
  optimizer.addGroup("body", Sgd{1});
  optimizer.add("w", value, TypeParam::row({1}), {.group = "body"});
  EXPECT_TRUE(refuses([&] { optimizer.setLearningRate(0); }, {"no tensor", "\"body\""}));
  EXPECT_TRUE(refuses([&] { optimizer.setSettings(Sgd{0}); }, {"no tensor", "\"body\""}));
  EXPECT_EQ(optimizer.learningRate(), 0.5);
  optimizer.setSchedule(Schedule().withWarmup(4));
  optimizer.step();
  EXPECT_TRUE(equals(value, {-0.25}));
  optimizer.setSchedule("body", Schedule());
  EXPECT_TRUE(
      refuses([&] { optimizer.setSchedule(Schedule::linear(5)); }, {"of its own", "\"body\""}));
  for (const std::string& group : optimizer.groupNames()) optimizer.setLearningRate(group, 0);
  optimizer.step();
  EXPECT_TRUE(equals(value, {-0.25}));
}

TYPED_TEST(Groups, RefuseBadCallsAndStayAsTheyWere) {
  Optimizer optimizer(Sgd{});
  optimizer.addGroup("tables", SparseMomentum{});
  optimizer.addSparse("plain", TypeParam::zeros(2, 2));
  optimizer.addSparse("lagging", TypeParam::zeros(2, 2), {.group = "tables"});
  const std::string before = snapshotOf(optimizer);
  EXPECT_TRUE(refuses([&] { optimizer.addGroup("tables", Adam{}); }, {"already", "\"tables\""}));
  EXPECT_TRUE(refuses([&] { optimizer.addGroup("", Adam{}); }, {"needs a name"}));
  EXPECT_TRUE(refuses([&] { optimizer.addGroup("\xff", Adam{}); }, {"UTF-8"}));
  EXPECT_TRUE(refuses([&] { optimizer.addGroup("x", Adam{.beta1 = 1}); }, {"beta1"}));
  EXPECT_TRUE(refuses([&] { optimizer.addGroup("x", "adem", 1); }, {"\"adem\""}));
  EXPECT_TRUE(refuses([&] { optimizer.addSparse("t", TypeParam::zeros(1, 1), {.group = "x"}); },
                      {"no group is named \"x\""}));
  EXPECT_TRUE(
      refuses([&] { optimizer.setSettings("tables", Sgd{}); }, {"sparse_momentum, not sgd"}));
  EXPECT_TRUE(refuses([&] { optimizer.setSettings(Sgd{1, 0.9}); }, {"with momentum", "\"plain\""}));
  EXPECT_TRUE(refuses(
      [&] {
        optimizer.setSettings("tables", SparseMomentum{1, 0.9, 0.1});
      },
      {"weightDecay 0.1"}));
  EXPECT_TRUE(
      refuses([&] { optimizer.setOptions("lagging", {.weightDecay = 0.1}); }, {"weightDecay 0.1"}));
  EXPECT_TRUE(refuses([&] { optimizer.setOptions("plain", {.group = "tables"}); }, {"fixed"}));
  EXPECT_TRUE(refuses([&] { optimizer.setOptions("plain", {.rateScale = kNaN}); }, {"rateScale"}));
  EXPECT_TRUE(refuses([&] { optimizer.setSchedule("x", Schedule()); }, {"\"x\""}));
  EXPECT_TRUE(snapshotOf(optimizer) == before);
}

DEVICE_SUITE(StepCounts, AllPlaces);

TYPED_TEST(StepCounts, ALateTensorHasItsOwnBiasCorrection) {
  Optimizer optimizer("adam", 0.1);
  optimizer.setStepCount(9999);
  optimizer.step();
  const auto value = TypeParam::row({0});
  optimizer.add("w", value, TypeParam::row({1}));
  for (int step = 1; step <= 12; ++step) {
    optimizer.step();
    EXPECT_TRUE(near(value, {-0.1 * step}, 3e-6)) << step;
  }
  EXPECT_EQ(optimizer.stepCount("w"), 12);
  EXPECT_EQ(optimizer.stepCount(), 10'012);
}

TYPED_TEST(StepCounts, AreSetForAllWhateverTheOrderOfAdding) {
  const auto a = TypeParam::row({0}), b = TypeParam::row({0}), c = TypeParam::row({0});
  Optimizer optimizer(Adamax{1, 0.5});
  optimizer.add("a", a, TypeParam::row({1}));
  optimizer.setStepCount(2);
  optimizer.add("b", b, TypeParam::row({1}));
  optimizer.add("c", c, TypeParam::row({1}));
  optimizer.setStepCount("c", 1);
  optimizer.step();
  EXPECT_TRUE(near(a, {-0.5 / 0.875}, TypeParam::tolerance()));
  EXPECT_TRUE(near(b, {-0.5 / 0.875}, TypeParam::tolerance()));
  EXPECT_TRUE(near(c, {-0.5 / 0.75}, TypeParam::tolerance()));
  EXPECT_TRUE(refuses([&] { optimizer.setStepCount("c", -1); }, {"step count"}));
}

TEST(BiasCorrection, KeepsItsDigitsAtAnyStep) {
  for (const double beta : {0.0, 0.5, 0.9, 0.999, 1 - 1e-9}) {
    for (const int64_t step : {1L, 2L, 7L, 1000L, 123'456'789L, 1L << 62}) {
      const double exact = -std::expm1(static_cast<double>(step) * std::log1p(beta - 1));
      EXPECT_TRUE(near({StepContext{.step = step}.correction(beta)}, {exact}, 4e-15, 0))
          << beta << " " << step;
    }
  }
}

}  // namespace
}  // namespace gradstep::test
