#include "Trainer.h"

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <map>
#include <numeric>
#include <random>

#include "Flags.h"
#include "Network.h"

namespace fashion {
namespace {

using namespace gradstep;

Algorithm settingsFor(const Flags& flags) {
  // Where the algorithm's own default does not suit this network.
  const std::map<std::string, double> rates{{"sgd", 0.1},      {"sparse_momentum", 0.03},
                                            {"lamb", 5e-3},    {"muon", 5e-3},
                                            {"normuon", 5e-3}, {"torch_rmsprop", 1e-3}};
  Algorithm settings = algorithmNamed(flags.optimizer);
  if (rates.contains(flags.optimizer)) settings.setLearningRate(rates.at(flags.optimizer));
  if (flags.rate) settings.setLearningRate(*flags.rate);
  return settings;
}

/// Muon is for hidden matrices, in a group of their own. AdamW takes the rest.
bool isMixed(const Flags& flags) { return flags.optimizer.ends_with("muon"); }

/// What a checkpoint keeps of a run in its notes.
struct Progress {
  int64_t epochsDone = 0;
  int64_t stepsPerEpoch = 0;
  /// Empty for a file without notes, which goes on under the schedule that it holds.
  std::string schedule = "constant";
  int64_t warmup = 0;

  static Progress readFrom(const Optimizer& optimizer, int64_t stepsPerEpoch) {
    if (optimizer.notes().empty()) {
      // Rounded up, since the odd skipped step is not counted.
      return {(optimizer.stepCount() + stepsPerEpoch - 1) / stepsPerEpoch, stepsPerEpoch, "",
              optimizer.schedule().curve().warmupSteps};
    }
    const auto number = [&](const char* key) { return std::stoll(optimizer.note(key)); };
    return {number("position"), number("stepsPerEpoch"), optimizer.note("schedule"),
            number("warmup")};
  }

  void writeTo(Optimizer& optimizer) const {
    optimizer.setNote("position", std::to_string(epochsDone));
    optimizer.setNote("stepsPerEpoch", std::to_string(stepsPerEpoch));
    optimizer.setNote("schedule", schedule);
    optimizer.setNote("warmup", std::to_string(warmup));
  }
};

Schedule scheduleFor(const Progress& progress, int64_t epochs) {
  const int64_t stepsPerEpoch = progress.stepsPerEpoch;
  const int64_t steps = std::max<int64_t>(1, epochs * stepsPerEpoch - progress.warmup);
  const std::map<std::string, Schedule> schedules{
      {"constant", {}},
      {"cosine", Schedule::cosine(steps)},
      {"linear", Schedule::linear(steps)},
      {"polynomial", Schedule::polynomial(steps, 2)},
      {"step", Schedule::step(stepsPerEpoch, 0.5)},
      {"exponential", Schedule::exponential(std::pow(0.1, 1 / static_cast<double>(steps)))}};
  return schedules.at(progress.schedule).withWarmup(progress.warmup);
}

/// Moves the schedules to that step. Bias corrections keep to the steps that were really taken.
void moveSchedules(Optimizer& optimizer, int64_t step) {
  std::map<std::string, int64_t> counts;
  for (const std::string& name : optimizer.parameterNames())
    counts[name] = optimizer.stepCount(name);
  optimizer.setStepCount(step);
  for (const auto& [name, count] : counts) optimizer.setStepCount(name, count);
}

/// One network, trained by one optimizer.
class Run {
 public:
  /// `curves`, if not null, receives the loss curve as CSV lines.
  Run(const Flags& flags, const Role& role, const Dataset& train, std::ostream& log,
      std::ostream* curves)
      : flags_(flags),
        role_(role),
        train_(train),
        log_(log),
        curves_(curves),
        stepsPerEpoch_(static_cast<int64_t>(train.size() / flags.batch)),
        group_(isMixed(flags) ? "hidden" : kDefaultGroup),
        network_(flags.device == "gpu" ? Device::gpu() : Device::cpu(), flags.batch, flags.seed,
                 flags.inBackward),
        optimizer_(
            role.makeOptimizer(isMixed(flags) ? AdamW{} : settingsFor(flags),
                               {flags.precision.ends_with("stochastic") ? Rounding::kStochastic
                                                                        : Rounding::kMasterCopy,
                                flags.seed, flags.state})) {
    if (isMixed(flags)) optimizer_.addGroup(group_, settingsFor(flags));
    if (flags.precision == "float") network_.addTo<float>(optimizer_, group_);
    if (flags.precision.starts_with("bfloat16")) network_.addTo<bfloat16>(optimizer_, group_);
    if (flags.precision == "float16") {
      network_.addTo<float16>(optimizer_, group_);
      optimizer_.setLossScaler({});  // or small gradients would underflow
    }
    if (!flags.resume.empty()) resume();
    if (flags.average) optimizer_.keepAverage(*flags.average);
    if (flags.adaptiveClip) optimizer_.setAdaptiveClip({.ratio = *flags.adaptiveClip});
    progress_.stepsPerEpoch = stepsPerEpoch_;
    progress_.schedule = flags.schedule.value_or(progress_.schedule);
    progress_.warmup = flags.warmup.value_or(progress_.warmup);
    // Afresh even on resuming: the file's may have run out, if there are now more epochs.
    if (!progress_.schedule.empty()) optimizer_.setSchedule(scheduleFor(progress_, flags.epochs));
  }

