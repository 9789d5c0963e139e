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

}  // namespace
}  // namespace gradstep::test
