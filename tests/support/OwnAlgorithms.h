#pragma once

#include "../../examples/AdEMAMix.h"

// Algorithms as a user would write them.
namespace gradstep::test {

/// No good for training, but it uses all that AdEMAMix does not: a whole-matrix stage, state of
/// every extent and starting value, optional state, settings of every type, and lambdas.
struct Ornate {
  float speed = 0.125;
  double beta = 0.5;
  int32_t rounds = 2;
  int64_t shrink = 64;
  bool remember = false;
};

/// Reads its rate and decay from the settings, and on request a norm or a sum that it has not
/// declared.
struct Careless {
  double rate = 1;
  float decay = 0;
  int32_t readsUndeclared = 0;
};

/// Takes the most sums there can be, and uses them both by tensor and over the model.
struct Centred {
  double rate = 0.125;
};

// The conversions, made in a file that builds kernels wherever there is a GPU to run them on.
Algorithm withKernels(const AdEMAMix& settings);
Algorithm withKernels(const Ornate& settings);
Algorithm withKernels(const Careless& settings);
Algorithm withKernels(const Centred& settings);

}  // namespace gradstep::test

template <>
struct gradstep::Definition<gradstep::test::Ornate> : DefinitionBase {
  using S = test::Ornate;
  static constexpr std::string_view kName = "ornate";
  static constexpr Setting<S> kSettings[]{{"speed", &S::speed, kNonNegative, Role::kRate},
                                          {"beta", &S::beta, kFraction},
                                          {"rounds", &S::rounds, kAtLeastOne},
                                          {"shrink", &S::shrink, kAtLeastOne},
                                          {"remember", &S::remember}};
  static constexpr State kStates[]{{.name = "m", .start = 0.25},
                                   {.name = "memory", .onlyWith = "remember"},
                                   {.name = "rows", .per = Per::kRow, .start = 1},
                                   {.name = "columns", .per = Per::kColumn},
                                   {.name = "fade", .per = Per::kTensor, .start = 2}};
  static constexpr bool kWholeMatrix = true;

  GRADSTEP_HD static double factor(const S& s, const StepContext& c, const TensorNorms& /*none*/,
                                   double& fade) {
    fade *= s.beta;
    return c.rate * fade;
  }

  template <class T>
  GRADSTEP_HD static auto opening(const S& s, const StepContext& /*c*/) {
    return [mean = RunningMean<T>(s.beta)](T& /*w*/, T g, T& m, T& /*memory*/, T& x) {
      x = m = mean(m, g);
    };
  }

  static size_t scratchFor(size_t height, size_t width) { return height + width; }

  template <class T>
  static void transform(const S& s, WholeMatrix<T> matrix) {
    const size_t height = matrix.work.getHeight();
    auto rowSums = matrix.scratch.subMatrix(0, 1, 0, height).reshaped(height, 1);
    auto colSums = matrix.scratch.subMatrix(0, 1, height, matrix.scratch.getWidth());
    const double scale = 1 / static_cast<double>(s.shrink);
    for (int round = 0; round < s.rounds; ++round) {
      rowSums.rowSums(matrix.work);
      colSums.colSums(matrix.work);
      matrix.lines[0].add(rowSums, scale);
      matrix.lines[1].add(colSums, scale);
      matrix.work.addColVector(matrix.lines[0], scale);
      matrix.work.addRowVector(matrix.lines[1], -scale);
    }
  }

  template <class T>
  GRADSTEP_HD static auto rule(const S& /*s*/, const StepContext& c) {
    return [rate = T(c.factor)](T& w, T /*g*/, T& /*m*/, T& memory, T& x) {
      memory += x;
      w -= rate * memory;
    };
  }
};

template <>
struct gradstep::Definition<gradstep::test::Careless> : DefinitionBase {
  using S = test::Careless;
  static constexpr std::string_view kName = "careless";
  static constexpr Setting<S> kSettings[]{{"rate", &S::rate, kNonNegative, Role::kRate},
                                          {"decay", &S::decay, kNonNegative, Role::kDecay},
                                          {"readsUndeclared", &S::readsUndeclared}};
  static constexpr NormSet kNorms = kGradientNorm;

  GRADSTEP_HD static double factor(const S& s, const StepContext& c, const TensorNorms& norms) {
    if (s.readsUndeclared == 1) return norms.value > 0 ? s.rate / norms.value : 1;  // hides a NaN
    if (s.readsUndeclared == 2 && !c.firstTime) return norms.direction;
    if (s.readsUndeclared == 3) return norms.sums[0];
    return s.rate / norms.gradient;
  }

  template <class T>
  GRADSTEP_HD static auto rule(const S& s, const StepContext& c) {
    return [factor = T(c.factor), shrink = T(s.rate * s.decay)](auto&& w, auto g) {
      w -= factor * g + shrink * w;
    };
  }
};

template <>
struct gradstep::Definition<gradstep::test::Centred> : DefinitionBase {
  using S = test::Centred;
  static constexpr std::string_view kName = "centred";
  static constexpr Setting<S> kSettings[]{{"rate", &S::rate, kNonNegative, Role::kRate}};
  static constexpr State kStates[]{{.name = "m"},
                                   {.name = "spread", .per = Per::kModel, .start = 1}};
  static constexpr size_t kSums = 4;

  template <class T>
  GRADSTEP_HD static auto terms(const S& /*s*/, const StepContext& /*c*/) {
    return [](auto w, auto g, auto& m) {
      m = m / 2 + g;
      return Terms{T{1}, m, w * w, g * g};
    };
  }

  /// The mean of m over the model.
  GRADSTEP_HD static double modelFactor(const S& /*s*/, const Sums& sums, double& spread) {
    spread += (sums[2] + sums[3]) / sums[0];
    return sums[1] / sums[0];
  }

  /// Half way from there to the tensor's own.
  GRADSTEP_HD static double factor(const S& /*s*/, const StepContext& c, const TensorNorms& own) {
    return (c.factor + own.sums[1] / own.count) / 2;
  }

  template <class T>
  GRADSTEP_HD static auto rule(const S& /*s*/, const StepContext& c) {
    return [rate = T(c.rate / c.model[0]), centre = T(c.factor)](T& w, Unused /*g*/, T m) {
      w -= rate * (m - centre);
    };
  }
};