  void train(const Dataset& test) {
    const auto start = std::chrono::steady_clock::now();
    log_ << flags_.optimizer << " at rate " << std::defaultfloat << std::setprecision(6)
         << optimizer_.learningRate(group_) << ", " << flags_.precision << " on the "
         << flags_.device;
    if (progress_.epochsDone < flags_.epochs) {
      log_ << ", from epoch " << progress_.epochsDone + 1 << '\n';
    } else {
      log_ << "; nothing to train: the file has " << progress_.epochsDone << " epochs\n";
    }
    while (progress_.epochsDone < flags_.epochs) {
      const int64_t epoch = ++progress_.epochsDone;
      const double rate =
          optimizer_.learningRate(group_) * optimizer_.schedule().factor(optimizer_.stepCount());
      if (rate == 0 && flags_.rate != 0.0)
        throw std::runtime_error(
            "the file's rate has fallen to 0; give --schedule, and --rate if that was 0");
      log_ << "epoch " << epoch << '/' << flags_.epochs << ' ';
      optimizer_.train();
      const double loss = trainEpoch(epoch);
      optimizer_.eval();  // where weights are averaged, those are the ones to test and to keep
      const double accuracy = network_.accuracy(test);
      progress_.writeTo(optimizer_);
      if (!flags_.checkpoint.empty()) optimizer_.save(flags_.checkpoint);
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      log_ << " rate " << std::scientific << std::setprecision(2) << rate << std::fixed << "  loss "
           << std::setprecision(4) << loss << "  test accuracy " << std::setprecision(2)
           << 100 * accuracy << "%  " << time.count() << " s" << std::endl;
    }
    optimizer_.eval();
    log_ << "final test accuracy " << std::fixed << std::setprecision(2)
         << 100 * network_.accuracy(test) << '%' << std::endl;
  }

 private:
  void resume() {
    optimizer_.load(flags_.resume);
    if (flags_.rate) optimizer_.setLearningRate(group_, *flags_.rate);
    progress_ = Progress::readFrom(optimizer_, stepsPerEpoch_);
    if (optimizer_.notes().empty() && progress_.epochsDone > flags_.epochs)
      throw std::runtime_error(
          "the file has more steps than --epochs; give the --batch that it had");
    if (progress_.stepsPerEpoch != stepsPerEpoch_ && !progress_.schedule.empty())
      moveSchedules(optimizer_, progress_.epochsDone * stepsPerEpoch_);
  }

  /// Returns the mean loss.
  double trainEpoch(int64_t epoch) {
    std::vector<size_t> order(train_.size());
    std::iota(order.begin(), order.end(), 0);
    std::seed_seq seed{flags_.seed, static_cast<uint64_t>(epoch)};
    std::shuffle(order.begin(), order.end(), std::mt19937_64(seed));

    const int64_t stepsPerDot = std::max<int64_t>(1, stepsPerEpoch_ / 12);
    const size_t first = flags_.batch * role_.rank / role_.ranks;
    const size_t count = flags_.batch * (role_.rank + 1) / role_.ranks - first;
    // The optimizer takes the mean over ranks.
    const double perImage = static_cast<double>(role_.ranks) / static_cast<double>(flags_.batch);
    double total = 0;
    double recent = 0;
    for (int64_t step = 1; step <= stepsPerEpoch_; ++step) {
      const std::span batch(&order[static_cast<size_t>(step - 1) * flags_.batch + first], count);
      if (flags_.inBackward) optimizer_.beginStep();
      const double loss = network_.backward(train_, batch, perImage * optimizer_.lossScale());
      if (!std::isfinite(loss))
        throw std::runtime_error("the loss is not finite; try a lower --rate");
      flags_.inBackward ? optimizer_.endStep() : optimizer_.step({.maxGradNorm = flags_.clip});
      total += loss;
      recent += loss / static_cast<double>(stepsPerDot);
      if (step % stepsPerDot != 0) continue;
      log_ << '.' << std::flush;
      if (curves_ != nullptr) {
        *curves_ << flags_.optimizer << ',' << (epoch - 1) * stepsPerEpoch_ + step << ',' << recent
                 << std::endl;
      }
      recent = 0;
    }
    return total / static_cast<double>(stepsPerEpoch_);
  }

  const Flags& flags_;
  const Role& role_;
  const Dataset& train_;
  std::ostream& log_;
  std::ostream* curves_;
  int64_t stepsPerEpoch_;
  /// The one that has the algorithm asked for.
  std::string group_;
  Network network_;
  Optimizer optimizer_;
  Progress progress_;
};

void trainAll(Flags flags, const Role& role) {
  if (role.rank == 0 && !flags.checkpoint.empty()) checkCanSave(flags.checkpoint);
  const Dataset train = loadDataset(flags.data, "train");
  const Dataset test = loadDataset(flags.data, "t10k");
  if (flags.batch < role.ranks || flags.batch > train.size()) {
    throw std::runtime_error("--batch must be from " + std::to_string(role.ranks) + " to " +
                             std::to_string(train.size()));
  }
  std::ostream log(role.rank == 0 ? std::cout.rdbuf() : nullptr);
  if (flags.compare.empty()) return Run(flags, role, train, log, nullptr).train(test);

  std::ofstream curves;
  if (role.rank == 0) curves.open(flags.compare);
  curves << "optimizer,step,loss" << std::endl;
  const auto checkCurves = [&] {
    if (role.rank == 0 && !curves) throw std::runtime_error("cannot write " + flags.compare);
  };
  checkCurves();
  for (const std::string_view name : algorithmNames()) {
    flags.optimizer = name;
    Run(flags, role, train, log, &curves).train(test);
    checkCurves();
  }
}

}  // namespace

int runTrainer(int argc, char** argv, const Role& role) {
  try {
    const std::variant<Flags, int> parsed = parseFlags(argc, argv);
    if (const int* status = std::get_if<int>(&parsed)) return *status;
    trainAll(std::get<Flags>(parsed), role);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace fashion
