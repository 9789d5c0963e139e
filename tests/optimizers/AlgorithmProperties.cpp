// What every algorithm must do under Optimizer. Each optimizer's file runs these on its own.

#include "support/Specs.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

constexpr StepOptions kClipped{.maxGradNorm = 20, .lossScale = 2};
constexpr OptimizerOptions kStochastic{Rounding::kStochastic, 5};

/// The model's tensors under the spec's formula.
class PlainModel {
 public:
  PlainModel(const AlgorithmSpec& spec, const TestModel& model) : spec_(spec), model_(model) {
    for (const TestModel::Tensor& tensor : model.tensors) {
      Plain& plain = tensors_.emplace_back(Plain{valuesOf(tensor.value)});
      plain.rate = spec.rate * tensor.options.rateScale;
      plain.decay = tensor.options.weightDecay.value_or(spec.decay);
      plain.width = tensor.value.getWidth();
      plain.shape = tensor.options.shape;
      plain.trustRatio = tensor.options.trustRatio;
    }
  }

  /// Takes the gradients that the model holds.
  void step(const StepOptions& options = {}) {
    const double lossScale = options.lossScale.value_or(1);
    const double norm = norm2(model_.gradients()) / lossScale;
    const double scale = std::min(1.0, options.maxGradNorm.value_or(kInf) / norm) / lossScale;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      tensors_[i].g = valuesOf(model_.tensors[i].grad);
      for (double& g : tensors_[i].g) g *= scale;
      ++tensors_[i].t;
      if (spec_.formula) spec_.formula(tensors_[i]);
    }
    if (spec_.modelFormula) spec_.modelFormula(tensors_, modelState_);
  }

  const Values& valueOf(size_t i) const { return tensors_[i].w; }

 private:
  const AlgorithmSpec& spec_;
  const TestModel& model_;
  std::vector<Plain> tensors_;
  Values modelState_;
};

PlainModel trainBoth(const AlgorithmSpec& spec, Optimizer& optimizer, const TestModel& model) {
  PlainModel plain(spec, model);
  for (uint64_t step = 1; step <= 4; ++step) {
    const StepOptions options = step % 2 == 0 ? kClipped : StepOptions{};
    model.setGradients(step);
    plain.step(options);
    optimizer.step(options);
  }
  return plain;
}

/// Double has no 16-bit form, so its turn goes to float16.
Place narrowed(Place place) {
  return {place.type == ElementType::kFloat ? ElementType::kBfloat16 : ElementType::kFloat16,
          place.gpu};
}

void expectResumeKeepsBits(const AlgorithmSpec& spec, Place place,
                           const OptimizerOptions& options = {}) {
  const TemporaryDirectory directory;
  Optimizer unbroken(spec.settings, options);
  const TestModel model(unbroken, place);
  model.run(unbroken, 1, 3, kClipped);
  unbroken.save(directory / "half");
  model.run(unbroken, 4, 6, kClipped);

  Optimizer resumed(spec.defaults ? *spec.defaults : Algorithm(spec.name, 123),
                    {.rounding = options.rounding, .stateStorage = options.stateStorage});
  const TestModel other(resumed, place);
  resumed.load(directory / "half");
  other.run(resumed, 4, 6, kClipped);
  EXPECT_EQ(other.values(), model.values());
  EXPECT_TRUE(snapshotOf(resumed) == snapshotOf(unbroken));
}

TEST_P(AlgorithmProperties, FollowsItsFormula) {
  forEachIsa(place, [&] {
    Optimizer optimizer(spec.settings);
    const TestModel model(optimizer, place);
    const PlainModel plain = trainBoth(spec, optimizer, model);
    for (size_t i = 0; i < model.tensors.size(); ++i) {
      const TestModel::Tensor& tensor = model.tensors[i];
      EXPECT_TRUE(near(tensor.value, plain.valueOf(i), place.tolerance())) << tensor.name;
      EXPECT_TRUE(fenceStands(tensor.value, tensor.layout)) << tensor.name;
      EXPECT_TRUE(equals(tensor.grad, model.gradientOf(i, 4))) << tensor.name;
    }
    EXPECT_EQ(optimizer.stepCount(), 4);
    EXPECT_EQ(optimizer.stateNames("long"), spec.states);
  });
}

TEST_P(AlgorithmProperties, GivesTheSameBitsOnAnyThreads) {
  const bool stochastic = place.type == ElementType::kDouble;  // that turn covers bfloat16 too
  for (const Place where : {place, Place{ElementType::kBfloat16, place.gpu}}) {
    EXPECT_TRUE(sameOnAnyThreads([&] {
      Optimizer optimizer(spec.settings, stochastic ? kStochastic : OptimizerOptions{});
      const TestModel model(optimizer, where, place.gpu ? 1000 : 100003);
      model.run(optimizer, 1, 2, kClipped);
      return model.values();
    }));
  }
}

