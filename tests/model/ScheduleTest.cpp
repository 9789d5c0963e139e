#include "support/Support.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(Schedules, FloatPlaces);

TYPED_TEST(Schedules, GiveTheirRatesAndStandStillOnASkippedStep) {
  const std::vector<std::pair<Schedule, Values>> cases{
      {Schedule(), {1, 1}},
      {Schedule().withWarmup(4), {0.25, 0.5, 0.75, 1, 1}},
      {Schedule::cosine(3), {1, 0.75, 0.25, 0, 0}},
      {Schedule::cosine(2, 0.2).withWarmup(2), {0.5, 1, 1, 0.6, 0.2, 0.2}},
      {Schedule::linear(4, 0.2), {1, 0.8, 0.6, 0.4, 0.2, 0.2}},
      {Schedule::polynomial(2, 2), {1, 0.25, 0, 0}},
      {Schedule::step(2, 0.1), {1, 1, 0.1, 0.1, 0.01}},
      {Schedule::exponential(0.5), {1, 0.5, 0.25}},
      {Schedule::custom(3, [](int64_t s) { return 3.0 - static_cast<double>(s); }), {3, 2, 1, 1}}};
  for (const auto& [schedule, factors] : cases) {
    BaseMatrix value = TypeParam::row({0}), grad = TypeParam::row({0});
    Optimizer optimizer("sgd", 2);
    optimizer.setSchedule(schedule);
    optimizer.add("w", value, grad);
    for (size_t step = 0; step < factors.size(); ++step) {
      value.zero();
      for (const float g : {NAN, -0.5F}) {
        grad.assign(g);
        optimizer.step({.lossScale = 1});
      }
      EXPECT_TRUE(near(value, {factors[step]}, 1e-7)) << step;
      EXPECT_NEAR(schedule.factor(static_cast<int64_t>(step)), factors[step], 1e-15);
    }
  }
}

TEST(ScheduleArguments, AreChecked) {
  EXPECT_TRUE(refuses([] { Schedule::cosine(0); }, {"steps", "0"}));
  EXPECT_TRUE(refuses([] { Schedule::linear(5, -1); }, {"finalFactor"}));
  EXPECT_TRUE(refuses([] { Schedule::exponential(1.5); }, {"gamma"}));
  EXPECT_TRUE(refuses([] { Schedule().withWarmup(-1); }, {"warm-up"}));
  EXPECT_TRUE(refuses([] { Schedule::custom(3, [](int64_t s) { return s == 2 ? kNaN : 1; }); },
                      {"factor(2)"}));
  EXPECT_TRUE(
      refuses([] { Schedule::custom(INT64_MAX, [](int64_t) { return 1.0; }); }, {"16777216"}));
}

TYPED_TEST(Schedules, TheLossScalerBacksOffAndGrowsOnTheDevice) {
  const BaseMatrix value = TypeParam::row({0});
  BaseMatrix grad = TypeParam::row({0});
  Optimizer optimizer("sgd", 1);
  optimizer.setLossScaler({.initialScale = 8, .growthInterval = 2, .minScale = 2});
  optimizer.add("w", value, grad);
  const BaseMatrix scale = optimizer.lossScaleMatrix();
  Values scales;
  for (const bool overflows : {false, false, false, true, false, true, true, true, false, false}) {
    overflows ? grad.assign(INFINITY) : grad.copyFrom(scale);
    EXPECT_EQ(optimizer.step().skipped(), overflows);
    scales.push_back(optimizer.lossScale());
  }
  EXPECT_TRUE(equals(scales, {8, 16, 16, 8, 8, 4, 2, 2, 2, 4}));
  EXPECT_TRUE(equals(value, {-6}));
  grad.assign(24);
  EXPECT_EQ(optimizer.step({.lossScale = 3}).gradNorm(), 2);  // one more divisor
  EXPECT_TRUE(equals(value, {-8}));
  EXPECT_TRUE(refuses([&] { optimizer.setLossScaler({.backoffFactor = 2}); }, {"backoffFactor"}));
}

TYPED_TEST(Schedules, OneThatWasMovedFromStaysWhole) {
  Schedule schedule = Schedule::custom(2, [](int64_t s) { return s == 0 ? 2 : 3; });
  const Schedule taken = std::move(schedule);  // NOLINT(performance-move-const-arg)
  const BaseMatrix value = TypeParam::row({0});
  Optimizer optimizer("sgd", 1);
  optimizer.add("w", value, TypeParam::row({1}));
  optimizer.setSchedule(schedule);  // NOLINT(bugprone-use-after-move)
  optimizer.step();
  optimizer.step();
  EXPECT_TRUE(equals(value, {-5}));
  EXPECT_EQ(taken.factor(1), 3);
}

}  // namespace
}  // namespace gradstep::test
