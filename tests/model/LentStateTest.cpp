// State in the caller's matrices.

#include "support/Allocations.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(LentState, FloatPlaces);

TYPED_TEST(LentState, GoesOnFromWhatTheMatrixHoldsAndStaysThere) {
  const auto value = TypeParam::matrix(2, 2, {0, 0, 0, 0});
  const Layout gaps{1, 3};
  const auto momentum = TypeParam::matrix(2, 2, {2, 4, 6, 8}, gaps);
  Optimizer optimizer(Sgd{1, 0.5});
  optimizer.add("w", value, TypeParam::filled(2, 2, 1));
  optimizer.step();
  optimizer.setState("w", "m", momentum);
  optimizer.step();
  EXPECT_TRUE(equals(momentum, {2, 3, 4, 5}));
  EXPECT_TRUE(equals(value, {-3, -4, -5, -6}));
  EXPECT_TRUE(fenceStands(momentum, gaps));
  EXPECT_EQ(optimizer.state("w", "m").getData(), momentum.getData());
}

TYPED_TEST(LentState, GivenToAddIsNeverAllocated) {
  constexpr size_t kCount = size_t{1} << 18;
  const Device device = TypeParam::device();
  const BaseMatrixT<bfloat16> value(4, kCount / 4, device), grad(4, kCount / 4, device);
  StateMatrices state{{"master", BaseMatrixT<int16_t>(4, kCount / 4, device)}};
  for (const std::string name : {"m", "v"}) {
    state.emplace(name, BaseMatrixT<uint8_t>(4, kCount / 4, device));
    state.emplace(name + ".scales", BaseMatrixT<int16_t>(4, kCount / 4 / 128, device));
  }
  Optimizer optimizer(Adam{0.25}, {.stateStorage = StateStorage::k8Bit});
  optimizer.addWithoutGrad("first", TypeParam::row({0}));
  const size_t before = Allocations::bytes;
  optimizer.add("w", value, grad, {.state = state});
  EXPECT_LT(Allocations::bytes - before, kCount / 8);

  setValues(grad, Values(kCount, 2));
  optimizer.step();
  EXPECT_TRUE(equals(value, Values(kCount, -0.25)));
  EXPECT_TRUE(near(optimizer.readState("w", "m"), Values(kCount, 0.2), 0.125, 0));
  for (const auto& [name, matrix] : state)
    EXPECT_EQ(viewOf(optimizer.anyState("w", name)).data, viewOf(matrix).data) << name;
}

TYPED_TEST(LentState, PerRowAndPerTensorToo) {
  const auto rows = TypeParam::row({3, 8}), b = TypeParam::row({5});
  const auto table = TypeParam::zeros(2, 1), scalar = TypeParam::row({0});
  Optimizer optimizer(RowwiseAdagrad{1, 0});
  optimizer.addGroup("wngrad", Wngrad{1, 0});
  optimizer.add("table", table, TypeParam::filled(2, 1, 1), {.state = {{"accum", rows}}});
  optimizer.add("scalar", scalar, TypeParam::row({5}), {.group = "wngrad", .state = {{"b", b}}});
  optimizer.step();
  EXPECT_TRUE(near(rows, {4, 9}, 1e-6));
  EXPECT_TRUE(near(table, {-1.0 / 2, -1.0 / 3}, 1e-6));
  EXPECT_TRUE(equals(b, {10}));
  EXPECT_TRUE(near(scalar, {-0.5}, 1e-6));
}

TYPED_TEST(LentState, IsFilledByALoadOrElseStartsAfreshInPlace) {
  const TemporaryDirectory directory;
  const auto momentum = TypeParam::row({0});
  Optimizer plain(Sgd{1});
  plain.addWithoutGrad("w", TypeParam::row({0}));
  plain.save(directory / "without");
  Optimizer optimizer(Sgd{1, 0.5});
  optimizer.add("w", TypeParam::row({0}), TypeParam::row({1}), {.state = {{"m", momentum}}});
  optimizer.step();
  optimizer.save(directory / "with");
  optimizer.step();
  optimizer.load(directory / "without");
  EXPECT_TRUE(equals(momentum, {0}));
  optimizer.load(directory / "with");
  optimizer.step();
  EXPECT_TRUE(equals(momentum, {1.5}));
}