TEST_P(AlgorithmProperties, ASkippedStepOnlyClearsTheGradients) {
  Optimizer optimizer(spec.settings);
  const TestModel model(optimizer, place);
  model.run(optimizer, 1, 2);
  const std::string before = snapshotOf(optimizer);
  for (const double bad : {kNaN, kInf}) {
    model.setGradients(3);
    setValues(model.tensors[1].grad, {bad});
    const StepReport report = optimizer.step({.maxGradNorm = 1, .zeroGrad = true});
    EXPECT_TRUE(report.skipped());
    EXPECT_FALSE(std::isfinite(report.gradNorm()));
    EXPECT_TRUE(equals(model.gradients(), Values(model.gradients().size())));
    EXPECT_TRUE(snapshotOf(optimizer) == before);
  }
}

TEST_P(AlgorithmProperties, ResumesWithTheBitsOfAnUnbrokenRun) {
  expectResumeKeepsBits(spec, place);
  expectResumeKeepsBits(spec, narrowed(place));
  if (place.type == ElementType::kFloat) expectResumeKeepsBits(spec, narrowed(place), kStochastic);
}

TEST_P(AlgorithmProperties, SplitValuesFollowItsFormulaInFloat) {
  forEachIsa(place, [&] {
    Optimizer optimizer(spec.settings);
    const TestModel model(optimizer, narrowed(place));
    const PlainModel plain = trainBoth(spec, optimizer, model);
    for (size_t i = 0; i < model.tensors.size(); ++i) {
      const TestModel::Tensor& tensor = model.tensors[i];
      Values master = valuesOf(optimizer.readState(tensor.name, "master"));
      EXPECT_TRUE(near(master, plain.valueOf(i), 3e-6)) << tensor.name;
      // No 16-bit number is nearer than the value. On a tie there are two.
      const Values nearest = valuesOf(narrowed(place).matrix(1, master.size(), master));
      Values ours = valuesOf(tensor.value);
      for (size_t k = 0; k < master.size(); ++k) {
        ours[k] = std::abs(ours[k] - master[k]);
        master[k] = std::abs(nearest[k] - master[k]);
      }
      EXPECT_TRUE(equals(ours, master)) << tensor.name;
      EXPECT_TRUE(fenceStands(tensor.value, tensor.layout)) << tensor.name;
    }
  });
}

TEST_P(AlgorithmProperties, StochasticRoundingFollowsItsFormulaOnAverage) {
  forEachIsa(place, [&] {
    Optimizer optimizer(spec.settings, {Rounding::kStochastic, static_cast<uint64_t>(place.type)});
    const TestModel model(optimizer, {ElementType::kBfloat16, place.gpu});
    const PlainModel plain = trainBoth(spec, optimizer, model);
    EXPECT_EQ(optimizer.stateNames("long"), spec.states);
    for (const size_t i : {size_t{0}, size_t{3}}) {
      const Values actual = valuesOf(model.tensors[i].value);
      const auto count = static_cast<double>(actual.size());
      double bias = 0;
      double error = 0;
      for (size_t k = 0; k < actual.size(); ++k) {
        bias += (std::abs(actual[k]) - std::abs(plain.valueOf(i)[k])) / count;
        error += std::abs(actual[k] - plain.valueOf(i)[k]) / count;
      }
      // Four roundings of numbers below 2, whose spacing is at most 2^-7.
      EXPECT_LT(error, 0x1p-7);
      EXPECT_LT(std::abs(bias), 5 * 0x1p-7 / std::sqrt(count));
    }
  });
}

/// Double ignores the option, so its turn goes to bfloat16 state.
OptimizerOptions compactFor(Place place) {
  return {.seed = 5,
          .stateStorage =
              place.type == ElementType::kFloat ? StateStorage::k8Bit : StateStorage::kBfloat16};
}

TEST_P(AlgorithmProperties, CompactStateStaysCloseToItsFormula) {
  const OptimizerOptions options = compactFor(place);
  Optimizer optimizer(spec.settings, options);
  const TestModel model(optimizer, {ElementType::kFloat, place.gpu});
  Values moved = valuesOf(model.tensors[0].value);
  const PlainModel plain = trainBoth(spec, optimizer, model);
  Values error = valuesOf(model.tensors[0].value);
  for (size_t i = 0; i < error.size(); ++i) {
    error[i] -= plain.valueOf(0)[i];
    moved[i] -= plain.valueOf(0)[i];
  }
  const double allowed = options.stateStorage == StateStorage::k8Bit ? 0.05 : 0.005;
  EXPECT_LT(norm2(error) / norm2(moved), spec.jumps ? std::sqrt(allowed) : allowed);
  // This one is too small to be compacted, so only the other tensors' sums can disturb it.
  EXPECT_TRUE(near(model.tensors[3].value, plain.valueOf(3), spec.modelFormula ? 1e-4 : 3e-6));
}

