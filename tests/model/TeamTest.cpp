// Threads stand for the processes of a Team. Together they must step as one optimizer does.

#include <atomic>
#include <barrier>
#include <numeric>
#include <thread>

#include "support/Specs.h"

namespace gradstep::test {
namespace {

/// Collectives among threads, through copies on the host.
class Network {
 public:
  explicit Network(size_t size) : sent_(size), counts_(size), all_(static_cast<int>(size)) {}

  Team teamFor(size_t rank) {
    const auto addUp = [this, rank](const AnyMatrix& row) {
      sums += rank == 0 ? 1 : 0;
      meet(rank, row, {}, [&] {
        Values total(row.getElementCnt());
        for (const Values& each : sent_)
          std::transform(each.begin(), each.end(), total.begin(), total.begin(), std::plus());
        setValues(row, total);
      });
    };
    const auto exchange = [this, rank](const AnyMatrix& sent, std::span<const size_t> sentCounts,
                                       const AnyMatrix& received, std::span<const size_t> counts) {
      meet(rank, sent, sentCounts, [&] {
        Values all;
        for (size_t from = 0; from < sent_.size(); ++from) {
          const size_t* const theirs = counts_[from].data();
          const double* const first = sent_[from].data() + std::reduce(theirs, theirs + rank);
          EXPECT_EQ(theirs[rank], counts[from]);
          all.insert(all.end(), first, first + theirs[rank]);
        }
        setValues(received, all);
      });
    };
    return {rank, sent_.size(), true, addUp, exchange};
  }

  std::atomic<size_t> sums = 0;

 private:
  void meet(size_t rank, const AnyMatrix& sent, std::span<const size_t> counts,
            const std::function<void()>& receive) {
    sent_[rank] = valuesOf(sent);
    counts_[rank] = counts;
    all_.arrive_and_wait();
    receive();
    all_.arrive_and_wait();
  }

  std::vector<Values> sent_;
  std::vector<std::span<const size_t>> counts_;
  std::barrier<> all_;
};

/// On three ranks, these leave uneven parts, empty ones, and parts that begin at odd elements.
const std::vector<Shape> kShapes{{130, 33}, {2, 5}, {7},    {1},   {4, 3, 2},
                                 {2, 5},    {2, 5}, {2, 5}, {1, 9}};

struct Recipe {
  Algorithm algorithm;
  Place place;
  OptimizerOptions options{};
  StepOptions step{};
  std::vector<Shape> shapes = kShapes;
  std::optional<size_t> matrices{};

  /// The values of one rank's part of each tensor, after three steps.
  std::vector<Values> on(const std::optional<Team>& team) const {
    Optimizer optimizer =
        team ? Optimizer(algorithm, options, *team) : Optimizer(algorithm, options);
    std::vector<std::function<AnyMatrix(uint64_t)>> makers;
    std::vector<AnyMatrix> values;
    for (Shape shape : shapes) {
      const size_t count = std::reduce(shape.begin(), shape.end(), size_t{1}, std::multiplies());
      const size_t rowSize = count / shape[0];
      const size_t rows = detail::ceilDiv(shape[0], team ? team->size : 1);
      const size_t first = std::min(shape[0], rows * (team ? team->rank : 0));
      shape[0] = std::min(shape[0] - first, rows);
      makers.emplace_back([=, this](uint64_t seed) {
        const Values whole = randomValues(count, seed);
        const Values part(whole.data() + first * rowSize,
                          whole.data() + (first + shape[0]) * rowSize);
        return shape.size() == 1 ? place.matrix(1, shape[0], part)
                                 : place.matrix(shape[0], rowSize, part);
      });
      values.push_back(makers.back()(values.size()));
      optimizer.addWithoutGrad(std::to_string(values.size() - 1), values.back(),
                               {.shape = shape,
                                .wholeCount = team ? std::optional(count) : std::nullopt,
                                .matrices = matrices});
    }
    for (uint64_t number = 1; number <= 3; ++number) {
      for (size_t i = 0; i < values.size(); ++i) {
        const std::string name = std::to_string(i);
        (i + number) % 4 == 3 ? optimizer.dropGrad(name)
                              : optimizer.setGrad(name, makers[i](100 * number + i));
      }
      optimizer.step(step);
    }
    std::vector<Values> result(values.size());
    std::transform(values.begin(), values.end(), result.begin(), valuesOf);
    return result;
  }

  /// The whole tensors, one after another.
  Values together(Network& network, size_t ranks) const {
    std::vector<std::vector<Values>> parts(ranks);
    {
      std::vector<std::jthread> threads;
      threads.reserve(ranks);
      for (size_t rank = 0; rank < ranks; ++rank)
        threads.emplace_back([&, rank] { parts[rank] = on(network.teamFor(rank)); });
    }
    return joined(parts);
  }

  Values joined(const std::vector<std::vector<Values>>& parts) const {
    Values all;
    for (size_t i = 0; i < shapes.size(); ++i) {
      for (const auto& ofRank : parts) all.insert(all.end(), ofRank[i].begin(), ofRank[i].end());
    }
    return all;
  }

