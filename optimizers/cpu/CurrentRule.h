#pragma once

#include "gradstep/optimizers/cpu/Stages.h"

namespace gradstep::detail::cpu {

/// A tensor's rule with its loops. Making a rule takes as long as updating a hundred elements, so
/// it is kept for the next tensor or row, whose settings and context are mostly the same.
template <class T>
class CurrentRule {
 public:
  CurrentRule(const Step& step, Pass pass)
      : step_(step), isFirst_(pass == Pass::kOpening || pass == Pass::kSumTerms) {}

  void bind(const TensorEntry& tensor) { bind(tensor, step_.contextOf(tensor)); }
  void bind(const TensorEntry& tensor, const StepContext& context) {
    const Stages& stages = *tensor.algorithm->onCpu;
    const auto& loops = std::get<Loops<T>>(isFirst_ ? stages.first : stages.rule);
    absent_ = (~tensor.summary.kept & ((1U << tensor.algorithm->operands) - 1)) >> kFirstState;
    if (loops.update[absent_] == nullptr) absent_ = 0;
    scale_ = step_.gradScaleOf<T>(tensor);
    rule_.gradFactor = scale_.fine * (needsPrescaling() ? 1 : scale_.coarse);
    if (loops_ == &loops && group_ == tensor.group && context_ == context) return;
    loops.make(rule_, step_.groups[tensor.group].settings, context);
    loops_ = &loops;
    group_ = tensor.group;
    context_ = context;
  }

  WideScale<T> scale() const { return scale_; }
  /// Whether the scale is beyond T, so that gradients must first be multiplied by its coarse part.
  bool needsPrescaling() const { return std::fabs(scale_.coarse) != 1; }

  /// Bit i is set if update() reads, or stores, operand i.
  unsigned read() const { return ~(absent_ << kFirstState | loops_->unused); }
  unsigned written() const { return loops_->written; }

  void update(const Run<T>& run) const { loops_->update[absent_](rule_, run); }
  size_t update(const CodedLoop& loop, const CodedRun& run) const {
    return loop.run(rule_.bytes, static_cast<float>(rule_.gradFactor), run);
  }
  void direction(const Run<T>& run) const { loops_->direction(rule_, run); }
  void advance(size_t count, T* states, const T* meanSquares) const {
    loops_->advance(rule_, count, states, meanSquares);
  }
  T ofRow(T state, T meanOfRows) const { return loops_->ofRow(rule_, state, meanOfRows); }

 private:
  const Step& step_;
  bool isFirst_;
  const Loops<T>* loops_ = nullptr;
  unsigned absent_ = 0;
  uint32_t group_ = 0;
  StepContext context_;
  WideScale<T> scale_;
  AnyRule<T> rule_;
};

}  // namespace gradstep::detail::cpu