TYPED_TEST(LentState, WhatDoesNotFitOrWouldBeLeftBehindIsRefused) {
  const auto value = TypeParam::zeros(32, 128), grad = TypeParam::filled(32, 128, 1);
  const auto other = TypeParam::zeros(32, 128);
  Optimizer optimizer(Adam{});
  optimizer.add("w", value, grad);
  optimizer.addWithoutGrad("other", other);
  optimizer.addWithoutGrad("coded", other.clone(), {.stateStorage = StateStorage::k8Bit});
  optimizer.setState("w", "m", other.clone());
  optimizer.setState("coded", "v", BaseMatrixT<uint8_t>(32, 128, TypeParam::device()));
  optimizer.step();
  const std::string before = snapshotOf(optimizer);
  const auto refusesAs = [&](const char* state, const AnyMatrix& matrix, const char* why) {
    return refuses([&] { optimizer.setState("w", state, matrix); }, {"setState", why});
  };
  EXPECT_TRUE(refusesAs("x", other.clone(), "it keeps"));
  EXPECT_TRUE(refusesAs("m.scales", other.clone(), "8-bit"));
  EXPECT_TRUE(refusesAs("v", TypeParam::zeros(128, 32), "32 x 128"));
  EXPECT_TRUE(refusesAs("v", BaseMatrixT<double>(32, 128, TypeParam::device()), "must be float"));
  for (const AnyMatrix& taken : {value, grad, other, optimizer.state("w", "m")})
    EXPECT_TRUE(refusesAs("v", taken, "overlaps"));
  EXPECT_TRUE(refuses(
      [&] {
        optimizer.addWithoutGrad("new", other.clone(), {.state = {{"m", value}}});
      },
      {"overlaps"}));
  EXPECT_TRUE(refuses([&] { optimizer.resize("w", TypeParam::zeros(1, 128), rowsOf({0})); },
                      {"\"m\"", "caller's"}));
  EXPECT_TRUE(
      refuses([&] { optimizer.setSettings(Adam{.amsgrad = true}); }, {"\"v\"", "caller's"}));
  EXPECT_TRUE(snapshotOf(optimizer) == before);
}

TYPED_TEST(LentState, APlanNamesEachArrayThatAddTakes) {
  Optimizer optimizer(TorchAdagrad{.initialAccumulatorValue = 3},
                      {.stateStorage = StateStorage::k8Bit});
  optimizer.addGroup("free", ScheduleFreeAdamW{.beta1 = 0.5});
  const auto text = [&](const char* group, ElementType type) {
    std::string all;
    for (const StatePlan& plan : optimizer.planState(32, 130, type, {.group = group})) {
      all += detail::concat({plan.declared->name, " ", detail::nameOf(plan.type), " ", plan.count,
                             " ", plan.scalesPerRow, " ", plan.start, " ", plan.evalWeight, "; "});
    }
    return all;
  };
  EXPECT_EQ(text("default", ElementType::kFloat16),
            "accum bfloat16 4160 0 3 0; master int16 4160 0 0 0; ");
  EXPECT_EQ(text("free", ElementType::kFloat),
            "lead float 4160 0 0 -1; v uint8 4160 2 0 0; largestRate double 1 0 0 0; weightSum "
            "double 1 0 0 0; ");
}

