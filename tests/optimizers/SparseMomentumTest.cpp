#include <random>

#include "support/Specs.h"

namespace gradstep::test {
namespace {

const UpdateSpec kUpdate{
    "sparseMomentumApply",
    {{"value"}, readOnly("grad"), {"momU"}, {"momV"}},
    {{"alpha", 1.5, {0, -1}}, {"beta", 0.9, {0, -1}}, {"gamma", 1.1}, {"tau", -0.5, {}}, rate()},
    calling([](auto& m, const Values& s) {
      sparseMomentumApply(m[0], m[1], m[2], m[3], s[0], s[1], s[2], s[3], s[4]);
    }),
    perElement([](Values& x, const Values& s) {
      x[2] -= s[0] * s[2] * s[4] * x[1];
      x[3] += s[3] * s[0] * s[2] * s[4] * x[1];
      x[0] = (s[3] / s[1] + 1 / s[0]) * x[2] + x[3] / s[1];
    })};
TEST_UPDATE(SparseMomentum, kUpdate);

const AlgorithmSpec kAlgorithm{SparseMomentum{0.1, 0.8, 0.05},
                               "sparse_momentum",
                               0.1,
                               0.05,
                               {"m"},
                               perElementStep([](const Plain& p, double& w, double g, auto& s) {
                                 tail(w, g, s[0], 1, p.rate, 0.8, p.decay);
                               }),
                               true};
TEST_ALGORITHM(SparseMomentum, kAlgorithm);

DEVICE_SUITE(SparseMomentumTest, AllPlaces);

TYPED_TEST(SparseMomentumTest, FollowsTheTrajectoryOfPyTorch) {
  expectReferenceTrajectory("sparse_momentum", TypeParam::kPlace);
}

TYPED_TEST(SparseMomentumTest, ARowLeftAloneCatchesUpWithDenseMomentum) {
  const auto value = TypeParam::row({0});
  const auto u = TypeParam::row({0});
  const auto v = TypeParam::row({0});
  double alpha = 1;
  double tau = -1;
  for (int batch = 1; batch <= 4; ++batch) {
    tau += 1 / alpha;
    alpha /= 0.9;
    if (batch == 2 || batch == 3) continue;
    sparseMomentumApply(value, TypeParam::row({batch == 1 ? 1.0 : 0.0}), u, v, alpha, 1, 1, tau,
                        0.1);
  }
  EXPECT_TRUE(near(value, {-0.3439}, TypeParam::tolerance()));
}

TYPED_TEST(SparseMomentumTest, OptimizerCatchesUpTheRowsItIsAskedFor) {
  const auto table = TypeParam::zeros(2, 1);
  Optimizer optimizer(SparseMomentum{0.1, 0.9});
  optimizer.addSparse("table", table);
  optimizer.setSparseGrad("table", rowsOf({0, 1}), TypeParam::filled(2, 1, 1));
  for (int step = 0; step < 4; ++step) optimizer.step();
  optimizer.setStepCount(1000);  // which adds no idle steps
  optimizer.catchUp("table", rowsOf({1, 1}, TypeParam::device()));
  EXPECT_TRUE(near(table, {-0.1, -0.3439}, TypeParam::tolerance()));
  optimizer.catchUp();
  optimizer.catchUp();
  EXPECT_TRUE(near(table, {-0.3439, -0.3439}, TypeParam::tolerance()));
}

TYPED_TEST(SparseMomentumTest, SettingTheStepCountAddsNoIdleSteps) {
  const auto table = TypeParam::zeros(1, 1);
  Optimizer optimizer(SparseMomentum{0.1, 0.9});
  optimizer.addSparse("table", table);
  optimizer.setSparseGrad("table", rowsOf({0}), TypeParam::row({1}));
  optimizer.step();
  optimizer.setStepCount(0);
  optimizer.setStepCount(1000);
  optimizer.catchUp();
  EXPECT_TRUE(near(table, {-0.1}, TypeParam::tolerance()));
}

TYPED_TEST(SparseMomentumTest, ASparseTableCannotHaveDecay) {
  Optimizer optimizer(SparseMomentum{.weightDecay = 0.1});
  EXPECT_TRUE(refuses([&] { optimizer.addSparse("table", TypeParam::zeros(2, 2)); },
                      {"sparse_momentum", "weightDecay 0.1"}));
}

DEVICE_SUITE(SparseMomentumInFloat, FloatPlaces);

TYPED_TEST(SparseMomentumInFloat, StaysWithDenseMomentumFor10000Steps) {
  constexpr size_t kRows = 100;
  constexpr size_t kWidth = 4;
  const auto table = TypeParam::zeros(kRows, kWidth);
  const auto gradRows = TypeParam::zeros(5, kWidth);
  Optimizer optimizer(SparseMomentum{0.01, 0.9});
  optimizer.addSparse("table", table);
  Values w(kRows * kWidth);
  Values m(w.size());
  std::mt19937_64 random(1);
  std::normal_distribution<float> normal;
  for (int step = 0; step < 10000; ++step) {
    std::vector<int64_t> rows;
    Values sparse;
    Values dense(w.size());
    for (size_t i = 0; i < 5; ++i) {
      const size_t row = random() % kRows;
      rows.push_back(static_cast<int64_t>(row));
      for (size_t col = 0; col < kWidth; ++col)
        dense[row * kWidth + col] += sparse.emplace_back(normal(random));
    }
    for (size_t i = 0; i < w.size(); ++i) tail(w[i], dense[i], m[i], 1, 0.01, 0.9, 0);
    setValues(gradRows, sparse);
    optimizer.setSparseGrad("table", rowsOf(rows), gradRows);
    optimizer.step();
  }
  optimizer.catchUp();
  const Values actual = valuesOf(table);
  for (size_t i = 0; i < w.size(); ++i) ASSERT_NEAR(actual[i], w[i], 1e-4);
}

TYPED_TEST(SparseMomentumInFloat, TheFunctionRefusesADriverThatNeverRestarts) {
  const auto value = TypeParam::row({0}), u = TypeParam::row({0}), v = TypeParam::row({0});
  double alpha = 1, tau = -1, w = 0, m = 0;
  const auto drive = [&] {
    for (int batch = 0; batch < 200; ++batch) {
      tau += 1 / alpha;
      alpha /= 0.9;
      sparseMomentumApply(value, TypeParam::row({1}), u, v, alpha, 1, 1, tau, 0.1);
      tail(w, 1, m, 1, 0.1, 0.9, 0);
    }
  };
  EXPECT_TRUE(refuses(drive, {"alpha", "restart"}));
  EXPECT_TRUE(near(value, {w}, 1e-3));
}

TEST(SparseMomentumOnTheHost, TheFunctionRefusesAMomVThatWouldWipeTheValue) {
  using P = On<float, false>;
  const auto value = P::row({0, 3});
  const auto firstStep = [&](const BaseMatrix& momV) {
    sparseMomentumApply(value, P::row({1, 1}), P::row({0, 0}), momV, 1 / 0.9, 1, 1, 0, 0.1);
  };
  EXPECT_TRUE(refuses([&] { firstStep(P::row({0, 0})); }, {"momV", "copy of value"}));
  firstStep(value.clone());
  EXPECT_TRUE(near(value, {-0.1, 2.9}, 1e-6));
}

}  // namespace
}  // namespace gradstep::test
