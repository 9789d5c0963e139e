// Seeded sequences of calls, made on an Optimizer and on a PlainOptimizer alike.

#include <random>

#include "model/PlainOptimizer.h"

namespace gradstep::test {
namespace {

using Matrix = BaseMatrixT<double>;
using Tensor = PlainOptimizer::Tensor;
constexpr size_t kWidth = PlainOptimizer::kWidth;

class Run {
 public:
  Run(Device device, uint64_t seed) : device_(device), random_(seed) { rebuild(true); }

  void call() {
    using Call = void (Run::*)();
    constexpr std::array kOnAll{&Run::add,          &Run::step,      &Run::step,
                                &Run::step,         &Run::setGroup,  &Run::setSchedule,
                                &Run::setStepCount, &Run::saveOrLoad};
    constexpr std::array kOnOne{&Run::setGradient, &Run::setGradient, &Run::setGradient,
                                &Run::setGradient, &Run::setGradient, &Run::setOptions,
                                &Run::reshape,     &Run::catchUpSome};
    const bool onOne = !plain_.tensors.empty() && below(2) == 0;
    if (onOne) name_ = anyOf(plain_.tensors);
    const Call chosen = (onOne ? kOnOne : kOnAll)[below(8)];
    (this->*chosen)();
  }

  void expectAlike() {
    optimizer_->catchUp();
    ASSERT_EQ(optimizer_->stepCount(), plain_.steps);
    for (const auto& [name, tensor] : plain_.tensors) expectAlike(name, tensor);
  }

 private:
  size_t below(size_t count) { return random_() % count; }
  double sixteenths() { return static_cast<double>(1 + below(15)) / 16; }
  Tensor& tensor() { return plain_.tensors.at(name_); }

  template <class Map>
  std::string anyOf(const Map& map) {
    return std::next(map.begin(), static_cast<ptrdiff_t>(below(map.size())))->first;
  }

  Matrix matrixOf(const Values& numbers) const {
    Matrix matrix(numbers.size() / kWidth, kWidth, device_);
    setValues(matrix, numbers);
    return matrix;
  }

  static Values weightsOf(const Tensor& tensor) {
    Values all;
    for (const auto& row : tensor.rows) all.insert(all.end(), row.w.begin(), row.w.end());
    return all;
  }

  void expectAlike(const std::string& name, const Tensor& tensor) {
    ASSERT_TRUE(near(values_.at(name), weightsOf(tensor), 1e-9)) << name << " in " << tensor.group;
    ASSERT_EQ(optimizer_->stepCount(name), tensor.steps) << name;
  }

  void enrol(const std::string& name, const Tensor& tensor, const Values& start) {
    const Matrix& value = values_[name] = matrixOf(start);
    const ParameterOptions options{.group = tensor.group};
    tensor.sparse ? optimizer_->addSparse(name, value, options)
                  : optimizer_->addWithoutGrad(name, value, options);
  }

  /// A new optimizer with the plain one's tensors. A file is to give it all the rest, or else these
  /// settings.
  void rebuild(bool withSettings) {
    const PlainOptimizer fresh;
    const PlainOptimizer& source = withSettings ? plain_ : fresh;
    optimizer_.emplace(source.settingsOf("default"));
    for (const auto& [name, group] : plain_.groups) {
      if (name != "default") optimizer_->addGroup(name, source.settingsOf(name));
    }
    for (const auto& [name, tensor] : plain_.tensors)
      enrol(name, tensor, Values(kWidth * tensor.rows.size()));
  }

  void add() {
    const std::string name = "t" + std::to_string(below(8));
    if (plain_.tensors.contains(name)) return;
    const std::string group = anyOf(plain_.groups);
    const bool sparse = group != "lamb" && group != "sgd" && below(3) != 0;
    Tensor made{group, sparse, std::vector<PlainOptimizer::Row>(1 + below(4)), plain_.startingSteps,
                plain_.groups[group].beta != 0};
    for (auto& row : made.rows) row.w = {sixteenths(), -sixteenths()};
    enrol(name, plain_.tensors[name] = made, weightsOf(made));
    sameTensorsAsSaved_ = false;
  }

