// Steps that go tensor by tensor, and the adaptive clip.

#include "support/TestModel.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(ByTensor, FloatPlaces);

/// Last to first, but for one that rests in the second step, and all through one buffer.
void runByTensor(Optimizer& optimizer, const TestModel& model, Place place,
                 const StepOptions& options) {
  const AnyMatrix buffer = place.matrix(1, 10000, Values(10000));
  for (uint64_t seed = 1; seed <= 3; ++seed) {
    optimizer.beginStep(options);
    for (size_t i = model.tensors.size(); i-- > 0;) {
      const AnyMatrix& value = model.tensors[i].value;
      const AnyMatrix grad =
          detail::reshapeMatrix(detail::sliceMatrix("", buffer, {0, 1}, {0, value.getElementCnt()}),
                                value.getHeight(), value.getWidth());
      setValues(grad, model.gradientOf(i, seed));
      if (seed != 2 || i != 1) optimizer.update(model.tensors[i].name, grad);
    }
    optimizer.endStep();
  }
}

void runWhole(Optimizer& optimizer, const TestModel& model, const StepOptions& options) {
  const TestModel::Tensor& resting = model.tensors[1];
  for (uint64_t seed = 1; seed <= 3; ++seed) {
    seed == 2 ? optimizer.dropGrad(resting.name) : optimizer.setGrad(resting.name, resting.grad);
    model.run(optimizer, seed, seed, options);
  }
}

TYPED_TEST(ByTensor, EveryAlgorithmAndStorageHasTheBitsOfAWholeStep) {
  constexpr bool kGpu = TypeParam::kPlace.gpu;
  const std::pair<ElementType, OptimizerOptions> storages[]{
      {ElementType::kBfloat16, {.stateStorage = StateStorage::k8Bit}},
      {ElementType::kFloat, {}},
      {ElementType::kDouble, {}},
      {ElementType::kFloat16, {.stateStorage = StateStorage::kBfloat16}},
      {ElementType::kBfloat16, {Rounding::kStochastic}}};
  for (const std::string_view name : algorithmNames()) {
    if (name == "prodigy") continue;  // its own test has the refusal
    // The emulator is slow, and no kernel is built for a storage.
    for (const auto& [type, storage] : std::span(storages, kGpu ? 1 : std::size(storages))) {
      const Place place{type, kGpu};
      Optimizer whole(name, 0.01, storage), byTensor(name, 0.01, storage);
      const TestModel expected(whole, place, 4200), actual(byTensor, place, 4200);
      for (Optimizer* each : {&whole, &byTensor}) {
        each->setSchedule(Schedule::linear(5));
        if (type == ElementType::kBfloat16) each->setAdaptiveClip({.warmupSteps = 1});
        if (name != "schedule_free_adamw" && !kGpu) each->keepAverage(0.5);
      }
      runWhole(whole, expected, {.lossScale = 2});
      runByTensor(byTensor, actual, place, {.lossScale = 2});
      if (name.ends_with("muon")) {
        EXPECT_TRUE(near(actual.values(), expected.values(),
                         detail::is16Bit(type) ? 0x1p-7 : place.tolerance()));
      } else {
        EXPECT_TRUE(snapshotOf(byTensor) == snapshotOf(whole)) << name << " " << place.name();
      }
    }
  }
}

TYPED_TEST(ByTensor, TheAdaptiveClipFollowsItsFormulaThroughZerosSpikesAndACheckpoint) {
  const Values norms{0, 4, 0.5, 0.75, 0.25, 100, 0, 0.5, 0.125, 3};
  // Three steps of warm-up leave a usual norm of 0.5. Then the limit is twice the usual norm, which
  // moves half of the way to each clipped one.
  const Values clipped{0, 1, 0.5, 0.75, 0.25, 0.75, 0, 0.5, 0.125, 0.65625};
  const TemporaryDirectory directory;
  for (const bool byTensor : {false, true}) {
    const auto value = TypeParam::zeros(1, 2), grad = TypeParam::zeros(1, 2);
    const auto made = [&] {
      Optimizer optimizer(Sgd{1});
      optimizer.add("w", value, grad);
      optimizer.add("large", TypeParam::row({0}), TypeParam::row({1e6}));
      return optimizer;
    };
    Optimizer optimizer = made();
    optimizer.setAdaptiveClip({.ratio = 2, .decay = 0.5, .warmupSteps = 3});
    for (size_t i = 0; i < norms.size(); ++i) {
      setValues(value, {0, 0});
      setValues(grad, {0.6 * 8 * norms[i], -0.8 * 8 * norms[i]});
      if (byTensor) {
        optimizer.beginStep({.lossScale = 8});
        optimizer.update("w");
      }
      const StepReport report = byTensor ? optimizer.endStep() : optimizer.step({.lossScale = 8});
      EXPECT_NEAR(report.gradNorm("w"), norms[i], 1e-5);
      EXPECT_TRUE(near(value, {-0.6 * clipped[i], 0.8 * clipped[i]}, 1e-6)) << i;
      optimizer.save(directory / "run");
      (optimizer = made()).load(directory / "run");
    }
    EXPECT_EQ(made().load(directory / "run", {.keepSettings = true}).unused.size(), 4U);
  }
}

