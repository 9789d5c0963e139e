#include <random>

#include "gradstep/optimizers/model/OverlapIndex.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(Gradients, AllPlaces);

TYPED_TEST(Gradients, AStepWithoutOneIsAsIfItHadNotHappened) {
  for (const std::string_view name : algorithmNames()) {
    const auto head = TypeParam::row({1, 2}), twin = TypeParam::row({1, 2});
    Optimizer optimizer(name, 0.1), reference(name, 0.1);
    optimizer.addWithoutGrad("head", head);
    optimizer.add("body", TypeParam::row({1}), TypeParam::row({0}));
    reference.addWithoutGrad("head", twin);
    for (uint64_t step = 1; step <= 9; ++step) {
      const auto grad = TypeParam::row(randomValues(2, step));
      optimizer.setGrad("head", grad);
      if (step % 4 == 0) {
        reference.setGrad("head", grad.clone());
        reference.step({.maxGradNorm = 1});
      } else {
        optimizer.dropGrad("head");
      }
      const StepReport report = optimizer.step({.maxGradNorm = 1, .zeroGrad = true});
      EXPECT_EQ(report.gradNorm() > 0, step % 4 == 0);
      EXPECT_EQ(report.gradNorm("head"), report.gradNorm());
      EXPECT_EQ(grad.getAbsSum() == 0, step % 4 == 0);
    }
    EXPECT_TRUE(equals(head, valuesOf(twin))) << name;
    EXPECT_FALSE(equals(head, {1, 2})) << name;
    EXPECT_EQ(optimizer.stepCount("head"), 2);
    EXPECT_EQ(optimizer.stepCount("body"), 9);
  }
}

TYPED_TEST(Gradients, MayBeOfAnyTypeAndLayoutAndChangeBoth) {
  constexpr size_t kWidth = 4111;
  const bool gpu = TypeParam::kPlace.gpu;
  const bool wide = TypeParam::kPlace.type == ElementType::kDouble;
  for (const Place place :
       {TypeParam::kPlace, Place{wide ? ElementType::kFloat16 : ElementType::kBfloat16, gpu}}) {
    const AnyMatrix value = place.matrix(2, kWidth, Values(2 * kWidth));
    Optimizer optimizer("sgd", 0.5);
    visitMatrix(value, [&](const auto& typed) {
      optimizer.add("w", typed, BaseMatrix(2, kWidth, place.device()));
    });
    for (int i = 0; i < 8; ++i) {
      const Layout layout = i < 4 ? Layout{} : Layout{1, 3};
      const AnyMatrix grad = Place{static_cast<ElementType>(i % 4), gpu}.matrix(
          2, kWidth, Values(2 * kWidth, 2), layout);
      visitMatrix(grad, [&](const auto& typed) { optimizer.setGrad("w", typed); });
      EXPECT_TRUE(near({optimizer.step({.lossScale = 1, .zeroGrad = true}).gradNorm()},
                       {std::sqrt(8 * kWidth)}, 1e-15));
      EXPECT_TRUE(equals(value, Values(2 * kWidth, -i - 1))) << i;
      EXPECT_TRUE(equals(grad, Values(2 * kWidth))) << i;
      EXPECT_TRUE(fenceStands(grad, layout));
    }
  }
}

TYPED_TEST(Gradients, OneThatTheArithmeticCannotHoldSkipsTheStep) {
  Optimizer optimizer("sgd", 1);
  optimizer.add("w", BaseMatrix(1, 1, TypeParam::device()),
                BaseMatrixT<double>(
                    Place{ElementType::kDouble, TypeParam::kPlace.gpu}.matrix(1, 1, {1e100})));
  EXPECT_TRUE(optimizer.step({.maxGradNorm = 1}).skipped());
}

TYPED_TEST(Gradients, AnInfiniteLimitGivesTheNormAlone) {
  const auto value = TypeParam::row({0, 0});
  Optimizer optimizer("sgd", 1);
  optimizer.add("w", value, TypeParam::row({3, 4}));
  EXPECT_EQ(optimizer.step({.maxGradNorm = kInf}).gradNorm(), 5);
  EXPECT_TRUE(equals(value, {-3, -4}));
  EXPECT_TRUE(refuses([&] { optimizer.step({.maxGradNorm = kNaN}); }, {"maxGradNorm"}));
}

