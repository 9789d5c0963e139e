// remove and resize.

#include "support/TestModel.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(Reshaping, AllPlaces);

TYPED_TEST(Reshaping, ARemovedTensorIsLeftAloneAndItsNameAndMemoryAreFree) {
  const auto a = TypeParam::row({0}), b = TypeParam::row({0}), gradA = TypeParam::row({3});
  Optimizer optimizer("adam", 0.1);
  optimizer.add("a", a, gradA);
  optimizer.add("b", b, TypeParam::row({4}));
  const StepReport report = optimizer.step({.lossScale = 1});
  optimizer.remove("a");
  EXPECT_EQ(report.gradNorm("b"), 4);
  EXPECT_EQ(optimizer.stateBytes(), 2 * sizeof(typename TypeParam::T));
  EXPECT_TRUE(refuses([&] { optimizer.remove("a"); }, {"no parameter is named \"a\""}));
  EXPECT_EQ(optimizer.step({.lossScale = 1}).gradNorm(), 4);
  EXPECT_TRUE(near(a, {-0.1}, 1e-6));

  optimizer.add("a", a, gradA);
  optimizer.step();
  EXPECT_TRUE(near(a, {-0.2}, 1e-6));
  EXPECT_TRUE(near(b, {-0.3}, 1e-6));
  EXPECT_EQ(optimizer.stepCount("a"), 1);
  EXPECT_EQ(optimizer.parameterNames(), (std::vector<std::string>{"b", "a"}));
}

TYPED_TEST(Reshaping, AnEmptiedOptimizerMayMoveToAnotherDevice) {
  Optimizer optimizer("sgd", 1);
  optimizer.setSchedule(Schedule::custom(2, [](int64_t s) { return s == 0 ? 1 : 3; }));
  optimizer.add("w", TypeParam::row({0}), TypeParam::row({1}));
  optimizer.step();
  optimizer.remove("w");
  const auto value = On<float, false>::row({0});
  optimizer.add("w", value, On<float, false>::row({1}));
  optimizer.step();
  EXPECT_TRUE(equals(value, {-3}));
}

TYPED_TEST(Reshaping, RowsTakeTheStateOfTheRowsTheyComeFrom) {
  const auto buffer = TypeParam::zeros(4, 2);
  const auto last = TypeParam::row({0});
  Optimizer optimizer(Sgd{1, 0.5});
  optimizer.add("w", buffer.subRowMatrix(0, 3), TypeParam::matrix(3, 2, {2, 4, 6, 8, 10, 12}),
                {.shape = {3, 2, 1}});
  optimizer.add("last", last, TypeParam::row({2}));
  optimizer.step();
  const std::string before = snapshotOf(optimizer);
  const auto resize = [&](const auto& value, const std::vector<int64_t>& rows) {
    optimizer.resize("w", value, TypeParam::zeros(value.getHeight(), value.getWidth()),
                     rowsOf<int32_t>(rows, TypeParam::device()));
  };
  EXPECT_TRUE(refuses([&] { resize(buffer, {0, 1, 2, 3}); }, {"rows[3] is 3", "3 rows"}));
  EXPECT_TRUE(refuses([&] { resize(buffer, {0, 1, 2, -2}); }, {"rows[3] is -2"}));
  EXPECT_TRUE(refuses([&] { resize(buffer, {0}); }, {"1 indices", "4 rows"}));
  EXPECT_TRUE(refuses([&] { resize(TypeParam::zeros(1, 3), {0}); }, {"rows of 3"}));
  EXPECT_TRUE(refuses([&] { resize(BaseMatrixT<bfloat16>(1, 2, TypeParam::device()), {0}); },
                      {"bfloat16"}));
  EXPECT_TRUE(snapshotOf(optimizer) == before);

  resize(buffer, {2, -1, 0, 2});
  setValues(buffer, Values(8));
  optimizer.step();
  EXPECT_TRUE(equals(buffer, {-5, -6, 0, 0, -1, -2, -5, -6}));
  EXPECT_TRUE(equals(last, {-5}));
  EXPECT_EQ(optimizer.stepCount("w"), 2);
  EXPECT_EQ(optimizer.options("w").shape, (Shape{4, 2, 1}));

  resize(TypeParam::zeros(0, 2), {});
  optimizer.step();
  const auto large = TypeParam::zeros(9000, 2);
  optimizer.resize("w", large, TypeParam::filled(9000, 2, 1),
                   rowsOf(std::vector<int64_t>(9000, -1)));
  EXPECT_EQ(optimizer.step({.lossScale = 1}).gradNorm(), std::sqrt(18'004));
  EXPECT_EQ(large.getSum(), -18'000);
}

TYPED_TEST(Reshaping, LosesNoRowsThatWaitForAStep) {
  const auto table = TypeParam::zeros(1, 1);
  Optimizer optimizer(Sgd{1});
  optimizer.addSparse("table", table);
  optimizer.addSparseGrad("table", rowsOf({0}), TypeParam::row({1}));
  EXPECT_TRUE(refuses(
      [&] {
        optimizer.resize("table", TypeParam::zeros(2, 1), rowsOf({0, -1}));
      },
      {"waiting"}));
  optimizer.step();
  EXPECT_TRUE(equals(table, {-1}));
}

DEVICE_SUITE(ReshapingIn16Bits, NarrowPlaces);

TYPED_TEST(ReshapingIn16Bits, RemaindersFollowTheirRows) {
  Optimizer optimizer(Sgd{0x1p-14});
  optimizer.add("w", TypeParam::matrix(2, 1, {1, 2}), TypeParam::filled(2, 1, 1));
  optimizer.step();
  const auto value = TypeParam::zeros(3, 1);
  optimizer.resize("w", value, rowsOf({1, 0, -1}));
  setValues(value, {2, 1, 7});
  optimizer.step();
  EXPECT_TRUE(equals(optimizer.readState("w", "master"), {2 - 0x1p-14, 1 - 0x1p-14, 7}));
}

DEVICE_SUITE(MovingValues, FloatPlaces);

TYPED_TEST(MovingValues, KeepTheirStateAndMayTradePlaces) {
  const auto first = TypeParam::row({0}), second = TypeParam::row({0});
  Optimizer optimizer(Sgd{1, 0.5});
  optimizer.add("a", first, TypeParam::row({1}));
  optimizer.add("b", second, TypeParam::row({2}));
  optimizer.step();
  optimizer.setValue("a", second);
  EXPECT_TRUE(refuses([&] { optimizer.step(); }, {"value of", "overlaps"}));
  optimizer.setValue("b", first);
  optimizer.step();
  EXPECT_TRUE(equals(first, {-1 - 3}));
  EXPECT_TRUE(equals(second, {-2 - 1.5}));
  EXPECT_TRUE(refuses([&] { optimizer.setValue("a", TypeParam::zeros(1, 2)); }, {"1 x 2"}));
  EXPECT_TRUE(refuses([&] { optimizer.setValue("a", first.template cast<double>()); }, {"double"}));
  EXPECT_TRUE(refuses([&] { optimizer.setValue("a", optimizer.state("a", "m")); }, {"own state"}));
}

}  // namespace
}  // namespace gradstep::test
