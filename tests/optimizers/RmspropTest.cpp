#include "support/Specs.h"

namespace gradstep::test {
namespace {

const UpdateSpec kUpdate{
    "rmspropApply",
    {{"value"}, readOnly("grad"), {"mom"}, positive("meanSquare"), {"mean"}, {"lr"}},
    {{"accumulatedRou", 0.7, {-0.1, 1.5}},
     fraction("rou", 0.9),
     {"epsilon", 0.01},
     rate(),
     momentum("momentum"),
     {"decayRate", 0.05},
     whole("firstTime", 0, {})},
    calling([](auto& m, const Values& s) {
      rmspropApply(m[0], m[1], m[2], m[3], m[4], m[5], s[0], s[1], s[2], s[3], s[4], s[5],
                   s[6] != 0);
    }),
    perElement([](Values& x, const Values& s) {
      x[3] = s[0] * x[3] + (s[6] != 0 ? 1 : 1 - s[1]) * x[1] * x[1];
      x[4] = s[0] * x[4] + (1 - s[1]) * x[1];
      x[5] = 1 / std::sqrt(x[3] - x[4] * x[4] + s[2]);
      tail(x[0], x[1], x[2], x[5], s[3], s[4], s[5]);
    })};
TEST_UPDATE(Rmsprop, kUpdate);

AlgorithmSpec algorithm(double mu, const std::vector<std::string>& states) {
  return {Rmsprop{0.05, 0.9, 0.01, mu, 0.05},
          "rmsprop",
          0.05,
          0.05,
          states,
          perElementStep([=](const Plain& p, double& w, double g, auto& s) {
            g += p.decay * w;
            s[1] = 0.9 * s[1] + (p.t == 1 ? 1 : 0.1) * g * g;
            s[2] = 0.9 * s[2] + 0.1 * g;
            tail(w, g, s[0], 1 / std::sqrt(s[1] - s[2] * s[2] + 0.01), p.rate, mu, 0);
          }),
          mu == 0};
}
TEST_ALGORITHM(Rmsprop, algorithm(0, {"meanSquare", "mean"}));
TEST_ALGORITHM(RmspropMomentum, algorithm(0.8, {"m", "meanSquare", "mean"}));

DEVICE_SUITE(RmspropTest, AllPlaces);

TYPED_TEST(RmspropTest, AConstantGradientNeverMakesTheVarianceNegative) {
  const auto zeros = [] { return TypeParam::zeros(1, 3); };
  const auto value = zeros(), mom = zeros(), meanSquare = zeros(), mean = zeros(), lr = zeros();
  const auto grad = TypeParam::row({3, 7.1, 1234.5});
  for (int step = 1; step <= 1000; ++step) {
    rmspropApply(value, grad, mom, meanSquare, mean, lr, 0.95, 0.95, 1e-6, 0.1, 0, 0, step == 1);
  }
  for (const double w : valuesOf(value)) EXPECT_TRUE(std::isfinite(w) && w < 0) << w;
}

TEST(RmspropStateTest, StaysFloatUnderStochasticRounding) {
  Optimizer optimizer(Rmsprop{}, {Rounding::kStochastic});
  optimizer.add("w", CpuMatrixT<bfloat16>(1, 10), CpuMatrixT<bfloat16>(1, 10));
  EXPECT_EQ(optimizer.stateBytes(), sizeof(float) * 2 * 10);
}

}  // namespace
}  // namespace gradstep::test
