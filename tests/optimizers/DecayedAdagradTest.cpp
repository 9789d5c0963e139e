#include "support/Specs.h"

namespace gradstep::test {
namespace {

const UpdateSpec kUpdate{"decayedAdagradApply",
                         {{"value"}, readOnly("grad"), {"mom"}, positive("accum"), {"lr"}},
                         {{"accumulatedRou", 0.7, {-0.1, 1.5}},
                          fraction("rou", 0.9),
                          {"epsilon", 0.01},
                          rate(),
                          momentum("momentum"),
                          {"decayRate", 0.05},
                          whole("firstTime", 0, {})},
                         calling([](auto& m, const Values& s) {
                           decayedAdagradApply(m[0], m[1], m[2], m[3], m[4], s[0], s[1], s[2], s[3],
                                               s[4], s[5], s[6] != 0);
                         }),
                         perElement([](Values& x, const Values& s) {
                           x[3] = s[0] * x[3] + (s[6] != 0 ? 1 : 1 - s[1]) * x[1] * x[1];
                           x[4] = 1 / std::sqrt(x[3] + s[2]);
                           tail(x[0], x[1], x[2], x[4], s[3], s[4], s[5]);
                         })};
TEST_UPDATE(DecayedAdagrad, kUpdate);

AlgorithmSpec algorithm(double mu, const std::vector<std::string>& states) {
  return {DecayedAdagrad{0.05, 0.9, 0.01, mu, 0.05},
          "decayed_adagrad",
          0.05,
          0.05,
          states,
          perElementStep([=](const Plain& p, double& w, double g, auto& s) {
            g += p.decay * w;
            s[1] = 0.9 * s[1] + (p.t == 1 ? 1 : 0.1) * g * g;
            tail(w, g, s[0], 1 / std::sqrt(s[1] + 0.01), p.rate, mu, 0);
          }),
          mu == 0};
}
TEST_ALGORITHM(DecayedAdagrad, algorithm(0, {"accum"}));
TEST_ALGORITHM(DecayedAdagradMomentum, algorithm(0.8, {"m", "accum"}));

DEVICE_SUITE(DecayedAdagradTest, AllPlaces);

TYPED_TEST(DecayedAdagradTest, ATensorAddedLateHasAFirstStepOfItsOwn) {
  Optimizer optimizer(DecayedAdagrad{.rou = 0.5});
  optimizer.step();
  optimizer.add("late", TypeParam::row({0}), TypeParam::row({4}));
  optimizer.step();
  EXPECT_TRUE(equals(optimizer.state<typename TypeParam::T>("late", "accum"), {16}));
}

TYPED_TEST(DecayedAdagradTest, ASparseRowStartsAtItsFirstTouchAndDecaysWhileIdle) {
  Optimizer optimizer(DecayedAdagrad{.rou = 0.5});
  optimizer.addSparse("table", TypeParam::zeros(2, 1));
  for (int step = 1; step <= 5; ++step) {
    if (step == 2 || step == 5) optimizer.setSparseGrad("table", rowsOf({1}), TypeParam::row({4}));
    optimizer.step();
  }
  const auto accum = optimizer.state<typename TypeParam::T>("table", "accum");
  EXPECT_TRUE(near(accum, {0, 16.0 / 8 + 8}, TypeParam::tolerance()));
}

}  // namespace
}  // namespace gradstep::test
