#include "support/TestModel.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(OptimizerTest, AllPlaces);

TYPED_TEST(OptimizerTest, CountsAStepOnceForAllTensors) {
  const auto a = TypeParam::row({1}), b = TypeParam::row({1});
  Optimizer optimizer("adam", 0.1);
  optimizer.add("a", a, TypeParam::row({1}));
  optimizer.add("b", b, TypeParam::row({1}));
  const StepReport report = optimizer.step();
  EXPECT_TRUE(near(a, {0.9}, 1e-6));
  EXPECT_TRUE(near(b, {0.9}, 1e-6));
  EXPECT_FALSE(report.skipped());
  EXPECT_TRUE(std::isnan(report.gradNorm()));
}

TYPED_TEST(OptimizerTest, UnscalesClipsByTheGlobalNormAndZeroes) {
  const auto a = TypeParam::row({0}), b = TypeParam::row({0});
  const auto gradA = TypeParam::row({3 * 1024}), gradB = TypeParam::row({4 * 1024});
  Optimizer optimizer("sgd", 1);
  optimizer.add("a", a, gradA);
  optimizer.add("b", b, gradB);
  const StepReport first = optimizer.step({.maxGradNorm = 1, .lossScale = 1024});
  EXPECT_TRUE(near(a, {-0.6}, TypeParam::tolerance()));
  const StepReport second =
      optimizer.step({.maxGradNorm = 100, .lossScale = 512, .zeroGrad = true});
  EXPECT_TRUE(near(b, {-8.8}, TypeParam::tolerance()));
  EXPECT_TRUE(equals(gradA, {0}));
  EXPECT_TRUE(equals(Values{first.gradNorm(), second.gradNorm()}, {5, 10}));
  EXPECT_EQ(optimizer.step({.maxGradNorm = 1}).gradNorm(), 0);
}

TYPED_TEST(OptimizerTest, ClipsGradientsWhoseSquaresOverflow) {
  const double huge = std::is_same_v<typename TypeParam::T, double> ? 1e307 : 5e37;
  const auto value = TypeParam::row({0, 0});
  Optimizer optimizer("sgd", 1);
  optimizer.add("w", value, TypeParam::row({3 * huge, 4 * huge}));
  EXPECT_FALSE(optimizer.step({.maxGradNorm = 1}).skipped());
  EXPECT_TRUE(near(value, {-0.6, -0.8}, TypeParam::tolerance()));
}

TYPED_TEST(OptimizerTest, StepsManyTensorsOfMixedTypesAndLateArrivals) {
  Optimizer optimizer("sgd", 0.5);
  std::vector<AnyMatrix> values;
  double squares = 0;
  for (size_t i = 0; i < 300; ++i) {
    const Place place{static_cast<ElementType>(i % 4), TypeParam::kPlace.gpu};
    const size_t size = i % 50 == 0 ? 20000 : i % 7;
    values.push_back(place.matrix(1, size, Values(size, 4)));
    optimizer.add(std::to_string(i), values.back(), place.matrix(1, size, Values(size, 2)));
    squares += 4 * static_cast<double>(size);
    if (i == 99) optimizer.step();
  }
  EXPECT_EQ(optimizer.step({.lossScale = 1}).gradNorm(), std::sqrt(squares));
  for (size_t i = 0; i < values.size(); ++i) {
    EXPECT_TRUE(equals(values[i], Values(values[i].getElementCnt(), i < 100 ? 2 : 3))) << i;
  }
}

TYPED_TEST(OptimizerTest, AReportGivesItsOwnStepsNumbersOrThrows) {
  auto grad = TypeParam::row({3});
  std::optional<Optimizer> optimizer(Sgd{});
  optimizer->add("w", TypeParam::row({0}), grad);
  const StepReport old = optimizer->step({.lossScale = 1});
  grad.assign(5);
  for (int step = 0; step < 63; ++step) optimizer->step({.lossScale = 1});
  EXPECT_EQ(old.gradNorm(), 3);
  const StepReport last = optimizer->step({.lossScale = 1});
  optimizer.reset();
  EXPECT_EQ(last.gradNorm(), 5);
  if (TypeParam::kPlace.gpu) {
    EXPECT_TRUE(refuses([&] { old.gradNorm(); }, {"last 64 steps"}));
  } else {
    EXPECT_EQ(old.gradNorm(), 3);
  }
}

TYPED_TEST(OptimizerTest, GivesStateByName) {
  using T = typename TypeParam::T;
  Optimizer optimizer(Adam{.beta1 = 0.5, .beta2 = 0.75});
  optimizer.add("w", TypeParam::zeros(2, 1), TypeParam::matrix(2, 1, {2, 4}));
  optimizer.step();
  EXPECT_TRUE(equals(optimizer.state<T>("w", "m"), {1, 2}));
  EXPECT_TRUE(equals(optimizer.state<T>("w", "v"), {1, 4}));
  EXPECT_EQ(optimizer.state<T>("w", "v").getHeight(), 2U);
  EXPECT_EQ(optimizer.stateBytes(), 4 * sizeof(T));
  EXPECT_TRUE(refuses([&] { optimizer.state("w", "u"); }, {"\"u\"", "m, v"}));
  EXPECT_TRUE(refuses([&] { optimizer.state("x", "m"); }, {"no parameter is named \"x\""}));
  EXPECT_TRUE(refuses([&] { optimizer.state<float16>("w", "m"); }, {"not float16"}));
}

