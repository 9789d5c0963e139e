#pragma once

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function_hook.h>

#include "gradstep/bindings/libtorch/Engine.h"

// Stepping each parameter as soon as the backward pass has finished its gradient.
namespace gradstep::detail::libtorch {

/// A step from its first gradient until step().
class OpenStep {
 public:
  explicit OpenStep(Groups listed) : groups_(std::move(listed)) {
    for (size_t place = 0; place < groups_.parameters.size(); ++place)
      places_[groups_.parameters[place].parameter.unsafeGetTensorImpl()] = {place};
  }

  const Groups& groups() const { return groups_; }

  /// Steps it and frees its gradient, if it is in a group.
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

  /// Autograd calls this function back if the pass succeeds, and otherwise drops it.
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

  /// The updates share scratch memory, so the current stream waits for the previous one's.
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

/// Calls a function for as long as that lives, after whichever hook the parameter had before.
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