TYPED_TEST(Gradients, MayTradePlacesButNotShareOneInAStep) {
  const auto a = TypeParam::row({0}), b = TypeParam::row({0});
  const auto one = TypeParam::row({1}), two = TypeParam::row({2});
  Optimizer optimizer(Sgd{1});
  optimizer.addGroup("momentum", Sgd{1, 0.5});
  optimizer.add("a", a, one);
  optimizer.add("b", b, two, {.group = "momentum"});
  optimizer.addSparse("table", TypeParam::row({0}));
  const std::string before = snapshotOf(optimizer);
  const auto m = optimizer.state<typename TypeParam::T>("b", "m");
  EXPECT_TRUE(refuses([&] { optimizer.setGrad("a", b); }, {"grad of \"a\"", "\"b\""}));
  EXPECT_TRUE(refuses([&] { optimizer.setGrad("a", a); }, {"overlaps"}));
  EXPECT_TRUE(refuses([&] { optimizer.setGrad("a", m); }, {"state of \"b\""}));
  EXPECT_TRUE(refuses([&] { optimizer.setGrad("a", TypeParam::zeros(1, 2)); }, {"1 x 2", "1 x 1"}));
  EXPECT_TRUE(refuses([&] { optimizer.setGrad("table", one); }, {"setSparseGrad"}));
  if (TypeParam::kPlace.gpu) {
    EXPECT_TRUE(refuses([&] { optimizer.setGrad("a", CpuMatrix(1, 1)); }, {"cpu", "gpu:0"}));
  }

  optimizer.setGrad("a", two);
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_TRUE(refuses([&] { optimizer.step(); }, {"overlaps", "\"a\"", "\"b\""}));
  }
  optimizer.setGrad("b", one);
  optimizer.setSparseGrad("table", rowsOf({0}), one);
  EXPECT_TRUE(refuses([&] { optimizer.step(); }, {"overlaps", "\"table\"", "\"b\""}));
  EXPECT_TRUE(snapshotOf(optimizer) == before);
  optimizer.dropGrad("table");
  optimizer.step();
  EXPECT_TRUE(equals(a, {-2}));
  EXPECT_TRUE(equals(b, {-1}));

  // What a tensor has given up is free for a new one.
  optimizer.dropGrad("a");
  optimizer.addWithoutGrad("c", two);
  EXPECT_TRUE(refuses([&] { optimizer.addWithoutGrad("d", one); }, {"gradient of \"b\""}));
}

TEST(GradientsOnTheHost, AReadOnlyOneBarsZeroGradOnlyWhileItIsBound) {
  const CpuMatrix grad(1, 1);
  Optimizer optimizer(Sgd{});
  optimizer.add("w", CpuMatrix(1, 1), grad);
  optimizer.setGrad("w", CpuMatrix(static_cast<const float*>(grad.getData()), 1, 1));
  EXPECT_TRUE(refuses([&] { optimizer.step({.zeroGrad = true}); }, {"read-only"}));
  optimizer.setGrad("w", grad);
  EXPECT_FALSE(optimizer.step({.zeroGrad = true}).skipped());
}

TYPED_TEST(Gradients, RebindingThemAllAndSettingEveryGroupAllocatesNothing) {
  constexpr size_t kTensors = 300;
  const auto values = TypeParam::zeros(kTensors, 2), grads = TypeParam::filled(2 * kTensors, 2, 1);
  std::vector<std::string> names;
  Optimizer optimizer(Sgd{});
  optimizer.addGroup("a group with a long name", Sgd{});
  for (size_t i = 0; i < kTensors; ++i) {
    names.push_back("a tensor with a long name " + std::to_string(i));
    optimizer.addWithoutGrad(names[i], values.subRowMatrix(i, i + 1),
                             {.group = i % 2 == 0 ? "" : "a group with a long name"});
  }
  const size_t before = allocationCount();
  for (size_t step = 0; step < 3; ++step) {
    optimizer.setSettings(Sgd{1});
    optimizer.setSettings("a group with a long name", Sgd{2});
    for (size_t i = 0; i < kTensors; ++i) {
      const size_t row = (7 * i + step) % (2 * kTensors);
      optimizer.dropGrad(names[i]);
      if (step != 1 || i != 0) optimizer.setGrad(names[i], grads.subRowMatrix(row, row + 1));
    }
    optimizer.step();
  }
  EXPECT_EQ(allocationCount(), before);
  EXPECT_TRUE(equals(values.subRowMatrix(0, 3), {-2, -2, -6, -6, -3, -3}));
  EXPECT_EQ(values.getSum(), 2 - 9.0 * kTensors);
}

TEST(OverlapIndexTest, FindsWhatTryingAllViewsFinds) {
  std::mt19937 random(1);
  std::vector<float> buffer(4000);
  const auto randomView = [&] {
    const size_t stride = std::array{16U, 16U, 16U, 32U}[random() % 4];
    return viewOf(CpuMatrix(&buffer[random() % 3000], 1 + random() % 8, 1 + random() % 4, stride));
  };
  for (int trial = 0; trial < 30; ++trial) {
    detail::OverlapIndex index;
    std::vector<detail::View> views;
    for (int i = 0; i < 200; ++i) {
      const detail::View view = randomView();
      const auto meets = [&](size_t owner) { return overlap(views[owner], view); };
      bool expected = false;
      for (size_t k = 0; k < views.size(); ++k) expected = expected || meets(k);
      ASSERT_EQ(index.find(view, meets).has_value(), expected);
      index.reserve(views.size() + 1);
      index.insert(view, views.size());
      views.push_back(view);
      if (random() % 50 != 0) continue;
      index.rebuild([&](auto insert) {
        for (size_t k = 0; k < views.size(); ++k) insert(views[k], k);
      });
    }
  }
}

TEST(OverlapIndexTest, TriesNoBlockOfABufferAgainstTheOthers) {
  constexpr size_t kBlocks = 2000;
  const CpuMatrix buffer(8, kBlocks);
  detail::OverlapIndex index;
  index.reserve(2 * kBlocks);
  size_t tried = 0;
  for (size_t i = 0; i < 2 * kBlocks; ++i) {
    const size_t col = i * 7 % kBlocks, row = i / kBlocks * 4;
    const detail::View view = viewOf(buffer.subMatrix(row, row + 4, col, col + 1));
    index.find(view, [&](size_t /*owner*/) { return ++tried == 0; });
    index.insert(view, i);
  }
  EXPECT_LE(tried, 2 * kBlocks);
}

}  // namespace
}  // namespace gradstep::test
