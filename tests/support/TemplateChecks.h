#pragma once

#include "support/Support.h"

// Checks of the apply templates on a user's functors. A plain C++ file runs them on the CPU, and a
// .cu file on a GPU.
namespace gradstep::test {

struct Affine {
  static constexpr bool kRunsOnGpu = true;
  template <class T>
  GRADSTEP_HD void operator()(T& a, T b, T gain, bfloat16 shift) const {
    a = (a + b) * gain + shift;
  }
};

struct WeightedGap {
  static constexpr bool kRunsOnGpu = true;
  template <class T>
  GRADSTEP_HD T operator()(T b, T c, T ofRow, int32_t ofColumn) const {
    return (b - c) * ofRow + T(ofColumn);
  }
};

struct Itself {
  static constexpr bool kRunsOnGpu = true;
  template <class T>
  GRADSTEP_HD T operator()(T x) const {
    return x;
  }
};

struct IsPositive {
  static constexpr bool kRunsOnGpu = true;
  GRADSTEP_HD bool operator()(double x) const { return x > 0; }
};

/// As one might write for std::accumulate.
struct AddSquare {
  static constexpr bool kRunsOnGpu = true;
  GRADSTEP_HD double operator()(double sum, double x) const { return sum + x * x; }
};

struct LargerNumber {
  static constexpr bool kRunsOnGpu = true;
  GRADSTEP_HD double operator()(double a, double b) const { return fmax(a, b); }
};

struct Times {
  static constexpr bool kRunsOnGpu = true;
  GRADSTEP_HD double operator()(double a, double b) const { return a * b; }
};

/// Rows shorter than a vector, rows across the end of a buffer, and enough rows for several
/// threads.
inline std::vector<detail::Extent> awkwardShapes() {
  return {{0, 3},   {3, 0},    {1, 1},    {1, 9},     {9, 1},    {5, 8},    {7, 33},
          {700, 3}, {2500, 1}, {3, 2500}, {1, 40001}, {128, 10}, {130, 300}};
}

/// Small whole numbers, whose sums are exact in any order.
inline Values wholeValues(size_t count, uint64_t seed) {
  Values values = randomValues(count, seed, -9, 9);
  for (double& x : values) x = std::round(x);
  return values;
}

template <class P>
void checkBroadcasts() {
  for (const auto& [height, width] : awkwardShapes()) {
    for (const Layout layout : {Layout{}, Layout{1, 3}, Layout{4, 4}}) {
      SCOPED_TRACE(detail::concat({height, " x ", width, ", gap ", layout.gap}));
      const Values a = wholeValues(height * width, 1), b = wholeValues(a.size(), 2);
      const Values row = wholeValues(width, 3), column = wholeValues(height, 4);
      Values expected;
      for (size_t i = 0; i < a.size(); ++i)
        expected.push_back((a[i] + b[i]) * row[i % width] + column[i / width]);
      auto matrix = P::matrix(height, width, a, layout);
      matrix.applyQuaternary(
          Affine{}, P::matrix(height, width, b), P::matrix(1, width, row, layout).asRowVector(),
          On<bfloat16, P::kPlace.gpu>::matrix(height, 1, column, layout).asColVector());
      EXPECT_TRUE(equals(matrix, expected));
      EXPECT_TRUE(fenceStands(matrix, layout));
    }
  }
}

template <class P>
void checkFolds() {
  for (const auto& [height, width] : awkwardShapes()) {
    for (const Layout layout : {Layout{}, Layout{1, 3}}) {
      SCOPED_TRACE(detail::concat({height, " x ", width, ", gap ", layout.gap}));
      const Values b = wholeValues(height * width, 1), c = wholeValues(b.size(), 2);
      const Values ofRows = wholeValues(height, 3), ofColumns = wholeValues(width, 4);
      Values rowSums(height), columnMinima(width, kInf);
      double sum = 0;
      int64_t positives = 0;
      for (size_t i = 0; i < b.size(); ++i) {
        const double term = (b[i] - c[i]) * ofRows[i / width] + ofColumns[i % width];
        rowSums[i / width] += term;
        columnMinima[i % width] = std::min(columnMinima[i % width], term);
        sum += term;
        positives += b[i] > 0 ? 1 : 0;
      }
      const auto left = P::matrix(height, width, b, layout), right = P::matrix(height, width, c);
      const auto weights = P::matrix(height, 1, ofRows, layout).asColVector();
      const auto shifts =
          rowsOf<int32_t>({ofColumns.begin(), ofColumns.end()}, P::device()).asRowVector();
      auto column = P::matrix(height, 1, Values(height, kNaN), layout);
      auto row = P::matrix(1, width, Values(width, kNaN), layout);
      column.applyRow(aggregate::Sum{}, WeightedGap{}, left, right, weights, shifts);
      row.applyCol(aggregate::Min{}, WeightedGap{}, left, right, weights, shifts);
      EXPECT_TRUE(equals(column, rowSums));
      EXPECT_TRUE(equals(row, columnMinima));
      EXPECT_TRUE(fenceStands(column, layout));
      EXPECT_EQ(left.fold(aggregate::Sum{}, WeightedGap{}, right, weights, shifts), sum);
      EXPECT_EQ(left.fold(aggregate::Sum{}, IsPositive{}), positives);
    }
  }
}

template <class P>
void checkCombiners() {
  const auto m = P::matrix(2, 3, {0.5, -4, 3, 2, kNaN, 1});
  auto column = P::zeros(2, 1);
  column.applyRow(aggregate::By{1, Times{}}, Itself{}, m);
  EXPECT_TRUE(equals(column, {-6, kNaN}));
  column.applyRow(aggregate::Max{}, Itself{}, m);
  EXPECT_TRUE(equals(column, {3, kNaN}));

  EXPECT_EQ(m.fold(aggregate::By{kNaN, LargerNumber{}}, Itself{}), 3);

  // Whole numbers stay exact, and sums of floats are taken in double.
  constexpr int64_t kBig = int64_t{1} << 60;
  const auto whole = rowsOf({-kBig, -kBig - 1, -kBig - 2}, P::device());
  EXPECT_EQ(whole.fold(aggregate::Max{}, Itself{}), -kBig);
  EXPECT_EQ(whole.fold(aggregate::Sum{}, Itself{}), -3 * kBig - 3);
  EXPECT_EQ(P::row({0x1p30, 1, 1}).fold(aggregate::Sum{}, Itself{}), 0x1p30 + 2);
  BaseMatrixT<int32_t> counts(1, 3, P::device());
  counts.applyCol(aggregate::Sum{}, IsPositive{}, m);
  EXPECT_EQ(counts.getElement(0, 0), 2);
  EXPECT_EQ(counts.getElement(0, 1), 0);
  counts.applyCol(aggregate::Max{}, Itself{}, whole);
  EXPECT_EQ(counts.getElement(0, 0), INT32_MIN);
}

template <class P>
void checkTemplateRefusals() {
  auto m = P::filled(2, 2, 1);
  auto column = P::filled(2, 1, 7);
  const auto shift = On<bfloat16, P::kPlace.gpu>::zeros(2, 2);
  const aggregate::Sum sum;
  EXPECT_TRUE(refuses([&] { m.applyQuaternary(Affine{}, m, column.asRowVector(), shift); },
                      {"applyQuaternary", "c is 2 x 1", "must be 1 x 2"}));
  EXPECT_TRUE(refuses([&] { m.applyQuaternary(Affine{}, m, column, shift); }, {"c is 2 x 1"}));
  EXPECT_TRUE(refuses([&] { m.apply(Affine{}, m, m.subRowMatrix(0, 1).asRowVector(), shift); },
                      {"overlaps"}));
  EXPECT_TRUE(refuses([&] { column.applyCol(sum, Itself{}, m); }, {"applyCol", "must be 1 x 2"}));
  EXPECT_TRUE(refuses([&] { m.subMatrix(0, 2, 0, 1).applyRow(sum, Itself{}, m); }, {"overlaps"}));
  EXPECT_TRUE(refuses([&] { column.applyRow(sum, Times{}, m, column); }, {"c is 2 x 1", "b is"}));
  EXPECT_TRUE(refuses(
      [&] {
        column.applyRow(aggregate::By{2, Times{}}, Itself{}, m);
      },
      {"applyRow", "start is 2", "gives 4"}));
  EXPECT_TRUE(refuses([&] { m.fold(aggregate::By{0, AddSquare{}}, Itself{}); }, {"into the term"}));
  EXPECT_TRUE(equals(m, Values(4, 1)));
  EXPECT_TRUE(equals(column, {7, 7}));
}

}  // namespace gradstep::test
