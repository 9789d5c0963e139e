#include "support/Specs.h"

namespace gradstep::test {
namespace {

/// Returns the effective rate.
double wngrad(Values& w, const Values& g, double& b, double eta, double epsilon) {
  b += norm2(g) * norm2(g) / b;
  for (size_t i = 0; i < w.size(); ++i) w[i] += eta / (b + epsilon) * g[i];
  return eta / (b + epsilon);
}

const OperandSpec kSeqB{"seqB", true, true, true};
const std::vector<ScalarSpec> kScalars{{"learningRate", -2, {}, ScalarSpec::Kind::kRate},
                                       {"epsilon", 0.01}};

const UpdateSpec kUpdate{
    "wngradApply",
    {{"value"}, readOnly("grad"), kSeqB},
    kScalars,
    calling([](auto& m, const Values& s) { wngradApply(m[0], m[1], m[2], s[0], s[1]); }),
    [](std::vector<Values>& x, const Values& s) { wngrad(x[0], x[1], x[2][0], s[0], s[1]); }};
TEST_UPDATE(Wngrad, kUpdate);

const AlgorithmSpec kAlgorithm{Wngrad{2, 0.01},
                               "wngrad",
                               2,
                               0,
                               {"b"},
                               [](Plain& p) { wngrad(p.w, p.g, p.b, -p.rate, 0.01); },
                               true};
TEST_ALGORITHM(Wngrad, kAlgorithm);

DEVICE_SUITE(WngradTest, AllPlaces);

TYPED_TEST(WngradTest, FillsEitherOptionalOutput) {
  for (const int wanted : {1, 2, 3}) {
    const auto value = TypeParam::row({1, 1});
    auto effectiveLr = TypeParam::row({kNaN});
    auto update = TypeParam::row({kNaN, kNaN});
    wngradApply(value, TypeParam::row({3, 4}), TypeParam::row({5}), -1, 0,
                wanted != 2 ? &effectiveLr : nullptr, wanted != 1 ? &update : nullptr);
    EXPECT_TRUE(near(value, {0.7, 0.6}, TypeParam::tolerance()));
    EXPECT_TRUE(near(effectiveLr, {wanted != 2 ? -0.1 : kNaN}, TypeParam::tolerance()));
    EXPECT_TRUE(near(update, wanted != 1 ? Values{-0.3, -0.4} : Values{kNaN, kNaN},
                     TypeParam::tolerance()));
  }
}

TYPED_TEST(WngradTest, ARateBeyondTheTypesRangeStillGivesItsStep) {
  const auto value = TypeParam::row({0, 1});
  wngradApply(value, TypeParam::row({2e-38, 0}), TypeParam::row({2e-38}), -100, 0);
  EXPECT_TRUE(near(value, {-50, 1}, TypeParam::tolerance()));
}

TYPED_TEST(WngradTest, RefusesBadOutputs) {
  auto value = TypeParam::row({1, 1});
  auto b = TypeParam::row({5});
  const auto grad = TypeParam::row({3, 4});
  EXPECT_TRUE(
      refuses([&] { wngradApply(value, grad, b, -1, 0, &b); }, {"effectiveLr", "overlaps"}));
  EXPECT_TRUE(
      refuses([&] { wngradApply(value, grad, b, -1, 0, &value); }, {"effectiveLr", "1 x 1"}));
  EXPECT_TRUE(refuses([&] { wngradApply(value, grad, b, -1, 0, nullptr, &value); },
                      {"update", "overlaps"}));
  EXPECT_TRUE(equals(value, {1, 1}));
}

TEST(WngradScalarTest, MustBePositiveOnTheCpu) {
  using P = On<float, false>;
  for (const double b : {0.0, -1.0, kNaN}) {
    EXPECT_TRUE(refuses([&] { wngradApply(P::row({1}), P::row({1}), P::row({b}), -1); },
                        {"seqB", "above 0"}));
  }
}

TYPED_TEST(WngradTest, TheSparseFormIsTheDenseOneOnSummedRows) {
  constexpr size_t kWidth = 300;
  const std::vector<int64_t> rows{7, 2, 7, 0, 7, 2};
  const Values gradRows = randomValues(rows.size() * kWidth, 1);
  Values start = randomValues(9 * kWidth, 2);
  start[kWidth] = kNaN;  // in a row that must not be read
  Values dense(start.size());
  for (size_t i = 0; i < gradRows.size(); ++i) {
    dense[static_cast<size_t>(rows[i / kWidth]) * kWidth + i % kWidth] += gradRows[i];
  }
  Values expected = start;
  double b = 3;
  wngrad(expected, dense, b, -20, 1e-5);

  const auto expectMatch = [&](const auto& indices) {
    const auto value = TypeParam::matrix(9, kWidth, start, {1, 2});
    const auto seqB = TypeParam::row({3});
    sparseWngradApply(value, TypeParam::matrix(rows.size(), kWidth, gradRows, {0, 1}), indices,
                      seqB, -20);
    EXPECT_TRUE(near(value, expected, TypeParam::tolerance()));
    EXPECT_TRUE(near(seqB, {b}, TypeParam::tolerance()));
    EXPECT_TRUE(fenceStands(value, {1, 2}));
  };
  expectMatch(rowsOf<int32_t>(rows, TypeParam::device()));
  expectMatch(rowsOf<int64_t>(rows).reshaped(rows.size(), 1));
}

TYPED_TEST(WngradTest, TheSparseFormChecksRowsAndShapesFirst) {
  const auto table = TypeParam::filled(4, 3, 1);
  const auto b = TypeParam::row({1});
  const auto apply = [&](const std::vector<int64_t>& rows, size_t height, size_t width) {
    sparseWngradApply(table, TypeParam::filled(height, width, 1), rowsOf(rows, TypeParam::device()),
                      b, -1);
  };
  EXPECT_TRUE(refuses(
      [&] {
        apply({0, 4}, 2, 3);
      },
      {"sparseWngradApply", "rows[1] is 4", "4 rows"}));
  EXPECT_TRUE(refuses([&] { apply({-1, 0}, 2, 3); }, {"rows[0] is -1"}));
  EXPECT_TRUE(refuses([&] { apply({0, 1}, 2, 2); }, {"grad is 2 x 2", "2 x 3"}));
  EXPECT_TRUE(refuses([&] { apply({0}, 2, 3); }, {"grad is 2 x 3", "1 x 3"}));
  apply({}, 0, 3);
  EXPECT_TRUE(equals(table, Values(12, 1)));
  EXPECT_TRUE(equals(b, {1}));
}

}  // namespace
}  // namespace gradstep::test
