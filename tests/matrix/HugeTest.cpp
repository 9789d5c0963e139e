#include "support/Support.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(Huge, FloatPlaces);

// Each takes 9 GB of memory, and more address space that it never writes.
constexpr size_t kCount = (size_t{1} << 31) + 5;

Values lastSix(const BaseMatrix& m) { return valuesOf(m.subMatrix(0, 1, kCount - 6, kCount)); }

TYPED_TEST(Huge, UpdatesReachPast2To31Elements) {
  const BaseMatrix value = TypeParam::zeros(1, kCount);
  const BaseMatrix grad = TypeParam::zeros(1, kCount);
  grad.subMatrix(0, 1, kCount - 4, kCount).assign(1);
  sgdApply(value, grad, 1);
  EXPECT_TRUE(equals(lastSix(value), {0, 0, -1, -1, -1, -1}));
  wngradApply(value, grad, TypeParam::row({2}), -4, 0);

  Optimizer optimizer("sgd", 2);
  optimizer.add("w", value, grad);
  EXPECT_EQ(optimizer.step({.maxGradNorm = 1}).gradNorm(), 2);
  EXPECT_TRUE(equals(lastSix(value), {0, 0, -3, -3, -3, -3}));
}

TYPED_TEST(Huge, ReductionsReachPast2To31Elements) {
  const BaseMatrix ones = TypeParam::filled(1, kCount, 1);
  ones.subMatrix(0, 1, kCount - 1, kCount).assign(3);
  EXPECT_EQ(ones.getSum(), kCount + 2);
  EXPECT_EQ(ones.getAbsSum(), kCount + 2);
  EXPECT_EQ(ones.dot(ones), kCount + 8);
  EXPECT_EQ(ones.getAbsMax(), 3);
  EXPECT_EQ(ones.getMax(), 3);
  EXPECT_EQ(ones.getElement(0, kCount - 1), 3);
  BaseMatrixT<int64_t> best(1, 1, ones.device());
  best.rowArgMax(ones);
  EXPECT_EQ(best.getElement(0, 0), int64_t{kCount - 1});
  EXPECT_TRUE(
      refuses([&] { BaseMatrixT<int32_t>(1, 1, ones.device()).rowArgMax(ones); }, {"int32"}));
}

TYPED_TEST(Huge, RowMethodsReachPast2To31Elements) {
  BaseMatrix m = TypeParam::zeros(1, kCount);
  m.addColVector(TypeParam::row({2}));
  EXPECT_TRUE(equals(lastSix(m), Values(6, 2)));
  m.logSoftmax(m);
  EXPECT_TRUE(near(lastSix(m), Values(6, -std::log(kCount)), 1e-6));
  BaseMatrix last = TypeParam::zeros(1, 1);
  const auto index = rowsOf({kCount - 1});
  m.setElement(0, kCount - 1, 1);
  m.reshaped(kCount, 1).addToRows(TypeParam::row({2}), index);
  last.selectRows(m.reshaped(kCount, 1), index);
  EXPECT_TRUE(equals(last, {3}));
}

}  // namespace
}  // namespace gradstep::test