TYPED_TEST(ByTensor, AGradientThatIsNotFiniteLeavesItsTensorAloneAndTheScalerBacksOff) {
  for (const std::string_view name : {"adamw", "lamb", "adafactor", "muon", "nadam"}) {
    for (const bool byTensor : {false, true}) {
      const auto bad = TypeParam::filled(2, 2, 1), good = TypeParam::filled(2, 2, 1);
      Optimizer optimizer(name, 0.1), never(name, 0.1);
      optimizer.add("bad", bad, TypeParam::matrix(2, 2, {1, kInf, 1, 1}));
      optimizer.add("good", good, TypeParam::filled(2, 2, 1));
      byTensor ? optimizer.setLossScaler({.initialScale = 4}) : optimizer.setAdaptiveClip({});
      if (byTensor) {
        optimizer.beginStep();
        optimizer.update("bad");
        EXPECT_EQ(optimizer.lossScale(), 4);
        optimizer.update("good");
      }
      const StepReport report = byTensor ? optimizer.endStep() : optimizer.step();
      EXPECT_EQ(report.skippedTensors(), std::vector<std::string>{"bad"});
      EXPECT_TRUE(report.skipped("bad") && !report.skipped("good") && !report.skipped());
      EXPECT_EQ(report.gradNorm(), kInf);
      EXPECT_EQ(optimizer.lossScale(), byTensor ? 2 : 1);
      EXPECT_EQ(optimizer.stepCount("bad"), 0);
      EXPECT_TRUE(equals(bad, {1, 1, 1, 1}) && valuesOf(good)[0] < 1) << name;
      never.addWithoutGrad("bad", bad.clone());
      for (const std::string& state : never.stateNames("bad"))
        EXPECT_TRUE(
            equals(optimizer.readState("bad", state), valuesOf(never.readState("bad", state))))
            << state;
    }
  }
}

TYPED_TEST(ByTensor, TheGlobalClipTakesItsNormFromAnEarlierPass) {
  const auto a = TypeParam::row({0}), table = TypeParam::zeros(2, 1), buffer = TypeParam::row({0});
  Optimizer optimizer(Sgd{1});
  optimizer.addWithoutGrad("a", a);
  optimizer.addSparse("table", table);
  const auto pass = [&](const StepOptions& options) {
    optimizer.beginStep(options);
    setValues(buffer, {3});
    optimizer.update("a", buffer);
    setValues(buffer, {4});
    optimizer.addSparseGrad("table", rowsOf({1}, TypeParam::device()), buffer);
    return optimizer.endStep();
  };
  EXPECT_TRUE(refuses([&] { pass({.maxGradNorm = 1}); }, {"gradNorm", "setAdaptiveClip"}));
  const double norm = pass({.normOnly = true}).gradNorm();
  EXPECT_EQ(pass({.maxGradNorm = 1, .gradNorm = norm}).gradNorm(), 5);
  EXPECT_TRUE(pass({.maxGradNorm = 1, .gradNorm = kInf}).skipped());
  EXPECT_TRUE(near(a, {-0.6}, 1e-6) && near(table, {0, -0.8}, 1e-6));
  EXPECT_EQ(optimizer.stepCount(), 1);
}

TYPED_TEST(ByTensor, ATableCountsEveryStepAndOneWithBadRowsIsLeftAlone) {
  const auto table = TypeParam::zeros(2, 1), gradRows = TypeParam::row({1});
  Optimizer optimizer(SparseMomentum{1, 0.5});
  optimizer.addSparse("table", table);
  for (int step = 0; step < 3; ++step) {
    optimizer.beginStep();
    if (step == 0) optimizer.setSparseGrad("table", rowsOf({0}, TypeParam::device()), gradRows);
    if (step == 0) optimizer.update("table");
    optimizer.endStep();
  }
  optimizer.catchUp();
  EXPECT_TRUE(equals(table, {-1.75, 0}));
  if (!TypeParam::kPlace.gpu) return;  // the CPU refuses them at once
  optimizer.addWithoutGrad("dense", TypeParam::row({0}));
  optimizer.beginStep();
  optimizer.setSparseGrad("table", rowsOf({2}, TypeParam::device()), gradRows);
  optimizer.update("table");
  optimizer.update("dense", gradRows);
  const StepReport report = optimizer.endStep();
  EXPECT_TRUE(report.badRows() && report.skipped("table") && !report.skipped("dense"));
}

