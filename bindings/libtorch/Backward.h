#pragma once

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function_hook.h>

#include "gradstep/bindings/libtorch/Engine.h"

// Stepping each parameter as soon as the backward pass has finished its gradient.
namespace gradstep::detail::libtorch {

/// A step in progress, from the backward pass's first gradient until step().
class OpenStep {
 public:
  explicit OpenStep(Groups listed) : groups_(std::move(listed)) {
    for (size_t place = 0; place < groups_.parameters.size(); ++place)
      places_[groups_.parameters[place].parameter.unsafeGetTensorImpl()] = {place};
  }

  const Groups& groups() const { return groups_; }

  /// Updates `parameter` and frees its gradient, if it belongs to a group.
  void update(Engine& engine, StateMap& states, const at::Tensor& parameter) {
    const auto found = places_.find(parameter.unsafeGetTensorImpl());
    if (found == places_.end()) return;
    if (std::exchange(found->second.isUpdated, true)) {
      parameter.mutable_grad().reset();
      fail(kName,
           {"a parameter has a second gradient before step(), but was stepped by the first; to "
            "accumulate gradients, turn stepInBackward on for the last pass alone"});
    }
    const at::NoGradGuard notRecording;
    const StreamScope scope(follow(parameter));
    engine.update(groups_, states, found->second.place);
    parameter.mutable_grad().reset();
  }

  StepReport end(Engine& engine) {
    const StreamScope scope(groups_.parameters.empty() ? nullptr
                                                       : follow(groups_.parameters[0].parameter));
    return engine.endStep();
  }

  /// Queues a callback that autograd runs if the backward pass succeeds and drops if it fails, so
  /// that a failure can be detected.
  void watchPass() {
    const int number = torch::autograd::get_current_graph_task_id();
    if (passes_.contains(number)) return;
    const auto succeeded = std::make_shared<bool>(false);
    passes_[number] = succeeded;
    torch::autograd::Engine::get_default_engine().queue_callback(
        [succeeded] { *succeeded = true; });
  }

  bool hasFailed() const {
    return std::any_of(passes_.begin(), passes_.end(), [](const auto& pass) {
      return pass.second.use_count() == 1 && !*pass.second;
    });
  }

  bool hasSettingsOf(const Groups& now) const {
    const auto alike = [](const Algorithm& a, const Algorithm& b) {
      const std::vector names = a.settingNames();
      return a.name() == b.name() &&
             std::all_of(names.begin(), names.end(),
                         [&](std::string_view name) { return a.get(name) == b.get(name); });
    };
    return std::equal(now.algorithms.begin(), now.algorithms.end(), groups_.algorithms.begin(),
                      groups_.algorithms.end(), alike);
  }

 private:
  struct Listing {
    size_t place;
    bool isUpdated = false;
  };

  /// Returns the current stream, after making it wait for the previous update's stream, since the
  /// updates share scratch memory.
  CUstream_st* follow(const at::Tensor& parameter) {
    if (!parameter.is_cuda()) return nullptr;
    const c10::Stream stream = c10::impl::VirtualGuardImpl(at::kCUDA).getStream(parameter.device());
    if (const std::optional previous = std::exchange(stream_, stream);
        previous && *previous != stream) {
      c10::Event done(at::kCUDA);
      done.record(*previous);
      done.block(stream);
    }
    return streamFor(parameter);
  }

  Groups groups_;
  std::unordered_map<const void*, Listing> places_;
  std::map<int, std::shared_ptr<bool>> passes_;
  std::optional<c10::Stream> stream_;
};

/// A gradient hook that runs the parameter's earlier hook, and then a weakly held function if that
/// still exists.
class GradientHook final : public torch::autograd::PostAccumulateGradHook {
 public:
  using Function = std::function<void(const at::Tensor&)>;

  static void set(const at::Tensor& parameter, const std::shared_ptr<Function>& function) {
    auto& place = torch::autograd::impl::post_acc_grad_hooks(parameter);
    if (dynamic_cast<GradientHook*>(place.get()) == nullptr) {
      auto hook = std::make_unique<GradientHook>();
      hook->earlier_ = std::move(place);
      place = std::move(hook);
    }
    static_cast<GradientHook&>(*place).function_ = function;
  }

  void operator()(const at::Tensor& parameter) override {
    if (earlier_) (*earlier_)(parameter);
    if (const auto function = function_.lock()) (*function)(parameter);
  }

 private:
  std::unique_ptr<PostAccumulateGradHook> earlier_;
  std::weak_ptr<Function> function_;
};

}  // namespace gradstep::detail::libtorch
