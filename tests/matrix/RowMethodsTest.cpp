// The methods whose loops depend on the shape, against plain loops.

#include <algorithm>

#include "support/Support.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(RowMethods, AllPlaces);

/// Around the sizes of a vector, a warp, a block and a search's stretch.
const std::vector<detail::Extent> kShapes{{1, 1},  {70, 3},  {37, 8},   {300, 10},
                                          {9, 33}, {5, 257}, {3, 1030}, {131, 130}};

TYPED_TEST(RowMethods, SoftmaxAndExtremesMatchPlainLoops) {
  forEachIsa(TypeParam::kPlace, [] {
    for (const auto& [height, width] : kShapes) {
      Values x = randomValues(height * width, width, -40, 0), logs, maxima, minima;
      for (double& each : x)
        each = std::round(each) / 4 + 1000;  // with ties, and a huge exponential
      const auto m = TypeParam::matrix(height, width, x, {1, 3});
      BaseMatrixT<int32_t> best(height, 1, TypeParam::device());
      best.rowArgMax(m);
      const auto found = best.toCpu();
      for (size_t r = 0; r < height; ++r) {
        const std::span row(&x[r * width], width);
        const auto top = std::max_element(row.begin(), row.end());
        EXPECT_EQ(found.getElement(r, 0), top - row.begin());
        maxima.push_back(*top);
        minima.push_back(*std::min_element(row.begin(), row.end()));
        double sum = 0;
        for (const double each : row) sum += std::exp(each - 1000);
        for (const double each : row) logs.push_back(each - 1000 - std::log(sum));
      }
      auto out = TypeParam::matrix(height, width, x, {4, 1});
      auto column = TypeParam::zeros(height, 1);
      column.rowMax(m);
      EXPECT_TRUE(equals(column, maxima));
      column.rowMin(m);
      EXPECT_TRUE(equals(column, minima));
      out.logSoftmax(m);
      EXPECT_TRUE(near(out, logs, TypeParam::tolerance()));
      out.softmax(m);
      for (double& each : logs) each = std::exp(each);
      EXPECT_TRUE(near(out, logs, TypeParam::tolerance(), 0));
      EXPECT_TRUE(fenceStands(out, {4, 1}));
    }
  });
}

TYPED_TEST(RowMethods, TheFirstNanWinsWhereverItIs) {
  forEachIsa(TypeParam::kPlace, [] {
    for (const size_t side : Shape{3, 11, 75}) {
      // Row i has infinities before column i, and NaN there and in its last column.
      auto host = CpuMatrixT<typename TypeParam::T>(side, side);
      for (size_t i = 0; i < side; ++i) {
        host.subMatrix(i, i + 1, 0, i).assign(i % 2 == 0 ? HUGE_VALF : -HUGE_VALF);
        host.setElement(i, i, NAN);
        if (i % 3 == 0) host.setElement(i, side - 1, NAN);
      }
      const auto m = host.to(TypeParam::device());
      auto column = TypeParam::zeros(side, 1), row = TypeParam::zeros(1, side), out = m.clone();
      for (const bool largest : {true, false}) {
        largest ? column.rowMax(m) : column.rowMin(m);
        largest ? row.colMax(m) : row.colMin(m);
        EXPECT_TRUE(equals(column, Values(side, kNaN)));
        EXPECT_TRUE(equals(row, Values(side, kNaN)));
      }
      out.softmax(m);
      EXPECT_TRUE(equals(out, Values(side * side, kNaN)));
      BaseMatrixT<int64_t> best(1, side, TypeParam::device());
      best.rowArgMax(m);
      for (size_t i = 0; i < side; ++i) EXPECT_EQ(best.getElement(0, i), static_cast<int64_t>(i));
    }
  });
}

TYPED_TEST(RowMethods, ALongSoftmaxDoesNotDrift) {
  constexpr size_t kWidth = 1000003;
  auto m = TypeParam::filled(1, kWidth, -0.25);
  m.setElement(0, 5, 0);
  m.softmax(m);
  EXPECT_TRUE(near({m.getElement(0, 5)}, {1 / (1 + (kWidth - 1) * std::exp(-0.25))},
                   TypeParam::kPlace.type == ElementType::kDouble ? 1e-11 : 1e-6, 0));
}

TYPED_TEST(RowMethods, TransposeTakesAnyShape) {
  for (const auto& [height, width] : kShapes) {
    const Values x = randomValues(height * width, 1);
    Values expected;
    for (size_t i = 0; i < x.size(); ++i) expected.push_back(x[i % height * width + i / height]);
    auto out = TypeParam::matrix(width, height, x, {3, 2});
    out.transpose(TypeParam::matrix(height, width, x, {1, 1}));
    EXPECT_TRUE(equals(out, expected));
    EXPECT_TRUE(fenceStands(out, {3, 2}));
  }
}