TYPED_TEST(ByTensor, RowsAreNeitherOverwrittenNorLeftForTheNextStep) {
  const auto table = TypeParam::row({0}), dense = TypeParam::row({0}), buffer = TypeParam::row({1});
  const auto rows = rowsOf({0}, TypeParam::device());
  Optimizer optimizer(Sgd{1});
  optimizer.addSparse("table", table);
  optimizer.addWithoutGrad("dense", dense);
  optimizer.beginStep();
  optimizer.setSparseGrad("table", rows, buffer);
  EXPECT_TRUE(refuses([&] { optimizer.update("dense", buffer); }, {"overlaps", "\"table\""}));
  optimizer.update("table");
  EXPECT_TRUE(refuses([&] { optimizer.setSparseGrad("table", rows, buffer); }, {"already"}));
  EXPECT_TRUE(refuses([&] { optimizer.addSparseGrad("table", rows, buffer); }, {"already"}));
  optimizer.setValue("dense", table);
  EXPECT_TRUE(refuses([&] { optimizer.update("dense", buffer); }, {"value", "overlaps"}));
  optimizer.setValue("dense", dense);
  optimizer.update("dense", buffer);
  optimizer.endStep();
  optimizer.step();
  EXPECT_TRUE(equals(table, {-1}) && equals(dense, {-1}));
}

TYPED_TEST(ByTensor, MisuseIsRefusedAndTheStepGoesOn) {
  const TemporaryDirectory directory;
  const auto a = TypeParam::row({0}), b = TypeParam::row({0}), grad = TypeParam::row({1});
  Optimizer optimizer(Sgd{1});
  optimizer.addWithoutGrad("a", a);
  optimizer.addWithoutGrad("b", b);
  optimizer.save(directory / "run");
  EXPECT_TRUE(refuses([&] { optimizer.update("a", grad); }, {"beginStep"}));
  EXPECT_TRUE(refuses([&] { optimizer.endStep(); }, {"beginStep"}));
  optimizer.beginStep({.zeroGrad = true});
  optimizer.update("a", grad);
  EXPECT_TRUE(equals(grad, {0}));
  setValues(grad, {2});
  EXPECT_TRUE(refuses([&] { optimizer.update("a", grad); }, {"\"a\"", "already"}));
  EXPECT_TRUE(refuses([&] { optimizer.update("b"); }, {"no gradient"}));
  EXPECT_TRUE(refuses([&] { optimizer.update("b", a); }, {"overlaps"}));
  EXPECT_TRUE(refuses([&] { optimizer.update("b", TypeParam::zeros(1, 2)); }, {"1 x 2"}));
  const std::function<void()> calls[]{[&] { optimizer.step(); },
                                      [&] { optimizer.beginStep(); },
                                      [&] { optimizer.eval(); },
                                      [&] { optimizer.save(directory / "run"); },
                                      [&] { optimizer.load(directory / "run"); },
                                      [&] { optimizer.saveWeights(directory / "run"); },
                                      [&] { optimizer.loadWeights(directory / "run"); },
                                      [&] { optimizer.setLossScaler({}); },
                                      [&] { optimizer.setAdaptiveClip({}); },
                                      [&] { optimizer.keepAverage(0.5); }};
  for (const auto& call : calls) EXPECT_TRUE(refuses(call, {"endStep"}));
  optimizer.update("b", grad);
  optimizer.endStep();
  EXPECT_TRUE(equals(a, {-1}) && equals(b, {-2}));
  EXPECT_TRUE(refuses([&] { optimizer.setAdaptiveClip({.ratio = 0.5}); }, {"ratio"}));
}

TYPED_TEST(ByTensor, UpdatesAllocateNothing) {
  for (const std::string_view name : {"adamw", "adafactor", "muon"}) {
    Optimizer optimizer(name, 0.1);
    optimizer.setAdaptiveClip({});
    const TestModel model(optimizer, TypeParam::kPlace, 100);
    optimizer.beginStep();
    const size_t before = allocationCount();
    for (const TestModel::Tensor& tensor : model.tensors)
      optimizer.update(tensor.name, tensor.grad);
    optimizer.endStep();
    EXPECT_EQ(allocationCount(), before) << name;
  }
}

}  // namespace
}  // namespace gradstep::test
