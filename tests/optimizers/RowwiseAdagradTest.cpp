#include "AdamFormula.h"
#include "support/Specs.h"

namespace gradstep::test {
namespace {

void stepRow(double* w, const double* g, size_t width, double& accum, double rate, double decay) {
  for (size_t i = 0; i < width; ++i) accum += g[i] * g[i] / static_cast<double>(width);
  for (size_t i = 0; i < width; ++i)
    w[i] = w[i] * (1 - rate * decay) - rate * g[i] / (std::sqrt(accum) + 0.01);
}

const AlgorithmSpec kAlgorithm{RowwiseAdagrad{0.1, 0.01, 0.05},
                               "rowwise_adagrad",
                               0.1,
                               0.05,
                               {"accum"},
                               [](Plain& p) {
                                 for (size_t i = 0; i < p.w.size(); i += p.width)
                                   stepRow(&p.w[i], &p.g[i], p.width, p.state[0][i], p.rate,
                                           p.decay);
                               },
                               true};
TEST_ALGORITHM(RowwiseAdagrad, kAlgorithm);

DEVICE_SUITE(RowwiseAdagradTest, AllPlaces);

TYPED_TEST(RowwiseAdagradTest, FollowsTheTrajectoriesOfFbgemm) {
  expectReferenceTrajectory("rowwise_adagrad", TypeParam::kPlace, 3e-6);  // which is in float
}

TYPED_TEST(RowwiseAdagradTest, StepsATableBesideDenseAdamUnderOneClipWithOneNumberARow) {
  constexpr size_t kHeight = 50;
  const bool wide = TypeParam::kPlace.type == ElementType::kDouble;
  const Place narrow{wide ? ElementType::kFloat16 : ElementType::kBfloat16, TypeParam::kPlace.gpu};
  for (const size_t width : Shape{1, 64, 300}) {
    for (const Place place : {TypeParam::kPlace, narrow}) {
      const AnyMatrix table =
          place.matrix(kHeight, width, randomValues(kHeight * width, 1), {1, 3});
      const auto dense = TypeParam::row({1});
      Values expected = valuesOf(table), accum(kHeight);
      double w = 1, m = 0, v = 0;
      Optimizer optimizer(Adam{0.1});
      optimizer.addGroup("tables", RowwiseAdagrad{0.1, 0.01, 0.05});
      optimizer.add("dense", dense, TypeParam::row({3}));
      for (uint64_t step = 1; step <= 3; ++step) {
        const std::vector<int64_t> rows{7, 49, 7, static_cast<int64_t>(step), 7};
        const AnyMatrix gradRows = place.matrix(5, width, randomValues(5 * width, step + 1));
        visitMatrix(table, [&]<class M>(const M& typed) {
          if (step == 1) optimizer.addSparse("table", typed, {.group = "tables"});
          optimizer.setSparseGrad("table", rowsOf(rows), M(gradRows));
        });
        optimizer.step({.maxGradNorm = 2, .lossScale = 0.5});

        Values g(expected.size());
        const Values given = valuesOf(gradRows);
        for (size_t i = 0; i < given.size(); ++i)
          g[static_cast<size_t>(rows[i / width]) * width + i % width] += given[i];
        const double scale = 2 / norm2({3, norm2(g)});
        for (double& x : g) x *= scale;
        for (const size_t row : Shape{7, 49, step})
          stepRow(&expected[row * width], &g[row * width], width, accum[row], 0.1, 0.05);
        w -= 0.1 * adamDirection(3 * scale, m, v, 0.9, 0.999, static_cast<double>(step), 1e-8);
      }
      const bool hasMaster = detail::is16Bit(place.type);
      EXPECT_TRUE(hasMaster ? near(optimizer.readState("table", "master"), expected, 3e-6)
                            : near(table, expected, place.tolerance()));
      EXPECT_TRUE(near(dense, {w}, hasMaster ? 3e-6 : place.tolerance()));
      EXPECT_TRUE(fenceStands(table, {1, 3}));
      if (hasMaster) continue;
      EXPECT_EQ(optimizer.stateBytes(), (kHeight + 2) * sizeof(typename TypeParam::T));
    }
  }
}

TYPED_TEST(RowwiseAdagradTest, ARowOfZerosTakesNoStepEvenWithoutEpsilon) {
  const auto value = TypeParam::filled(2, 2, 1);
  Optimizer optimizer(RowwiseAdagrad{.learningRate = 0.5, .epsilon = 0});
  optimizer.add("w", value, TypeParam::matrix(2, 2, {0, 0, 2, -2}));
  optimizer.step();
  EXPECT_TRUE(near(value, {1, 1, 0.5, 1.5}, TypeParam::tolerance()));
}

}  // namespace
}  // namespace gradstep::test