  testing::AssertionResult agreesOn(size_t ranks, double tolerance) const {
    Network network(ranks);
    return near(together(network, ranks), joined({on(std::nullopt)}), tolerance);
  }
};

DEVICE_SUITE(InTeam, AllPlaces);
DEVICE_SUITE(CompactInTeam, FloatPlaces);

TYPED_TEST(InTeam, EveryAlgorithmStepsAsOneProcessDoes) {
  constexpr Place kPlace = TypeParam::kPlace;
  for (const std::string_view name : algorithmNames()) {
    Recipe recipe{Algorithm(name, 0.1), kPlace, {}, {.maxGradNorm = 10}};
    if (name == "prodigy") recipe.algorithm = Prodigy{.d0 = 0.01, .dCoef = 100};
    if (name == "normuon")
      std::erase_if(recipe.shapes, [](const Shape& shape) { return shape.size() == 1; });
    const bool sums = !isElementwise(name) && name != "lars" && name != "wngrad";
    if (kPlace.gpu && !sums) continue;  // the emulator is slow, and these differ only in their rule
    for (const size_t ranks : {1U, 3U})
      EXPECT_TRUE(recipe.agreesOn(ranks, 10 * kPlace.tolerance())) << name << " on " << ranks;
  }
}

TYPED_TEST(InTeam, CautiousStepsAndMatricesThatSpanRanksAgreeWithOneProcess) {
  constexpr Place kPlace = TypeParam::kPlace;
  EXPECT_TRUE((Recipe{AdamW{.learningRate = 0.1, .cautious = true}, kPlace}.agreesOn(
      3, kPlace.tolerance())));
  const Recipe stacks{NorMuon{.learningRate = 0.1, .tensorCores = false}, kPlace, {}, {},
                      {{10, 3}, {2, 4, 3}, {10, 3}, {4, 2, 3}},           2};
  EXPECT_TRUE(stacks.agreesOn(3, 10 * kPlace.tolerance()));
}

TYPED_TEST(CompactInTeam, RoundingHasTheBitsOfOneProcess) {
  const Place place{ElementType::kBfloat16, TypeParam::kPlace.gpu};
  for (const Rounding rounding : {Rounding::kMasterCopy, Rounding::kStochastic}) {
    for (const StateStorage storage : {StateStorage::kBfloat16, StateStorage::k8Bit}) {
      const Recipe recipe{
          AdamW{0.1}, place, {rounding, 5, storage}, {}, {{131, 133}, {34, 256}, {2, 2101}, {7}}};
      EXPECT_TRUE(recipe.agreesOn(3, 0));
    }
  }
}

TYPED_TEST(CompactInTeam, SumsAreAsFewForManyTensorsAsForOne) {
  for (const size_t tensors : {1U, 12U}) {
    Network network(2);
    const Recipe recipe{
        Adafactor{}, TypeParam::kPlace, {}, {.maxGradNorm = 1}, std::vector(tensors, Shape{3, 4})};
    recipe.together(network, 2);
    EXPECT_EQ(network.sums, 3 * 4);
  }
}

TEST(Team, WhatCannotBeSteppedRightlyIsRefused) {
  Team team{1, 2, true, [](const AnyMatrix& /*row*/) {}};
  const auto refusesAdding = [&](const Algorithm& algorithm, const AnyMatrix& value,
                                 std::optional<size_t> count, const char* words) {
    return refuses(
        [&] { Optimizer(algorithm, {}, team).addWithoutGrad("w", value, {.wholeCount = count}); },
        {words});
  };
  const CpuMatrix part(2, 3);
  EXPECT_TRUE(refusesAdding(Sgd{}, part, std::nullopt, "wholeCount"));
  EXPECT_TRUE(refusesAdding(Sgd{}, part, 9, "not part 1 of 2"));
  EXPECT_TRUE(refusesAdding(Sgd{}, On<float, false>::matrix(2, 3, Values(6), {0, 1}), 12, "gaps"));
  EXPECT_TRUE(refusesAdding(Muon{}, part, 12, "exchange"));
  Optimizer member(Sgd{}, {}, team);
  member.addWithoutGrad("w", part, {.wholeCount = 12});
  EXPECT_TRUE(refuses([&] { member.save("unused"); }, {"only a part"}));
  EXPECT_TRUE(refuses([&] { member.saveWeights("unused"); }, {"only a part"}));
  team.exchange = [](const auto&... /*unused*/) {};
  EXPECT_TRUE(refuses(
      [&] {
        Optimizer(NorMuon{}, {}, team)
            .addWithoutGrad("w", CpuMatrix(1, 3), {.shape = {3}, .wholeCount = 6});
      },
      {"normuon", "rowVar"}));
  team.byRows = false;
  EXPECT_TRUE(refusesAdding(Adafactor{}, part, 12, "cut by rows"));
  EXPECT_TRUE(
      refuses([&] { Optimizer(Sgd{}).addWithoutGrad("w", part, {.wholeCount = 12}); }, {"Team"}));
  team.rank = 2;
  EXPECT_TRUE(refuses([&] { Optimizer(Sgd{}, {}, team); }, {"rank 2 of 2"}));
}

}  // namespace
}  // namespace gradstep::test
