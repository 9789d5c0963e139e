#pragma once

#include "gradstep/optimizers/cpu/Stages.h"

namespace gradstep::detail::cpu {

/// Some chunks of one tensor.
struct Chunks {
  const TensorEntry& tensor;
  Range range;
  /// Null for a dense tensor.
  const SparseGrad* sparse;
};

/// A tensor's rule with its loops. Making a rule takes as long as updating a hundred elements, so
/// it is kept for the next tensor or row, whose settings and context are mostly the same.
template <class T>
class CurrentRule {
 public:
  explicit CurrentRule(const Step& step) : step_(step) {}

  void bind(const TensorEntry& tensor, const StepContext& context) {
    const Stages& stages = *tensor.algorithm->onCpu;
    const auto& stage =
        std::get<RuleStage<T>>(step_.purpose == Purpose::kOpening ? stages.opening : stages.rule);
    loops_ = &stage.loops[tensor.absent];
    if (stage_ == &stage && group_ == tensor.group && context_ == context) return;
    stage.make(rule_, step_.groups[tensor.group].settings, context);
    rule_.scale = step_.gradScaleOf<T>(tensor);
    rule_.factor = rule_.scale.fine * (isExtreme() ? 1 : rule_.scale.coarse);
    stage_ = &stage;
    group_ = tensor.group;
    context_ = context;
  }

  /// Whether the scale needs both its parts. Gradients must then pass through prescaled().
  bool isExtreme() const { return std::fabs(rule_.scale.coarse) != 1; }
  const T* prescaled(const T* grad, size_t count, T* buffer) const {
    if (!isExtreme()) return grad;
    for (size_t i = 0; i < count; ++i) buffer[i] = grad[i] * rule_.scale.coarse;
    return buffer;
  }

  bool takesPairs() const { return loops_->updatePairs != nullptr && !isExtreme(); }
  void update(const Run<T>& run) const { loops_->update(rule_, run); }
  void update(const PairRun& run) const { loops_->updatePairs(rule_, run); }
  const FusedLoops& fusedLoops(bool withMaster) const { return loops_->fused[withMaster ? 1 : 0]; }
  void update(FusedLoop loop, const StoredRun& run) const { loop(rule_, run); }
  void direction(const Run<T>& run, T* out) const { loops_->direction(rule_, run, out); }
  void advance(T toMean, size_t count, T* states, const T* norms) const {
    loops_->advance(rule_, toMean, count, states, norms);
  }
  T enterRow(T& state, T meanSquare) const { return loops_->enterRow(rule_, state, meanSquare); }
  WideScale<T> scale() const { return rule_.scale; }
  T ofRow(T state, T meanOfRows) const { return loops_->ofRow(rule_, state, meanOfRows); }

 private:
  const Step& step_;
  const RuleStage<T>* stage_ = nullptr;
  const Loops<T>* loops_ = nullptr;
  uint32_t group_ = 0;
  StepContext context_;
  AnyRule<T> rule_;
};

/// One thread's work in one pass.
class ChunkWorker {
 public:
  explicit ChunkWorker(const Step& step) : step_(step), rules_(step, step) {}

  /// Fills in the chunks' sums for each of `norms`.
  void measure(const Chunks& chunks, NormSet norms);
  void update(const Chunks& chunks);
  void advance(const LineJob& job, Range lines);

 private:
  const Step& step_;
  std::tuple<CurrentRule<float>, CurrentRule<double>> rules_;
};

}  // namespace gradstep::detail::cpu