  void reshape() {
    sameTensorsAsSaved_ = false;
    if (below(2) == 0) {
      optimizer_->remove(name_);
      EXPECT_TRUE(near(values_.at(name_), weightsOf(tensor()), 1e-9));
      plain_.tensors.erase(name_);
      return;
    }
    // The values move as the trainer has them, lag and all.
    const Values old = valuesOf(values_.at(name_));
    std::vector<int64_t> sources(1 + below(4));
    std::vector<PlainOptimizer::Row> rows;
    Values moved;
    for (int64_t& source : sources) {
      const size_t from = below(tensor().rows.size() + 1);
      const bool fresh = from == tensor().rows.size();
      source = fresh ? -1 : static_cast<int64_t>(from);
      rows.push_back(fresh ? PlainOptimizer::Row{{1, 2}} : tensor().rows[from]);
      rows.back().g.reset();
      for (size_t k = 0; k < kWidth; ++k)
        moved.push_back(fresh ? rows.back().w[k] : old[from * kWidth + k]);
    }
    tensor().rows = rows;
    tensor().hasGrad = false;
    optimizer_->dropGrad(name_);
    optimizer_->resize(name_, values_[name_] = matrixOf(moved), rowsOf(sources));
  }

  void setGradient() {
    auto& rows = tensor().rows;
    const size_t how = below(5);
    if (how < 3) {
      for (auto& row : rows) row.g.reset();
    }
    tensor().hasGrad = how != 0;
    if (how == 0) return optimizer_->dropGrad(name_);
    std::vector<int64_t> indices(tensor().sparse ? below(4) : rows.size());
    const Values g = randomValues(kWidth * indices.size(), random_());
    for (size_t i = 0; i < indices.size(); ++i) {
      const size_t row = tensor().sparse ? below(rows.size()) : i;
      indices[i] = static_cast<int64_t>(row);
      if (!rows[row].g || !tensor().sparse) rows[row].g = {0, 0};
      for (size_t k = 0; k < kWidth; ++k) (*rows[row].g)[k] += g[i * kWidth + k];
    }
    if (!tensor().sparse) return optimizer_->setGrad(name_, matrixOf(g));
    const auto listed = rowsOf(indices, below(2) == 0 ? device_ : Device::cpu());
    how < 3 ? optimizer_->setSparseGrad(name_, listed, matrixOf(g))
            : optimizer_->addSparseGrad(name_, listed, matrixOf(g));
  }

  void setOptions() {
    tensor().rateScale = 2 * sixteenths();
    tensor().decay =
        below(2) == 0 ? std::nullopt : std::optional(tensor().sparse ? 0 : sixteenths() / 4);
    optimizer_->setOptions(name_, {tensor().rateScale, tensor().decay});
  }

  void catchUpSome() {
    if (!tensor().sparse) return;
    const size_t row = below(tensor().rows.size());
    optimizer_->catchUp(name_, rowsOf({static_cast<int64_t>(row)}));
    const auto& w = tensor().rows[row].w;
    EXPECT_TRUE(near(values_.at(name_).subRowMatrix(row, row + 1), {w[0], w[1]}, 1e-9));
  }

  void setGroup() {
    const std::string name = anyOf(plain_.groups);
    PlainOptimizer::Group& group = plain_.groups[name];
    group.rate = sixteenths() / 8;
    if (below(2) == 0) return optimizer_->setLearningRate(name, group.rate);
    group.beta = name == "sgd" && below(2) == 0 ? 0 : sixteenths();
    group.decay = sixteenths() / 4;
    for (auto& [key, each] : plain_.tensors)
      each.keepsMomentum |= each.group == name && group.beta != 0;
    optimizer_->setSettings(name, plain_.settingsOf(name));
  }

