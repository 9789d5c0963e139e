// Gradients of 0 under weight decay, and gradients whose squares are past float's range.

#include "support/OwnAlgorithms.h"
#include "support/Specs.h"

namespace gradstep::test {
namespace {

DEVICE_SUITE(DecayWithoutGradient, AllPlaces);

TYPED_TEST(DecayWithoutGradient, GoesThroughTheAccumulatorOfDenseAndSparseTensors) {
  // The gradient becomes 0.05. RMSProp takes its mean, a twentieth of that, off the square.
  const double plain = 1 - 0.1 * 0.05 / std::sqrt(0.0025 + 1e-6);
  const double centred = 1 - 0.1 * 0.05 / std::sqrt(0.0025 - 0.0025 * 0.0025 + 1e-6);
  for (const auto& [algorithm, expected] : std::vector<std::pair<Algorithm, double>>{
           {Adagrad{.learningRate = 0.1, .weightDecay = 0.05}, plain},
           {DecayedAdagrad{.learningRate = 0.1, .weightDecay = 0.05}, plain},
           {Rmsprop{.learningRate = 0.1, .weightDecay = 0.05}, centred}}) {
    const auto dense = TypeParam::row({1}), table = TypeParam::row({1});
    Optimizer optimizer(algorithm);
    optimizer.add("dense", dense, TypeParam::row({0}));
    optimizer.addSparse("table", table);
    optimizer.setSparseGrad("table", rowsOf({0}), TypeParam::row({0}));
    optimizer.step();
    EXPECT_TRUE(near(dense, {expected}, TypeParam::tolerance())) << algorithm.name();
    EXPECT_TRUE(near(table, {expected}, TypeParam::tolerance())) << algorithm.name();
  }
}

TYPED_TEST(DecayWithoutGradient, NeverMakesAWeightGrowUnderAnyAlgorithm) {
  for (const std::string_view name : algorithmNames()) {
    if (name == "adamax" || name == "proximal_adagrad" || name == "wngrad") continue;
    const auto value = TypeParam::row({1});
    Optimizer optimizer(name == "prodigy" ? Prodigy{.d0 = 0.1, .dCoef = 1e-3}
                                          : Algorithm(name, 0.1));
    optimizer.add("w", value, TypeParam::row({0}), {.weightDecay = 0.05});
    // It moves nothing until some gradient is not 0.
    if (name == "prodigy") optimizer.add("other", TypeParam::row({1}), TypeParam::row({1}));
    for (int step = 0; step < 30; ++step) {
      optimizer.step();
      ASSERT_LT(std::abs(valuesOf(value)[0]), 1) << name << " at step " << step;
    }
  }
}

TYPED_TEST(DecayWithoutGradient, TakesAtMostTheWholeWeightInTheLegacyFunctions) {
  using M = typename TypeParam::M;
  const auto zero = [] { return TypeParam::row({0}); };
  // In each, the element's own rate is 1000.
  const std::vector<std::function<void(M, double)>> updates{
      [&](M w, double decay) {
        adagradApply(w, zero(), zero(), zero(), zero(), zero(), 1e-6, 0.1, 0, decay);
      },
      [&](M w, double decay) {
        decayedAdagradApply(w, zero(), zero(), zero(), zero(), 0.95, 0.95, 1e-6, 0.1, 0, decay,
                            true);
      },
      [&](M w, double decay) {
        rmspropApply(w, zero(), zero(), zero(), zero(), zero(), 0.95, 0.95, 1e-6, 0.1, 0, decay,
                     true);
      },
      [&](M w, double decay) {
        adadeltaApply(w, zero(), zero(), zero(), TypeParam::row({1 - 1e-6}), zero(), 0.95, 1e-6,
                      0.1, 0, decay);
      }};
  for (const auto& update : updates) {
    for (const auto& [decay, expected] : {std::pair{0.002, 0.8}, {0.05, 0.0}}) {
      const auto value = TypeParam::row({1});
      update(value, decay);
      EXPECT_TRUE(near(value, {expected}, TypeParam::tolerance())) << decay;
    }
  }
}

DEVICE_SUITE(HugeGradient, FloatPlaces);

TYPED_TEST(HugeGradient, MovesAdamByItsRateAsInPyTorch) {
  for (const StateStorage storage :
       {StateStorage::kFloat, StateStorage::kBfloat16, StateStorage::k8Bit}) {
    const auto value = TypeParam::zeros(1, 4096);
    Optimizer optimizer(Adam{0.1}, {.stateStorage = storage});
    optimizer.add("w", value, TypeParam::filled(1, 4096, 1e20));
    optimizer.step();
    EXPECT_TRUE(near(value, Values(4096, -0.1), 1e-6));
    EXPECT_TRUE(near(optimizer.readState("w", "v"), Values(4096, 1e37),
                     storage == StateStorage::kFloat ? 1e-6 : 0.125));
  }
  const auto value = TypeParam::row({0}), v = TypeParam::row({0});
  adamApply(value, TypeParam::row({1e20}), TypeParam::row({0}), v, 0.9, 0.999, 0.9, 0.999, 1e-8,
            0.1);
  EXPECT_TRUE(near(value, {-0.1}, 1e-6));
  EXPECT_TRUE(near(v, {1e37}, 1e-6));
}

TYPED_TEST(HugeGradient, LeavesEveryMeanOfSquaresAtItsTrueValue) {
  struct Mean {
    Algorithm algorithm;
    const char* state;
    double take;
  };
  for (const auto& [algorithm, state, take] :
       std::vector<Mean>{{AdamW{}, "v", 0.001},
                         {Adam{.amsgrad = true}, "vMax", 0.001},
                         {Nadam{}, "v", 0.001},
                         {Radam{}, "v", 0.001},
                         {Lamb{}, "v", 0.001},
                         {ScheduleFreeAdamW{}, "v", 0.001},
                         {withKernels(AdEMAMix{}), "v", 0.001},
                         {Adadelta{}, "accum", 0.05},
                         {TorchAdadelta{}, "accum", 0.1},
                         {DecayedAdagrad{}, "accum", 0.05},
                         {Rmsprop{}, "meanSquare", 0.05},
                         {TorchRmsprop{}, "meanSquare", 0.01}}) {
    Optimizer optimizer(algorithm);
    optimizer.add("w", TypeParam::row({0}), TypeParam::row({0}));
    optimizer.step();  // a first step may give its gradient all the weight
    optimizer.setGrad("w", TypeParam::row({5e19}));
    optimizer.step();
    EXPECT_TRUE(near(optimizer.readState("w", state), {take * 25e38}, 1e-6)) << algorithm.name();
  }
}

}  // namespace
}  // namespace gradstep::test
