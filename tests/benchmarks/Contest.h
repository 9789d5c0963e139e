#pragma once

#include <gradstep/gradstep.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

// A contest times several ways of doing one job, in turn and round after round, so that a noisy
// machine slows them all alike.
namespace gradstep::bench {

struct Contender {
  std::string name;
  std::function<void()> run;
  /// Runs before each timing, outside it.
  std::function<void()> prepare{};
  /// Says, after the last round, how its result differs from the first contender's; or is empty.
  std::function<std::string()> objection{};
};

struct Contest {
  /// The first is gradstep, and the others are reported as ratios to it.
  std::vector<Contender> contenders;
  /// Calls per timing, for work too short to time alone.
  int calls = 1;
  /// Measurements that are not times, by names that start with a letter.
  std::map<std::string, double> figures{};
};

struct Setting {
  Device device;
  int rounds;
  /// Calls per timing, if not each contest's own number.
  int calls = 0;
  /// The size, in floats, that no cache holds.
  size_t large() const { return size_t{device.isGpu() ? 256U : 64U} << 20; }
};

/// `make` runs when the contest's turn comes, so only one holds memory at a time.
void addContest(const Setting& setting, const std::string& name, std::function<Contest()> make);
/// Runs the contests that the flags select and prints a table. Returns whether all ran and agreed.
bool runContests();

void addUpdateContests(const Setting& setting);
void addNormContests(const Setting& setting);
void addMethodContests(const Setting& setting);
void addLayoutContests(const Setting& setting);
void addModelContests(const Setting& setting);
void addAlgorithmContests(const Setting& setting);
void addRecipeContests(const Setting& setting);
void addScalingContests(const Setting& setting);
void addThreadContests(const Setting& setting);

/// "1K" or "64M".
std::string sizeName(size_t count);
BaseMatrix noise(size_t height, size_t width, Device device, uint64_t seed, double low,
                 double high);

}  // namespace gradstep::bench