  void setSchedule() {
    const double gamma = 1 - sixteenths() / 1000;
    const auto factor = [gamma](int64_t s) { return std::pow(gamma, static_cast<double>(s)); };
    const Schedule schedule =
        below(2) == 0 ? Schedule::exponential(gamma) : Schedule::custom(1400, factor);
    const std::string name = anyOf(plain_.groups);
    const bool own = below(3) == 0;
    const auto follows = [&](const auto& each) {
      return !plain_.groups.at(each.second.group).gamma;
    };
    if (!own && !plain_.tensors.empty() &&
        std::none_of(plain_.tensors.begin(), plain_.tensors.end(), follows)) {
      EXPECT_TRUE(refuses([&] { optimizer_->setSchedule(schedule); }, {"no tensor"}));
      return;
    }
    own ? optimizer_->setSchedule(name, schedule) : optimizer_->setSchedule(schedule);
    own ? void(plain_.groups[name].gamma = gamma) : void(plain_.gamma = gamma);
  }

  void setStepCount() {
    const int64_t count = std::array{0, 1, 5, 1000}[below(4)];
    if (!plain_.tensors.empty() && below(2) == 0) {
      name_ = anyOf(plain_.tensors);
      return optimizer_->setStepCount(name_, tensor().steps = count);
    }
    optimizer_->setStepCount(plain_.steps = plain_.startingSteps = count);
    for (auto& [name, each] : plain_.tensors) each.steps = count;
  }

  void step() {
    const bool skips = below(8) == 0;
    if (skips) optimizer_->add("nan", matrixOf({0, 0}), matrixOf({kNaN, 0}));
    const double limit = below(2) == 0 ? 1 : kInf;
    const StepReport report = optimizer_->step({.maxGradNorm = limit, .lossScale = 2});
    ASSERT_EQ(report.skipped(), skips);
    if (skips) optimizer_->remove("nan");
    for (const auto& [name, each] : plain_.tensors) {
      EXPECT_NEAR(report.gradNorm(name), PlainOptimizer::normOf(each) / 2, 1e-12);
    }
    const std::string group = anyOf(plain_.groups);
    EXPECT_NEAR(report.learningRate(group), plain_.rateOf(group), 1e-12);
    if (!skips) plain_.step(std::min(1.0, limit / (plain_.norm() / 2)) / 2);
    plain_.dropRows();
    if (below(6) == 0) expectAlike();
  }

  void saveOrLoad() {
    if (!saved_ || below(3) != 0) {
      optimizer_->save(directory_ / "file");
      saved_ = plain_;
      sameTensorsAsSaved_ = true;
      if (below(2) == 0) return;
    }
    plain_ = *saved_;
    if (!sameTensorsAsSaved_ || below(2) == 0) rebuild(false);
    sameTensorsAsSaved_ = true;
    optimizer_->load(directory_ / "file");
    plain_.dropRows();
    for (auto& [name, each] : plain_.tensors) {
      if (!each.sparse) optimizer_->dropGrad(name);
      each.hasGrad = false;
    }
  }

  Device device_;
  std::mt19937_64 random_;
  TemporaryDirectory directory_;
  PlainOptimizer plain_;
  std::optional<PlainOptimizer> saved_;
  bool sameTensorsAsSaved_ = false;
  std::optional<Optimizer> optimizer_;
  std::map<std::string, Matrix> values_;
  /// The tensor that a call is on.
  std::string name_;
};

using DoublePlaces = testing::Types<On<double, false>, On<double, true>>;
DEVICE_SUITE(RandomCalls, DoublePlaces);

TYPED_TEST(RandomCalls, MatchAPlainModel) {
  for (uint64_t seed = 1; seed <= (TypeParam::kPlace.gpu ? 4 : 100); ++seed) {
    test::Run run(TypeParam::device(), seed);
    for (int call = 0; call < 400; ++call) {
      run.call();
      ASSERT_FALSE(this->HasFailure()) << "seed " << seed << ", call " << call;
    }
    run.expectAlike();
  }
}

}  // namespace
}  // namespace gradstep::test
