#include "Contest.h"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cctype>
#include <chrono>
#include <cstdio>
#include <map>

#include "gradstep/utils/detail/Memory.h"

namespace gradstep::bench {
namespace {

double secondsOf(const Contender& contender, int calls, Device device) {
  const detail::Memory& memory = detail::memoryOf(device);
  if (contender.prepare) contender.prepare();
  memory.wait(device);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) contender.run();
  memory.wait(device);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

double median(std::vector<double> numbers) {
  std::sort(numbers.begin(), numbers.end());
  return (numbers[(numbers.size() - 1) / 2] + numbers[numbers.size() / 2]) / 2;
}

void hold(benchmark::State& state, const Contest& contest, Device device) {
  const std::vector<Contender>& contenders = contest.contenders;
  for (const Contender& contender : contenders) secondsOf(contender, 2, device);  // faults pages in
  std::vector<std::vector<double>> seconds(contenders.size());
  size_t round = 0;
  for ([[maybe_unused]] auto iteration : state) {
    for (size_t turn = 0; turn < contenders.size(); ++turn) {
      const size_t i = round % 2 == 0 ? turn : contenders.size() - 1 - turn;
      seconds[i].push_back(secondsOf(contenders[i], contest.calls, device));
    }
    state.SetIterationTime(seconds[0].back());
    ++round;
  }
  for (size_t i = 0; i < contenders.size(); ++i) {
    const Contender& contender = contenders[i];
    // The number keeps the contenders in order.
    state.counters[std::to_string(i) + " " + contender.name] = median(seconds[i]);
    const std::string objection = contender.objection ? contender.objection() : "";
    if (!objection.empty()) state.SetLabel(contender.name + ": " + objection);
  }
  for (const auto& [name, figure] : contest.figures) state.counters[name] = figure;
}

/// Why rows were not run. Google Benchmark's field for this differs between its releases.
std::map<std::string, std::string>& failures() {
  static std::map<std::string, std::string> reasons;
  return reasons;
}

class TableReporter final : public benchmark::BenchmarkReporter {
 public:
  bool allAgreed() const { return allAgreed_; }

  bool ReportContext(const Context& /*context*/) override {
    std::printf("%-40s %11s   %-32s %11s %13s %14s\n", "work", "gradstep ms", "against", "its ms",
                "ours / theirs", "theirs / ours");
    return true;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      const char* const name = run.run_name.function_name.c_str();
      if (run.counters.empty()) {
        std::printf("%-40s NOT RUN: %s\n", name, failures()[name].c_str());
        allAgreed_ = false;
        continue;
      }
      const double ours = run.counters.begin()->second.value * 1e3;
      // The times, whose names start with a digit, sort before the other figures.
      const auto figures =
          std::find_if(run.counters.begin(), run.counters.end(),
                       [](const auto& counter) { return std::isdigit(counter.first[0]) == 0; });
      if (++run.counters.begin() == figures) std::printf("%-40s %11.4g\n", name, ours);
      for (auto other = ++run.counters.begin(); other != figures; ++other) {
        const double theirs = other->second.value * 1e3;
        std::printf("%-40s %11.4g   %-32s %11.4g %13.2f %14.2f\n", name, ours,
                    other->first.substr(2).c_str(), theirs, ours / theirs, theirs / ours);
      }
      for (auto figure = figures; figure != run.counters.end(); ++figure)
        std::printf("%-40s %s: %.4g\n", name, figure->first.c_str(), figure->second.value);
      if (!run.report_label.empty()) {
        std::printf("%-40s RESULTS DIFFER: %s\n", name, run.report_label.c_str());
        allAgreed_ = false;
      }
      std::fflush(stdout);
    }
  }

 private:
  bool allAgreed_ = true;
};

}  // namespace

void addContest(const Setting& setting, const std::string& name, std::function<Contest()> make) {
  const auto body = [make = std::move(make), setting, name](benchmark::State& state) {
    // A row that runs out of memory must not end the others.
    try {
      Contest contest = make();
      // On a GPU, one call per wait would time the launch and the wait as well.
      if (setting.device.isGpu()) contest.calls = std::clamp(contest.calls, 5, 200);
      if (setting.calls > 0) contest.calls = setting.calls;
      hold(state, contest, setting.device);
    } catch (const Error& error) {
      failures()[name] = error.what();
      state.counters.clear();
      state.SkipWithError(error.what());
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), body)->Iterations(setting.rounds)->UseManualTime();
}

bool runContests() {
  TableReporter reporter;
  benchmark::RunSpecifiedBenchmarks(&reporter);
  return reporter.allAgreed();
}

std::string sizeName(size_t count) {
  return count >= 1 << 20 ? std::to_string(count >> 20) + "M" : std::to_string(count >> 10) + "K";
}

BaseMatrix noise(size_t height, size_t width, Device device, uint64_t seed, double low,
                 double high) {
  BaseMatrix matrix(height, width, device);
  matrix.randomizeUniform(low, high, seed);
  return matrix;
}

}  // namespace gradstep::bench