TEST_P(AlgorithmProperties, CompactStateKeepsItsBitsOnAnyThreadsDeviceOrResume) {
  const auto train = [&](bool gpu, size_t longest) {
    Optimizer optimizer(spec.settings, compactFor(place));
    const TestModel model(optimizer, {ElementType::kFloat, gpu}, longest);
    model.run(optimizer, 1, 3);
    return model.values();
  };
  if (!place.gpu) {
    EXPECT_TRUE(sameOnAnyThreads([&] { return train(false, 50003); }));
  }
  if (isElementwise(spec.settings)) {
    const Values expected = train(false, 9001);
    forEachIsa(place, [&] { EXPECT_EQ(train(place.gpu, 9001), expected); });
  }
  expectResumeKeepsBits(spec, narrowed(place), compactFor(place));
}

TEST_P(AlgorithmProperties, StepsEveryRowOfASparseTableAsADenseOneOrRefusesByName) {
  Optimizer optimizer(spec.settings);
  Plain plain{randomValues(15, 1)};
  plain.rate = spec.rate;
  plain.width = 5;
  const AnyMatrix table = place.matrix(3, 5, plain.w, {.gap = 2});
  visitMatrix(table, [&]<class M>(const M& typed) {
    const auto add = [&] { optimizer.addSparse("table", typed, {.weightDecay = 0.0}); };
    if (!spec.acceptsSparse) {
      EXPECT_TRUE(refuses(add, {spec.name, "sparse", "\"table\""}));
      return;
    }
    add();
    for (uint64_t step = 1; step <= 3; ++step) {
      plain.g = randomValues(15, step + 1);
      ++plain.t;
      spec.formula(plain);
      optimizer.setSparseGrad("table", rowsOf({0, 1, 2}), M(place.matrix(3, 5, plain.g)));
      optimizer.step();
    }
    EXPECT_TRUE(near(table, plain.w, place.tolerance()));
  });
}

TEST_P(AlgorithmProperties, GivesTheCpusBitsAtAnyAlignmentStridePositionAndInstructionSet) {
  if (!isElementwise(spec.settings)) GTEST_SKIP() << "norms are not promised";
  constexpr size_t kHeight = 12, kWidth = 90;
  // With `inPieces`, every three columns are a tensor of their own.
  const auto train = [&](Place where, Rounding rounding, Layout layout, bool inPieces) {
    const AnyMatrix value =
        where.matrix(kHeight, kWidth, randomValues(kHeight * kWidth, 1), layout);
    const AnyMatrix grad = where.matrix(kHeight, kWidth, Values(kHeight * kWidth), layout);
    Optimizer optimizer(spec.settings, {rounding});
    optimizer.setSchedule(Schedule::linear(7).withWarmup(3));
    if (!inPieces) optimizer.add("w", value, grad);
    for (size_t col = 0; inPieces && col < kWidth; col += 3) {
      const auto piece = [&](const AnyMatrix& whole) {
        return sliceMatrix("test", whole, {0, kHeight}, {col, col + 3});
      };
      optimizer.add(std::to_string(col), piece(value), piece(grad));
    }
    for (uint64_t step = 1; step <= 5; ++step) {
      setValues(grad, randomValues(kHeight * kWidth, step + 1));
      optimizer.step({.lossScale = 3});
    }
    return valuesOf(value);
  };
  const Place bfloat{ElementType::kBfloat16, place.gpu};
  const bool stochastic = place.type == ElementType::kDouble;  // that turn covers bfloat16 too
  for (const auto& [where, rounding] :
       {std::pair{place, Rounding::kMasterCopy},
        {bfloat, stochastic ? Rounding::kStochastic : Rounding::kMasterCopy}}) {
    const Values expected = train({where.type, false}, rounding, {}, false);
    forEachIsa(place, [&, at = where, how = rounding] {
      for (const Layout layout : {Layout{}, Layout{1, 0}, Layout{2, 3}})
        EXPECT_EQ(train(at, how, layout, false), expected);
      // Stochastic rounding's noise goes by a tensor's name.
      if (how == Rounding::kMasterCopy) {
        EXPECT_EQ(train(at, how, {}, true), expected);
      }
    });
  }
}

}  // namespace
}  // namespace gradstep::test
