#pragma once

#include "gradstep/matrix/detail/SumSquares.h"
#include "gradstep/optimizers/Algorithms.h"
#include "gradstep/optimizers/LossScaler.h"
#include "gradstep/optimizers/Schedule.h"
#include "gradstep/optimizers/rules/WideScale.h"

// The numbers that steer a step. They live on the tensors' device, and the device itself advances
// them, so a step never waits for the host and a captured one can be replayed.
namespace gradstep::detail {

/// What the host sets.
struct Config {
  double learningRate = 0;
  double beta1 = 0;
  double beta2 = 0;
  Curve curve{};
  const double* curveTable = nullptr;
  LossScaler scaler{};
  uint64_t seed = 0;
  alignas(double) char settingsBytes[64]{};

  template <class Settings>
  GRADSTEP_HD Settings settings() const {
    static_assert(sizeof(Settings) <= sizeof(settingsBytes));
    Settings copy;
    std::memcpy(&copy, settingsBytes, sizeof(Settings));
    return copy;
  }
};

inline Config configOf(const AlgorithmSettings& settings) {
  const AlgorithmFacts facts = factsOf(settings);
  Config config{facts.learningRate, facts.beta1, facts.beta2};
  std::visit([&](const auto& s) { std::memcpy(config.settingsBytes, &s, sizeof(s)); }, settings);
  return config;
}

/// What steps advance.
struct Progress {
  int64_t steps = 0;
  int64_t goodSteps = 0;  ///< since the loss scale last changed
  float lossScale = 1;
};

/// One step's options.
struct StepRequest {
  bool takeNorm = false;
  bool useScaler = false;
  bool zeroGrad = false;
  double maxGradNorm = kInfinity<double>;
  double lossScale = 1;
  uint64_t serial = 0;  ///< counts calls, to tell reports apart
};

/// What is decided at the start of a step, for all tensors.
struct Plan {
  bool skipped = false;
  double rate = 0;
  double correction1 = 1;
  double correction2 = 1;
  WideScale<double> gradScale{};
};

struct Outcome {
  uint64_t serial = 0;
  double gradNorm = 0;
  bool skipped = false;
  bool badRows = false;
};

inline constexpr size_t kOutcomesKept = 64;

struct Control {
  Config config{};
  Progress progress{};
  Plan plan{};
  bool badRows = false;  ///< set by a GPU that met a row index out of range
};

GRADSTEP_HD inline void adjustLossScale(const LossScaler& scaler, bool overflowed, Progress& now) {
  if (overflowed) {
    now.lossScale = float(atLeast(now.lossScale * scaler.backoffFactor, scaler.minScale));
    now.goodSteps = 0;
  } else if (++now.goodSteps >= scaler.growthInterval) {
    const auto grown = float(now.lossScale * scaler.growthFactor);
    if (isFinite(grown)) now.lossScale = grown;
    now.goodSteps = 0;
  }
}

/// Decides whether the step is taken, and with what rate and gradient scale.
GRADSTEP_HD inline Outcome planStep(Control& control, const StepRequest& request,
                                    const SumSquares& gradients) {
  const Config& config = control.config;
  Progress& progress = control.progress;
  const double lossScale = request.useScaler ? progress.lossScale : request.lossScale;
  const bool badRows = control.badRows;
  const double norm = request.takeNorm && !badRows ? gradients.norm() / lossScale : kNan<double>;
  const bool skipped = badRows || (request.takeNorm && !isFinite(norm));

  control.badRows = false;
  if (request.useScaler && !badRows) adjustLossScale(config.scaler, skipped, progress);
  control.plan.skipped = skipped;
  if (!skipped) {
    const double clip = norm > request.maxGradNorm ? request.maxGradNorm / norm : 1;
    const double rate = config.learningRate * config.curve.at(progress.steps, config.curveTable);
    ++progress.steps;
    control.plan = {false, rate, biasCorrection(config.beta1, progress.steps),
                    biasCorrection(config.beta2, progress.steps),
                    WideScale<double>::of(clip / lossScale)};
  }
  return {request.serial, norm, skipped, badRows};
}

}  // namespace gradstep::detail
