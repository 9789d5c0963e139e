#include "support/Specs.h"

namespace gradstep::test {
namespace {

const UpdateSpec kUpdate{
    "adagradApply",
    {{"value"}, readOnly("grad"), {"mom"}, {"accumBuffer", false, true}, positive("accum"), {"lr"}},
    {{"epsilon", 0.01}, rate(), momentum("momentum"), {"decayRate", 0.05}},
    calling([](auto& m, const Values& s) {
      adagradApply(m[0], m[1], m[2], m[3], m[4], m[5], s[0], s[1], s[2], s[3]);
    }),
    perElement([](Values& x, const Values& s) {
      x[4] += x[1] * x[1];
      x[5] = 1 / std::sqrt(x[3] + x[4] + s[0]);
      tail(x[0], x[1], x[2], x[5], s[1], s[2], s[3]);
    })};
TEST_UPDATE(Adagrad, kUpdate);

AlgorithmSpec algorithm(double mu, const std::vector<std::string>& states) {
  return {Adagrad{0.1, 0.01, mu, 0.05},
          "adagrad",
          0.1,
          0.05,
          states,
          perElementStep([=](const Plain& p, double& w, double g, auto& s) {
            g += p.decay * w;
            s[1] += g * g;
            tail(w, g, s[0], 1 / std::sqrt(s[1] + 0.01), p.rate, mu, 0);
          }),
          mu == 0};
}
TEST_ALGORITHM(Adagrad, algorithm(0, {"accum"}));
TEST_ALGORITHM(AdagradMomentum, algorithm(0.8, {"m", "accum"}));

DEVICE_SUITE(AdagradTest, AllPlaces);

TYPED_TEST(AdagradTest, FollowsTheTrajectoryOfOptax) {
  expectReferenceTrajectory("adagrad", TypeParam::kPlace);
}

TYPED_TEST(AdagradTest, AZeroDenominatorMeansNoStep) {
  const auto value = TypeParam::row({1, 1});
  const auto lr = TypeParam::row({7, 7});
  const auto zeros = [] { return TypeParam::zeros(1, 2); };
  adagradApply(value, TypeParam::row({0, 2}), zeros(), zeros(), zeros(), lr, 0, 0.1, 0, 0);
  EXPECT_TRUE(near(value, {1, 0.9}, TypeParam::tolerance()));
  EXPECT_TRUE(equals(lr, {0, 0.5}));
}

TYPED_TEST(AdagradTest, DuplicateRowsAreSummedBeforeTheyAreSquared) {
  const auto table = TypeParam::filled(3, 1, 1);
  Optimizer optimizer(Adagrad{.learningRate = 0.1, .epsilon = 0});
  optimizer.addSparse("table", table);
  optimizer.setSparseGrad("table", rowsOf({2, 2}), TypeParam::matrix(2, 1, {3, 4}));
  optimizer.step();
  EXPECT_TRUE(equals(optimizer.state<typename TypeParam::T>("table", "accum"), {0, 0, 49}));
  EXPECT_TRUE(near(table, {1, 1, 0.9}, TypeParam::tolerance()));
}

}  // namespace
}  // namespace gradstep::test