TYPED_TEST(OptimizerTest, RefusesBadParametersAndStaysAsItWas) {
  const auto buffer = TypeParam::zeros(4, 8);
  const auto block = [&](size_t col) { return buffer.subMatrix(0, 4, col, col + 2); };
  const auto fresh = [] { return TypeParam::zeros(4, 2); };
  Optimizer optimizer(Adamax{});
  optimizer.add("a", block(0), block(4));
  optimizer.add("b", block(2), fresh());
  const std::string before = snapshotOf(optimizer);
  EXPECT_TRUE(refuses([&] { optimizer.add("a", fresh(), fresh()); }, {"\"a\"", "already"}));
  EXPECT_TRUE(refuses([&] { optimizer.add("c", block(2), fresh()); }, {"value of \"c\"", "\"b\""}));
  EXPECT_TRUE(refuses([&] { optimizer.add("c", fresh(), block(5)); }, {"grad of \"c\"", "\"a\""}));
  EXPECT_TRUE(refuses([&] { optimizer.add("c", block(6), block(6)); }, {"overlaps"}));
  EXPECT_TRUE(refuses([&] { optimizer.add("c", fresh(), TypeParam::zeros(2, 4)); }, {"2 x 4"}));
  EXPECT_TRUE(refuses([&] { optimizer.add("\xff", fresh(), fresh()); }, {"UTF-8"}));
  EXPECT_TRUE(
      refuses([&] { optimizer.add("c", fresh(), fresh(), {.rateScale = -1}); }, {"rateScale"}));
  EXPECT_TRUE(refuses([&] { optimizer.add("c", fresh(), fresh(), {.weightDecay = 0.1}); },
                      {"adamax has no decay"}));
  EXPECT_TRUE(refuses([&] { optimizer.add("c", fresh(), fresh(), {.shape = {9}}); }, {"[9]"}));
  if (TypeParam::kPlace.gpu) {
    EXPECT_TRUE(
        refuses([&] { optimizer.add("c", CpuMatrix(1, 1), CpuMatrix(1, 1)); }, {"cpu", "gpu:0"}));
  }
  EXPECT_TRUE(snapshotOf(optimizer) == before);
  optimizer.add("c", block(6), fresh());
}

TEST(OptimizerOnTheHost, AStepAllocatesNothing) {
  for (const std::string_view name : algorithmNames()) {
    Optimizer optimizer(name, 0.1);
    const TestModel model(optimizer, {ElementType::kBfloat16, false}, 100003);
    model.run(optimizer, 1, 1);
    const size_t before = allocationCount();
    optimizer.setLearningRate(0.01);
    const bool skipped =
        optimizer.step({.maxGradNorm = 1, .lossScale = 2, .zeroGrad = true}).skipped();
    EXPECT_EQ(allocationCount(), before) << name;
    EXPECT_FALSE(skipped);
  }
}

TEST(OptimizerSettings, AreCheckedWhereTheyAreGiven) {
  EXPECT_EQ(algorithmNames().size(), 26U);
  EXPECT_TRUE(refuses([] { Optimizer("adem", 1); }, {"\"adem\"", "adamw"}));
  EXPECT_TRUE(refuses([] { Optimizer("adam", kNaN); }, {"learningRate", "nan"}));
  EXPECT_TRUE(refuses([] { Optimizer(AdamW{.beta2 = 1}); }, {"beta2", "1"}));

  const std::array<float, 1> fixed{1};
  const CpuMatrix value(1, 1);
  Optimizer optimizer("sgd", 1);
  EXPECT_FALSE(optimizer.step({.maxGradNorm = 1}).skipped());
  optimizer.add("w", value, CpuMatrix(fixed.data(), 1, 1));
  EXPECT_TRUE(refuses([&] { optimizer.setLearningRate(-1); }, {"learningRate", "-1"}));
  EXPECT_TRUE(refuses([&] { optimizer.setLearningRate(1e300); }, {"too large for float"}));
  optimizer.setLearningRate(1e30);
  EXPECT_TRUE(
      refuses([&] { optimizer.add("x", value.clone(), value.clone(), {.rateScale = 1e30}); },
              {"learningRate * rateScale"}));
  EXPECT_TRUE(refuses([&] { optimizer.setStepCount(-1); }, {"step count"}));
  EXPECT_TRUE(refuses([&] { optimizer.step({.maxGradNorm = 0}); }, {"maxGradNorm"}));
  EXPECT_TRUE(refuses([&] { optimizer.step({.lossScale = kInf}); }, {"lossScale"}));
  EXPECT_TRUE(refuses([&] { optimizer.step({.zeroGrad = true}); }, {"\"w\"", "read-only"}));
  optimizer.setLearningRate(0.25);
  Optimizer moved = std::move(optimizer);
  moved.step();
  EXPECT_TRUE(equals(value, {-0.25}));
  EXPECT_EQ(moved.stepCount(), 2);
}

}  // namespace
}  // namespace gradstep::test
