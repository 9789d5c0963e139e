#include <random>

#include "support/OwnAlgorithms.h"
#include "support/TestModel.h"

namespace gradstep::test {
namespace {

using enum StateStorage;

constexpr size_t kCount = 4096;  // the fewest that are compacted

DEVICE_SUITE(CompactState, FloatPlaces);

/// One tensor of kCount elements, named "w".
template <class P>
struct OneTensor {
  typename P::M value = P::zeros(32, 128);
  typename P::M grad = P::zeros(32, 128);
  Optimizer optimizer;

  OneTensor(const Algorithm& algorithm, StateStorage storage, uint64_t seed = 0)
      : optimizer(algorithm, {.seed = seed, .stateStorage = storage}) {
    optimizer.add("w", value, grad);
  }

  /// What a step takes off the value.
  Values updateFor(const Values& gradient) {
    value.zero();
    setValues(grad, gradient);
    optimizer.step();
    value.mulScalar(-1);
    return valuesOf(value);
  }

  Values state(const char* name) const { return valuesOf(optimizer.readState("w", name)); }
  void setState(const char* name, const Values& numbers) {
    optimizer.writeState("w", name, P::matrix(32, 128, numbers));
  }
};

/// To the nearest number with that many binary digits; a half goes away from zero.
double roundedTo(int digits, double x) {
  int exponent = 0;
  const double fraction = std::frexp(x, &exponent);
  return std::ldexp(std::round(std::ldexp(fraction, digits)), exponent - digits);
}

TYPED_TEST(CompactState, TakesTheBytesThatTheDocsList) {
  const auto bytesFor = [](const Algorithm& algorithm, StateStorage all, StateStorage own,
                           const auto& value, Rounding rounding = Rounding::kMasterCopy) {
    Optimizer optimizer(algorithm, {.rounding = rounding, .stateStorage = all});
    optimizer.addWithoutGrad("w", value, {.stateStorage = own});
    return static_cast<double>(optimizer.stateBytes()) / static_cast<double>(value.getElementCnt());
  };
  constexpr bool kGpu = TypeParam::kPlace.gpu;
  const auto floats = TypeParam::zeros(1, kCount);
  const auto halves = On<bfloat16, kGpu>::zeros(1, kCount);
  EXPECT_EQ(bytesFor(Adam{}, kDefault, kDefault, floats), 8);
  EXPECT_EQ(bytesFor(Adam{}, kBfloat16, kDefault, floats), 4);
  EXPECT_EQ(bytesFor(Adam{}, k8Bit, kDefault, floats), 2.03125);
  EXPECT_LE(bytesFor(Adam{}, k8Bit, kDefault, TypeParam::zeros(1, kCount + 1)), 2.15);
  EXPECT_EQ(bytesFor(Adam{}, k8Bit, kFloat, floats), 8);
  EXPECT_EQ(bytesFor(Adam{}, kFloat, k8Bit, floats), 2.03125);
  EXPECT_EQ(bytesFor(Adam{}, kDefault, kDefault, halves), 10);
  EXPECT_EQ(bytesFor(Adam{}, kBfloat16, kDefault, halves), 6);
  EXPECT_EQ(bytesFor(Adam{}, k8Bit, kDefault, halves), 4.03125);
  EXPECT_EQ(bytesFor(Adam{}, k8Bit, kDefault, TypeParam::zeros(128, 32)), 2.125);
  EXPECT_EQ(bytesFor(Adam{}, k8Bit, kDefault, TypeParam::zeros(256, 31)), 4);
  EXPECT_EQ(bytesFor(Adam{}, k8Bit, kDefault, halves, Rounding::kStochastic), 2.03125);
  EXPECT_EQ(bytesFor(Adam{}, kFloat, kDefault, halves, Rounding::kStochastic), 8);
  EXPECT_EQ(bytesFor(Adam{}, k8Bit, kDefault, TypeParam::zeros(1, kCount - 1)), 8);
  EXPECT_EQ(bytesFor(Adam{}, k8Bit, kDefault, On<double, kGpu>::zeros(1, kCount)), 16);
  EXPECT_EQ(bytesFor(TorchAdagrad{}, k8Bit, kDefault, floats), 2);
  EXPECT_EQ(bytesFor(Rmsprop{}, k8Bit, kDefault, floats), 8);
}

TYPED_TEST(CompactState, IsWrittenToTheNearestLevelAndReadBack) {
  Values signs = randomValues(kCount, 1, 0.25, 2);
  Values sizes = signs;
  for (size_t i = 0; i < kCount; ++i) {
    const int ofBlock = static_cast<int>(i / 128) * 5 - 80;
    sizes[i] = std::ldexp(sizes[i], ofBlock - static_cast<int>(i % 28));
    signs[i] = std::ldexp(i % 3 == 0 ? -signs[i] : signs[i], ofBlock);
  }
  OneTensor<TypeParam> run(Adam{}, k8Bit);
  EXPECT_TRUE(equals(run.state("m"), Values(kCount)));
  EXPECT_TRUE(equals(run.state("v"), Values(kCount)));
  run.setState("m", signs);
  run.setState("v", sizes);
  EXPECT_TRUE(near(run.state("m"), signs, 0x1p-4 + 0x1p-9, 0));
  for (double& x : sizes) x = roundedTo(4, x);
  EXPECT_TRUE(equals(run.state("v"), sizes));
}

TYPED_TEST(CompactState, BelowABlocksRangeASignedNumberIsZeroAndADenominatorStaysAboveIt) {
  Values numbers(kCount, 0x1p-60);
  numbers[5] = 1;
  OneTensor<TypeParam> run(Adam{}, k8Bit);
  run.setState("m", numbers);
  run.setState("v", numbers);
  EXPECT_EQ(run.state("m")[6], 0);
  EXPECT_TRUE(near({run.state("v")[6]}, {0x1p-31}, 0.5, 0));
  EXPECT_EQ(run.state("v")[128], 0x1p-60);
}

TYPED_TEST(CompactState, IsRoundedWithoutBias) {
  for (const auto& [storage, spacing] : {std::pair{kBfloat16, 0x1p-7}, {k8Bit, 0x1p-3}}) {
    OneTensor<TypeParam> run(Adam{1, 0.9, 0.999}, storage, 7);
    run.updateFor(Values(kCount, -3));
    for (const auto& [name, exact] : {std::pair{"m", -0.3}, {"v", 0.009}}) {
      const double gap = std::ldexp(spacing, std::ilogb(exact));
      EXPECT_TRUE(near(run.state(name), Values(kCount, exact), gap));
      EXPECT_NEAR(run.optimizer.readState("w", name).getSum() / kCount, exact,
                  5 * gap / 2 / std::sqrt(kCount));
    }
  }
}

TYPED_TEST(CompactState, KeepsANanOrAnInfinityToItsOwnElement) {
  Values gradient = randomValues(kCount, 1, 1, 2);
  gradient[3] = kNaN, gradient[200] = kInf, gradient[201] = -kInf, gradient[4095] = 1e30;
  forEachIsa(TypeParam::kPlace, [&] {
    for (const StateStorage storage : {kBfloat16, k8Bit}) {
      OneTensor<TypeParam> compact(Adam{1}, storage), wide(Adam{1}, kFloat);
      for (int step = 0; step < 2; ++step) {
        Values actual = compact.updateFor(gradient), expected = wide.updateFor(gradient);
        // The last block's m is dwarfed by a finite spike, so its steps are too small, not too
        // large.
        for (size_t i = kCount - 128; i < kCount; ++i) {
          EXPECT_LE(std::abs(actual[i]), 1.2 * std::abs(expected[i]));
          actual[i] = expected[i];
        }
        EXPECT_TRUE(near(actual, expected, 0.2));
      }
      const Values m = compact.state("m"), v = compact.state("v");
      EXPECT_TRUE(
          equals(Values{m[3], v[3], v[200], v[201], v[4095]}, {kNaN, kNaN, kInf, kInf, kInf}));
    }
  });
}

/// Gradients that are hard on a shared scale: each element's size at each step.
struct Hardship {
  const char* name;
  double (*sizeAt)(size_t element, int step);
};

constexpr int kHardSteps = 1200;

double overFourDecades(size_t i) { return std::pow(10.0, -4 * static_cast<double>(i % 64) / 63); }

const std::array<Hardship, 6> kHardships{{
    {"four decades in a block", [](size_t i, int) { return overFourDecades(i); }},
    {"dead elements",
     [](size_t i, int step) { return i % 3 == 0 || (i % 3 == 1 && step > 300) ? 0 : 1.0; }},
    {"elements that wake", [](size_t i, int step) { return i % 2 == 0 && step < 900 ? 0 : 1.0; }},
    {"a tenfold fall", [](size_t, int step) { return step < 400 ? 1 : 0.1; }},
    {"near epsilon", [](size_t i, int) { return 1e-8 * static_cast<double>(1 + i % 4); }},
    {"spikes",
     [](size_t i, int step) { return (i + static_cast<size_t>(step)) % 997 == 0 ? 1e3 : 1; }},
}};

TEST(CompactAdam, FollowsTheFormulaOnHardGradientsAndNeverExplodes) {
  for (const Hardship& hardship : kHardships) {
    struct Contender {
      OneTensor<On<float, false>> run;
      double allowed;
      double squaredError = 0;
      double largest = 0;
    };
    std::array<Contender, 2> contenders{{{{Adam{1}, kBfloat16}, 0.06}, {{Adam{1}, k8Bit}, 0.25}}};
    std::mt19937 random(1);
    std::normal_distribution<float> normal(0.3F, 1);
    Values g(kCount), m(kCount), v(kCount), exact(kCount);
    double squares = 0;
    double largest = 0;
    for (int t = 1; t <= kHardSteps; ++t) {
      const double first = 1 - std::pow(0.9, t), second = 1 - std::pow(0.999, t);
      const bool counts = t > kHardSteps - 200;  // errors have built up by then
      for (size_t i = 0; i < kCount; ++i) {
        g[i] = static_cast<float>(hardship.sizeAt(i, t) * normal(random));
        m[i] = 0.9 * m[i] + 0.1 * g[i];
        v[i] = 0.999 * v[i] + 0.001 * g[i] * g[i];
        exact[i] = m[i] / first / (std::sqrt(v[i] / second) + 1e-8);
        squares += counts ? exact[i] * exact[i] : 0;
        largest = std::max(largest, std::abs(exact[i]));
      }
      for (Contender& each : contenders) {
        const Values update = each.run.updateFor(g);
        for (size_t i = 0; i < kCount; ++i) {
          each.squaredError += counts ? (update[i] - exact[i]) * (update[i] - exact[i]) : 0;
          if (!(std::abs(update[i]) <= each.largest)) each.largest = std::abs(update[i]);
        }
      }
    }
    for (const Contender& each : contenders) {
      const double error = std::sqrt(each.squaredError / squares);
      RecordProperty(detail::concat({hardship.name, ", within ", each.allowed}),
                     detail::concat({error, "; largest step ", each.largest / largest}));
      EXPECT_LT(error, each.allowed) << hardship.name;
      EXPECT_LT(each.largest, 2 * largest) << hardship.name;
    }
  }
}

TYPED_TEST(CompactState, HardGradientsGiveTheBitsOfTheCpusBaseline) {
  const auto train = []<class P>(P, const Hardship& hardship) {
    OneTensor<P> run(Adam{1}, k8Bit);
    Values update;
    for (int step = 0; step < kHardSteps; step += 150) {
      Values g = randomValues(kCount, static_cast<uint64_t>(step));
      for (size_t i = 0; i < kCount; ++i) g[i] *= hardship.sizeAt(i, step);
      update = run.updateFor(g);
    }
    return update;
  };
  for (const Hardship& hardship : kHardships) {
    const Values expected = train(On<float, false>{}, hardship);
    forEachIsa(TypeParam::kPlace,
               [&] { EXPECT_EQ(train(TypeParam{}, hardship), expected) << hardship.name; });
  }
}

TYPED_TEST(CompactState, GoesWithEveryValueGradientAndLayoutAndWithZeroingAndAveraging) {
  constexpr size_t kHeight = 70, kWidth = 131;
  const auto train = [](Place values, ElementType gradType, const OptimizerOptions& options,
                        Layout layout) {
    const AnyMatrix value = values.matrix(kHeight, kWidth, Values(kHeight * kWidth, 1), layout);
    const AnyMatrix grad =
        Place{gradType, values.gpu}.matrix(kHeight, kWidth, Values(kHeight * kWidth), layout);
    Optimizer optimizer(AdamW{.learningRate = 0.1, .amsgrad = true}, options);
    optimizer.keepAverage(0.5);
    visitMatrix(value, [&](const auto& typed) { optimizer.addWithoutGrad("w", typed); });
    visitMatrix(grad, [&](const auto& typed) { optimizer.setGrad("w", typed); });
    for (uint64_t step = 1; step <= 2; ++step) {
      Values g = randomValues(kHeight * kWidth, step);
      for (double& x : g) x = std::round(x * 32) / 32;
      setValues(grad, g);
      optimizer.step({.zeroGrad = true});
    }
    EXPECT_TRUE(equals(grad, Values(kHeight * kWidth)));
    EXPECT_TRUE(fenceStands(value, layout) && fenceStands(grad, layout));
    return std::pair{valuesOf(value), valuesOf(optimizer.readState("w", "average"))};
  };
  using Type = ElementType;
  for (const auto& [type, rounding] : {std::pair{Type::kFloat, Rounding::kMasterCopy},
                                       {Type::kBfloat16, Rounding::kMasterCopy},
                                       {Type::kFloat16, Rounding::kMasterCopy},
                                       {Type::kBfloat16, Rounding::kStochastic}}) {
    for (const StateStorage storage : {kFloat, kBfloat16, k8Bit}) {
      const OptimizerOptions options{rounding, 3, storage};
      const auto expected = train({type, false}, Type::kFloat, options, {});
      const Place place{type, TypeParam::kPlace.gpu};
      EXPECT_TRUE(train(place, Type::kBfloat16, options, {}) == expected);
      EXPECT_TRUE(train(place, Type::kFloat16, options, {1, 0}) == expected);
      EXPECT_TRUE(train(place, Type::kFloat, options, {2, 3}) == expected);
      EXPECT_TRUE(train(place, Type::kDouble, options, {}) == expected);
    }
  }
}

TYPED_TEST(CompactState, ServesAUsersAlgorithms) {
  for (const Algorithm& algorithm :
       {withKernels(AdEMAMix{1}), withKernels(Ornate{.rounds = 1, .remember = true})}) {
    OneTensor<TypeParam> compact(algorithm, k8Bit), wide(algorithm, kFloat);
    EXPECT_LT(compact.optimizer.stateBytes(), wide.optimizer.stateBytes() * 0.55);
    for (uint64_t step = 1; step <= 3; ++step) {
      const Values g = randomValues(kCount, step, 1, 2);
      const Values expected = wide.updateFor(g);
      EXPECT_TRUE(near(compact.updateFor(g), expected, 0.3, 0.1)) << algorithm.name();
    }
  }
}

TYPED_TEST(CompactState, OfASparseTableGivesTheBitsOfADenseTensor) {
  for (const auto& [storage, width] : {std::pair{kBfloat16, 128U}, {k8Bit, 128U}, {k8Bit, 1301U}}) {
    const auto value = TypeParam::zeros(32, width), table = TypeParam::zeros(32, width);
    const auto grad = TypeParam::zeros(32, width);
    Optimizer dense(Adam{1}, {.stateStorage = storage}), sparse(Adam{1}, {.stateStorage = storage});
    dense.add("w", value, grad);
    sparse.addSparse("w", table);
    EXPECT_EQ(sparse.stateBytes(), dense.stateBytes());
    std::vector<int64_t> rows(32);
    std::iota(rows.begin(), rows.end(), 0);
    for (uint64_t step = 1; step <= 3; ++step) {
      setValues(grad, randomValues(grad.getElementCnt(), step));
      dense.step();
      sparse.setSparseGrad("w", rowsOf(rows), grad);
      sparse.step();
    }
    EXPECT_TRUE(equals(table, valuesOf(value))) << width;
  }
}

TYPED_TEST(CompactState, IsPlainArraysThatCanBeCutByRows) {
  const auto add = [](Optimizer& optimizer, size_t height, const StateMatrices& state = {}) {
    optimizer.addWithoutGrad("w", TypeParam::zeros(height, 200), {.state = state});
  };
  Optimizer whole(Lion{}, {.stateStorage = k8Bit}), part(Lion{}, {.stateStorage = k8Bit});
  add(whole, 60);
  // Each row has two blocks, and a size of its own.
  Values numbers = randomValues(12'000, 1, 1, 2);
  for (size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = std::ldexp(numbers[i], int(i / 200) - 30);
  whole.writeState("w", "m", TypeParam::matrix(60, 200, numbers));
  EXPECT_EQ(whole.stateShape("w", "m.scales"), (Shape{60, 2}));
  add(part, 25,
      {{"m", whole.state<uint8_t>("w", "m").subRowMatrix(35, 60)},
       {"m.scales", whole.state<int16_t>("w", "m.scales").subRowMatrix(35, 60)}});
  EXPECT_TRUE(
      near(part.readState("w", "m"), Values(numbers.begin() + 7000, numbers.end()), 0.07, 0));
}

TYPED_TEST(CompactState, ACheckpointLoadsIntoAnyOtherStorage) {
  const size_t longest = TypeParam::kPlace.gpu ? 9001 : 300'007;  // more than one piece of the file
  const TemporaryDirectory directory;
  const std::array<std::pair<StateStorage, double>, 3> storages{
      {{kFloat, 0}, {kBfloat16, 0x1p-8}, {k8Bit, 0x1p-4}}};
  for (const auto& [from, unused] : storages) {
    Optimizer saver(AdamW{}, {.stateStorage = from});
    const TestModel model(saver, TypeParam::kPlace, longest);
    model.run(saver, 1, 2);
    saver.save(directory / "file");
    for (const auto& [to, rounding] : storages) {
      Optimizer loader(AdamW{}, {.stateStorage = to});
      const TestModel other(loader, TypeParam::kPlace, longest);
      const size_t bytes = loader.stateBytes();
      loader.load(directory / "file");
      EXPECT_EQ(loader.stateBytes(), bytes);
      EXPECT_EQ(other.values(), model.values());
      for (const auto& [name, floor] : {std::pair{"m", 1e-3}, {"v", 1e-9}}) {
        EXPECT_TRUE(near(loader.readState("long", name), valuesOf(saver.readState("long", name)),
                         from == to ? 0 : rounding * 1.02, floor));
      }
    }
  }
}

// The file was saved after writeState() of these numbers.
TYPED_TEST(CompactState, AStoredCheckpointStillLoads) {
  Values m(kCount), v(kCount);
  for (size_t i = 0; i < kCount; ++i) {
    v[i] = std::ldexp(8 + i % 7, static_cast<int>(i / 128) - static_cast<int>(i % 5));
    m[i] = i % 3 == 0 ? -v[i] : v[i];
  }
  for (const StateStorage storage : {k8Bit, kFloat}) {
    OneTensor<TypeParam> one(Adam{}, storage);
    one.optimizer.load(dataPath("format-2-8-bit.safetensors"));
    EXPECT_TRUE(near(one.state("m"), m, 2e-3, 0));  // a signed code is offset by its block's floor
    EXPECT_TRUE(equals(one.state("v"), v));
  }
}

TYPED_TEST(CompactState, FollowsItsRowsThroughAResizeThatChangesItsStorage) {
  OneTensor<TypeParam> run(Adam{}, k8Bit);
  run.updateFor(randomValues(kCount, 1));
  const Values before = run.state("v");
  run.optimizer.resize("w", TypeParam::zeros(2, 128), TypeParam::zeros(2, 128), rowsOf({31, -1}));
  Values expected(before.end() - 128, before.end());
  expected.resize(256);
  EXPECT_TRUE(equals(run.optimizer.state("w", "v"), expected));

  std::vector<int64_t> rows(32, -1);
  rows[0] = 0;
  run.optimizer.resize("w", run.value, run.grad, rowsOf(rows));
  expected.resize(kCount);
  EXPECT_TRUE(equals(run.state("v"), expected));
  EXPECT_EQ(run.optimizer.stateBytes(), 2 * 32 * 130U);
  // A fresh row, at the tensor's second step.
  const double step = 1e-3 * (0.1 / 0.19) / std::sqrt(0.001 / 0.001999);
  EXPECT_TRUE(near({run.updateFor(Values(kCount, 1)).back()}, {step}, 1e-5, 0));
}

TYPED_TEST(CompactState, RefusesWhatItCannotDoAndKeepsWhatItHad) {
  OneTensor<TypeParam> run(Adam{}, k8Bit);
  run.updateFor(randomValues(kCount, 1));
  const std::string before = snapshotOf(run.optimizer);
  EXPECT_TRUE(refuses([&] { run.optimizer.state("w", "m"); }, {"uint8", "readState"}));
  EXPECT_TRUE(refuses([&] { run.state("x"); }, {"\"x\"", "m"}));
  EXPECT_TRUE(refuses([&] { run.setState("v", randomValues(kCount, 2)); }, {"negative"}));
  EXPECT_TRUE(refuses([&] { run.optimizer.writeState("w", "m", CpuMatrix(1, kCount)); },
                      {"32 x 128", "1 x 4096"}));
  EXPECT_TRUE(
      refuses([&] { run.optimizer.setOptions("w", {.stateStorage = kFloat}); }, {"stateStorage"}));
  EXPECT_TRUE(snapshotOf(run.optimizer) == before);
}

/// How far a run in each compact storage moves in its last tenth, over what the formula gives.
template <class P>
void expectTheMovementOf(
    const Algorithm& algorithm, int steps,
    const std::function<double(int t, double g, std::array<double, 3>& s)>& formula) {
  constexpr size_t kDistinct = 256;  // gradients; each element still has noise of its own
  std::array<OneTensor<P>, 2> runs{{{algorithm, kBfloat16}, {algorithm, k8Bit}}};
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0.3F, 1);
  std::vector<std::array<double, 3>> state(kDistinct);
  const CpuMatrix g(1, kDistinct);
  double expected = 0;
  for (int t = 1; t <= steps; ++t) {
    const bool counts = t > steps / 10 * 9;
    for (size_t i = 0; i < kDistinct; ++i) {
      const double move = formula(t, g.getData()[i] = normal(random), state[i]);
      expected -= counts ? move / kDistinct : 0;
    }
    for (OneTensor<P>& run : runs) {
      if (!counts) run.value.zero();
      auto rows = run.grad.reshaped(kCount / kDistinct, kDistinct);
      rows.zero();
      rows.addRowVector(g.to(P::device()));
      run.optimizer.step();
    }
  }
  for (const OneTensor<P>& run : runs)
    EXPECT_NEAR(run.value.getSum() / kCount / expected, 1, 0.05) << algorithm.name();
}

// The emulator would take minutes. A GPU has the CPU's bits, which the next test checks.
TEST(CompactNoise, DoesNotBuildUpInAMaximumOrInAFeedback) {
  using P = On<float, false>;
  expectTheMovementOf<P>(
      Adam{.learningRate = 1, .amsgrad = true}, 10'000, [](int t, double g, auto& s) {
        s[0] = 0.9 * s[0] + 0.1 * g;
        s[1] = 0.999 * s[1] + 0.001 * g * g;
        s[2] = std::max(s[2], s[1]);
        return s[0] / (1 - std::pow(0.9, t)) / (std::sqrt(s[2] / (1 - std::pow(0.999, t))) + 1e-8);
      });
  expectTheMovementOf<P>(Adadelta{}, 10'000, [](int /*t*/, double g, auto& s) {
    s[0] = 0.95 * s[0] + 0.05 * g * g;
    const double move = g * std::sqrt((s[1] + 1e-6) / (s[0] + 1e-6));
    s[1] = 0.95 * s[1] + 0.05 * move * move;
    return move;
  });
}

TYPED_TEST(CompactState, AmsgradWidensTheSecondMomentWheneverItIsSwitchedOn) {
  const TemporaryDirectory directory;
  OneTensor<TypeParam> run(Adam{1}, k8Bit), resumed(Adam{}, k8Bit);
  OneTensor<On<float, false>> onCpu(Adam{}, k8Bit);
  run.updateFor(randomValues(kCount, 1));
  const Values before = run.state("v");
  run.optimizer.save(directory / "without");
  run.optimizer.setSettings(Adam{.learningRate = 1, .amsgrad = true});
  EXPECT_TRUE(equals(run.optimizer.template state<bfloat16>("w", "v"), before));
  EXPECT_EQ(run.optimizer.stateBytes(), 5.015625 * kCount);

  run.optimizer.save(directory / "with");
  resumed.optimizer.load(directory / "with");
  onCpu.optimizer.load(directory / "with");
  for (uint64_t step = 2; step <= 5; ++step) {
    const Values g = randomValues(kCount, step);
    const Values expected = onCpu.updateFor(g);
    EXPECT_TRUE(equals(run.updateFor(g), expected));
    EXPECT_TRUE(equals(resumed.updateFor(g), expected));
  }
  resumed.optimizer.load(directory / "without");
  EXPECT_EQ(resumed.optimizer.stateBytes(), 2.03125 * kCount);
  EXPECT_TRUE(equals(resumed.state("v"), before));
}

}  // namespace
}  // namespace gradstep::test
