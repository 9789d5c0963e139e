#pragma once

#include "gradstep/optimizers/model/Parameter.h"

namespace gradstep::detail {

struct Model;

/// A model's steps, whole or tensor by tensor, and the adaptive clip that both kinds follow.
class Stepping {
 public:
  explicit Stepping(Model& model) : model_(model) {}

  const std::optional<AdaptiveClip>& clip() const { return clip_; }
  void setClip(std::string_view function, const AdaptiveClip& clip);
  /// For a load, which sees to the parameters itself.
  void restoreClip(const std::optional<AdaptiveClip>& clip);

  void step(std::string_view function, const StepOptions& options);

  /// From begin() to end().
  bool isOpen() const { return open_.has_value(); }
  /// Refuses a call that would find some tensors stepped and others not.
  void checkClosed(std::string_view function) const;
  /// Refuses a gradient that comes too late for the open step.
  void checkNotUpdated(std::string_view function, std::string_view name) const;
  void begin(std::string_view function, const StepOptions& options);
  /// Null stands for the gradient that the tensor has been given.
  void update(std::string_view function, std::string_view name, const AnyMatrix* grad);
  void end(std::string_view function);

 private:
  StepRequest requestFor(std::string_view function, const StepOptions& options) const;
  const StepRequest& openRequest(std::string_view function) const;
  void run(Step step, const StepRequest& request) const;

  Model& model_;
  std::optional<AdaptiveClip> clip_;
  std::optional<StepRequest> open_;
};

}  // namespace gradstep::detail