// Sums of these round, so only the promised order gives the same bits as the plain loop.
TYPED_TEST(RowMethods, RepeatedIndicesAreAddedInTheirOrder) {
  using T = typename TypeParam::T;
  constexpr size_t kCount = 70001, kHeight = 50, kWidth = 3;  // more than one batch
  const Values rows = randomValues(kCount * kWidth, 1, -1e9, 1e9),
               picks = randomValues(kCount, 2, 0, 1);
  const Values start = randomValues(kHeight * kWidth, 3);
  std::vector<int64_t> indices;
  Values sums = start, selected;
  for (size_t i = 0; i < kCount; ++i) {
    const auto row = static_cast<size_t>(picks[i] * picks[i] * (kHeight - 1));
    indices.push_back(static_cast<int64_t>(row));
    for (size_t k = 0; k < kWidth; ++k) {
      sums[row * kWidth + k] = T(sums[row * kWidth + k]) + T(rows[i * kWidth + k]);
      selected.push_back(start[row * kWidth + k]);
    }
  }
  auto matrix = TypeParam::matrix(kCount, kWidth, rows, {1, 1});
  const auto added = [&] {
    auto table = TypeParam::matrix(kHeight, kWidth, start, {1, 2});
    table.addToRows(matrix, rowsOf<int32_t>(indices, TypeParam::device()));
    EXPECT_TRUE(fenceStands(table, {1, 2}));
    return valuesOf(table);
  };
  EXPECT_TRUE(equals(added(), sums));
  if (!TypeParam::kPlace.gpu) {
    EXPECT_TRUE(sameOnAnyThreads(added));
  }
  matrix.selectRows(TypeParam::matrix(kHeight, kWidth, start, {1, 2}), rowsOf(indices));
  EXPECT_TRUE(equals(matrix, selected));
  EXPECT_TRUE(fenceStands(matrix, {1, 1}));
}

TYPED_TEST(RowMethods, ABadIndexWritesNothing) {
  auto table = TypeParam::filled(3, 2, 1), rows = TypeParam::filled(2, 2, 5);
  for (const Device device : {Device::cpu(), TypeParam::device()}) {
    for (const int64_t bad : {int64_t{-1}, int64_t{3}, int64_t{1} << 32}) {
      const auto indices = rowsOf({0, bad}, device);
      const std::string words =
          detail::concat({"indices[1] is ", bad, ", but the table has 3 rows"});
      EXPECT_TRUE(refuses([&] { rows.selectRows(table, indices); }, {"selectRows", words}));
      EXPECT_TRUE(refuses([&] { table.addToRows(rows, indices); }, {"addToRows", words}));
    }
  }
  EXPECT_TRUE(refuses([&] { rows.selectRows(table, rowsOf({0})); }, {"must be 1 x 2"}));
  EXPECT_TRUE(refuses([&] { table.addToRows(table, rowsOf({2, 1, 0})); }, {"overlaps"}));
  auto ids = rowsOf({1, 0}, TypeParam::device()).reshaped(2, 1);
  EXPECT_TRUE(refuses([&] { ids.selectRows(ids.clone(), ids); }, {"indices", "overlaps"}));
  EXPECT_TRUE(refuses([&] { ids.rowArgMax(table); }, {"rowArgMax", "must be 3 x 1"}));
  EXPECT_TRUE(refuses([&] { ids.rowArgMax(TypeParam::zeros(2, 0)); }, {"no largest element"}));
  EXPECT_TRUE(equals(table, Values(6, 1)));
  EXPECT_TRUE(equals(rows, Values(4, 5)));
}

TEST(RowMethodsOnThreads, GiveTheSameBits) {
  const BaseMatrix m = On<float, false>::matrix(3001, 75, randomValues(size_t{3001} * 75, 1));
  EXPECT_TRUE(sameOnAnyThreads([&] {
    BaseMatrix out = m.clone();
    out.logSoftmax(out);
    out.softmax(out);
    out.pow(out, 0.3);
    out.tanh(out);
    return valuesOf(out);
  }));
}

TEST(GpuIndices, CannotServeATableOnTheHost) {
  REQUIRE_GPU();
  CpuMatrix table(1, 1);
  EXPECT_TRUE(refuses([&] { table.addToRows(table.clone(), rowsOf({0}, Device::gpu())); },
                      {"indices is on gpu:0", "table is on cpu"}));
}

}  // namespace
}  // namespace gradstep::test