TYPED_TEST(LentState, NumbersConvertBetweenStorages) {
  const Device device = TypeParam::device();
  const Values numbers = randomValues(size_t{2} * 130, 1, 0.5, 2);
  const auto floats = TypeParam::matrix(2, 130, numbers), back = TypeParam::zeros(2, 130);
  const StoredNumbers split{BaseMatrixT<bfloat16>(2, 130, device),
                            BaseMatrixT<int16_t>(2, 130, device)};
  const StoredNumbers coded{BaseMatrixT<uint8_t>(2, 130, device),
                            BaseMatrixT<int16_t>(2, 2, device), true};
  convertNumbers(split, {floats});
  convertNumbers({back}, split);
  EXPECT_TRUE(near(split.array, numbers, 0x1p-8, 0));
  EXPECT_TRUE(equals(back, numbers));
  convertNumbers(coded, split);
  convertNumbers({back}, coded);
  EXPECT_TRUE(near(back, numbers, 0x1p-4, 0));
  EXPECT_TRUE(refuses(
      [&] {
        convertNumbers({back}, {coded.array, split.side});
      },
      {"4 int16 scales"}));
  EXPECT_TRUE(refuses([&] { convertNumbers({back}, {coded.array}); }, {"uint8"}));
}

TYPED_TEST(LentState, AStepCountIsReadAndAdvancedWhereItLies) {
  const auto value = TypeParam::row({0}), count = TypeParam::row({2});
  const auto table = TypeParam::zeros(2, 1), ofTable = TypeParam::row({0});
  // The rate at step t is 1 / t, and the sum of squares stays 2^40.
  Optimizer optimizer(TorchAdagrad{
      .learningRate = 0x1p20, .learningRateDecay = 1, .initialAccumulatorValue = 0x1p40});
  optimizer.add("w", value, TypeParam::row({-12}), {.stepCount = count});
  optimizer.addSparse("table", table, {.stepCount = ofTable});
  optimizer.step();
  EXPECT_TRUE(near(value, {4}, 1e-6));
  EXPECT_TRUE(equals(count, {3}) && equals(ofTable, {0}));
  setValues(count, {0});
  EXPECT_EQ(optimizer.stepCount("w"), 0);
  optimizer.setSparseGrad("table", rowsOf({1}, TypeParam::device()), TypeParam::row({-1}));
  optimizer.step();
  EXPECT_TRUE(near(value, {16}, 1e-6) && near(table, {0, 1}, 1e-6));
  EXPECT_TRUE(equals(count, {1}) && equals(ofTable, {1}));

  optimizer.setStepCount("w", 1 << 24);
  optimizer.step();
  optimizer.step();
  EXPECT_TRUE(equals(count, {0x1p24 + 2}));
  EXPECT_TRUE(refuses([&] { optimizer.save("unused"); }, {"step count", "caller's"}));
  EXPECT_TRUE(
      refuses([&] { optimizer.addWithoutGrad("new", TypeParam::row({0}), {.stepCount = count}); },
              {"overlaps"}));
}

TYPED_TEST(LentState, TwoOptimizersClipByOneNorm) {
  const auto a = TypeParam::row({0}), b = TypeParam::zeros(3, 1);
  Optimizer first(Sgd{1}), second(Sgd{1});
  first.add("a", a, TypeParam::row({6}));
  second.addSparse("b", b);
  second.setSparseGrad("b", rowsOf({2, 0, 2}, TypeParam::device()),
                       TypeParam::matrix(3, 1, {5, 0, 3}));
  const StepOptions measure{.lossScale = 2, .normOnly = true};
  const double norm = std::hypot(first.step(measure).gradNorm(), second.step(measure).gradNorm());
  EXPECT_EQ(first.stepCount(), 0);
  for (Optimizer* each : {&first, &second}) {
    EXPECT_EQ(each->step({.maxGradNorm = 1, .lossScale = 2, .gradNorm = norm}).gradNorm(), 5);
  }
  EXPECT_TRUE(first.step({.gradNorm = kNaN}).skipped());
  EXPECT_TRUE(near(a, {-0.6}, 1e-6) && near(b, {0, 0, -0.8}, 1e-6));
}

}  // namespace
}  // namespace gradstep::test
