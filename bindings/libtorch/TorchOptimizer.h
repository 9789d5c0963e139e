#pragma once

/// @file
/// A drop-in optimizer for libtorch. Include it as `<gradstep/TorchOptimizer.h>`.

#include "gradstep/bindings/libtorch/Archive.h"
#include "gradstep/bindings/libtorch/Averaging.h"
#include "gradstep/bindings/libtorch/Backward.h"

namespace gradstep {

/// A torch::optim::Optimizer that runs gradstep's fused step. It accepts libtorch's options for
/// SGD, Adam, AdamW, Adagrad and RMSprop, and gives the same results as those. It also accepts any
/// gradstep settings struct.
///
/// A parameter gets its entry in `state()` at its first gradient. Steps work directly on the
/// tensors in that entry, so your edits to them take effect. All parameters are on one device.
class TorchOptimizer : public torch::optim::Optimizer {
 public:
  /// A list of libtorch's parameter groups.
  using Groups = std::vector<torch::optim::OptimizerParamGroup>;

  /// Makes an optimizer for several groups. `defaults` is libtorch's options or a settings struct,
  /// for the groups that have no options. `storage` chooses the rounding and the state's precision.
  template <class Options>
  TorchOptimizer(const Groups& groups, const Options& defaults,
                 const gradstep::OptimizerOptions& storage = {})
      : torch::optim::Optimizer(Groups{}, AnyOptions::asDefaults(*optionsOf(defaults))),
        engine_(storage) {
    for (const auto& group : groups) add_param_group(group);
  }
  /// Makes an optimizer with one group. `defaults` is libtorch's options or a settings struct.
  template <class Options>
  TorchOptimizer(const std::vector<at::Tensor>& parameters, const Options& defaults,
                 const gradstep::OptimizerOptions& storage = {})
      : TorchOptimizer(Groups{torch::optim::OptimizerParamGroup(parameters)}, defaults, storage) {}

  // NOLINTBEGIN(bugprone-use-after-move): the base class takes only its own members
  /// Takes over `other`'s groups, state and backward hooks.
  TorchOptimizer(TorchOptimizer&& other) noexcept
      : torch::optim::Optimizer(std::move(other)),
        engine_(std::move(other.engine_)),
        open_(std::move(other.open_)),
        onGradient_(std::move(other.onGradient_)) {
    aimHooks();
  }
  // NOLINTEND(bugprone-use-after-move)
  /// Replaces this optimizer by `other`, and takes over its backward hooks.
  TorchOptimizer& operator=(TorchOptimizer&& other) noexcept {
    engine_ = std::move(other.engine_);
    open_ = std::move(other.open_);
    onGradient_ = std::move(other.onGradient_);
    torch::optim::Optimizer::operator=(std::move(other));
    aimHooks();
    return *this;
  }
  /// After this, the optimizer's backward hooks no longer step the parameters.
  ~TorchOptimizer() override = default;

  /// Adds a group, whose options may be of another type than the defaults. If both are of the same
  /// libtorch type, they are merged as torch::optim merges them.
  void add_param_group(const torch::optim::OptimizerParamGroup& group) {
    torch::optim::OptimizerParamGroup plain(group.params());
    if (group.has_options()) plain.set_options(AnyOptions::plainCopyOf(group.options()));
    detail::libtorch::checkGroup(plain.has_options() ? plain.options() : defaults(),
                                 plain.params());
    torch::optim::Optimizer::add_param_group(plain);
    param_groups_.back().set_options(AnyOptions::plainCopyOf(param_groups_.back().options()));
  }

  /// Takes one step. If there is a `closure`, it runs that first and returns its loss.
  at::Tensor step(LossClosure closure = nullptr) override {
    at::Tensor loss;
    if (closure) {
      const at::AutoGradMode recording(true);
      loss = closure();
    }
    stepWith({});
    return loss;
  }

  /// Takes one step with fused clipping or unscaling. Throws if `options` sets `zeroGrad`; call
  /// `zero_grad()` instead.
  StepReport stepWith(const StepOptions& options) {
    if (options.zeroGrad) detail::fail(detail::libtorch::kName, {"call zero_grad() instead"});
    if (onGradient_) return finishStep(options);
    const at::NoGradGuard notRecording;
    const detail::libtorch::Groups groups = currentGroups();
    const StreamScope scope(streamOf(groups));
    return engine_.step(groups, state_, options);
  }

  /// Makes `backward()` update each parameter as soon as its gradient is ready, and then free that
  /// gradient. Still call step() after each backward pass. `false` goes back to ordinary steps.
  void stepInBackward(bool on = true) {
    checkBetweenSteps();
    if (!on) return onGradient_.reset();
    for (const Algorithm& algorithm : currentGroups().algorithms)
      detail::checkStepsTensorsAlone(detail::libtorch::kName, algorithm);
    if (!onGradient_) onGradient_ = std::make_shared<GradientHook::Function>();
    aimHooks();
    for (const auto& [parameter, group] : currentGroups().parameters)
      GradientHook::set(parameter, onGradient_);
  }

  /// Clips each parameter's gradient against its own earlier norms, in ordinary steps and under
  /// stepInBackward().
  void setAdaptiveClip(const AdaptiveClip& clip) {
    checkBetweenSteps();
    engine_.setClip(clip);
  }

  /// Overwrites the parameters of schedule-free groups with their averaged weights. Steps throw
  /// until train().
  void eval() {
    checkBetweenSteps();
    setEvaluating(true, currentGroups(), state_);
  }
  /// Restores the parameters exactly as they were before eval(), except for elements that have been
  /// written since then.
  void train() { setEvaluating(false, currentGroups(), state_); }

  /// Returns the size in bytes of all tensors in `state()`.
  size_t stateBytes() const {
    size_t bytes = 0;
    for (const auto& [key, state] : state_) {
      if (!state) continue;
      for (const auto& [name, tensor] : Entries::of(*state).tensors) bytes += tensor.nbytes();
    }
    return bytes;
  }

  /// Writes each group's options, and the state in its current storage format. torch::optim can
  /// load the archive too, if the groups have libtorch's options and the state is not in 8 bits or
  /// bfloat16.
  void save(torch::serialize::OutputArchive& archive) const override {
    detail::libtorch::writeArchive(archive, param_groups_,
                                   [this](const at::Tensor& each) { return savedOf(each); });
  }

  /// Like save(), but converts 8-bit and bfloat16 state to float, so that torch::optim can load it.
  void saveForTorchOptim(torch::serialize::OutputArchive& archive) const {
    detail::libtorch::writeArchive(archive, param_groups_, [this](const at::Tensor& each) {
      std::optional<Entries> entries = savedOf(each);
      if (entries) detail::libtorch::expand(*entries);
      return entries;
    });
  }

  /// Restores the state and each group's options, converting from any storage format or layout. It
  /// also reads torch::optim's archives. An archive that was saved after eval() leaves the
  /// optimizer in that mode.
  void load(torch::serialize::InputArchive& archive) override {
    using namespace detail::libtorch;
    checkBetweenSteps();
    const at::NoGradGuard notRecording;
    std::vector<SavedGroup> saved = readArchive(archive, param_groups_, algorithmOfAny(defaults()));
    std::vector<std::unique_ptr<torch::optim::OptimizerOptions>> options;
    StateMap states;
    std::unordered_set<const void*> seen;
    bool wasEvaluating = false;
    for (size_t g = 0; g < saved.size(); ++g) {
      const std::array algorithm{algorithmOf(
          *options.emplace_back(saved[g].readOptions(matricesOf(param_groups_[g].options()))))};
      const gradstep::Optimizer core = engine_.makeCore(algorithm);
      for (size_t i = 0; i < saved[g].states.size(); ++i) {
        const at::Tensor& parameter = param_groups_[g].params()[i];
        std::optional<Entries>& entries = saved[g].states[i];
        if (!entries || !seen.insert(parameter.unsafeGetTensorImpl()).second) continue;
        const Layout layout(core, "0", matricesOf(*options.back()), parameter, false);
        // Old master weights wait for the first step, by when the model has been loaded too.
        if (layout.check(*entries) && !entries->tensors.contains(Layout::kOldMaster))
          layout.fit(*entries);
        wasEvaluating = wasEvaluating || entries->tensors.contains(Engine::kTraining);
        put(states[parameter.unsafeGetTensorImpl()], layout.adopted(*entries));
      }
    }
    if (!wasEvaluating) setEvaluating(false, currentGroups(), state_, /*mayBeLoaded=*/true);
    for (size_t g = 0; g < saved.size(); ++g) param_groups_[g].set_options(std::move(options[g]));
    state_ = std::move(states);
    engine_.keepOnly(currentGroups(), state_);
  }

 private:
  using AnyOptions = detail::libtorch::AnyOptions;
  using GradientHook = detail::libtorch::GradientHook;
  using Entries = detail::libtorch::Entries;

  template <class Options>
  static std::unique_ptr<torch::optim::OptimizerOptions> optionsOf(const Options& options) {
    if constexpr (std::derived_from<Options, torch::optim::OptimizerOptions>) {
      return std::make_unique<Options>(options);
    } else {
      return std::make_unique<TorchOptions>(options);
    }
  }

  static CUstream_st* streamOf(const detail::libtorch::Groups& groups) {
    for (const auto& [parameter, group] : groups.parameters) {
      if (parameter.is_cuda()) return detail::libtorch::streamFor(parameter);
    }
    return nullptr;
  }

  detail::libtorch::Groups currentGroups() {
    detail::libtorch::Groups groups;
    std::unordered_set<const void*> seen;
    for (auto& group : param_groups_) {
      AnyOptions::settle(group);
      for (const at::Tensor& parameter : group.params()) {
        if (seen.insert(parameter.unsafeGetTensorImpl()).second)
          groups.parameters.push_back({parameter, groups.algorithms.size()});
      }
      groups.algorithms.push_back(detail::libtorch::algorithmOfAny(group.options()));
      groups.matrices.push_back(detail::libtorch::matricesOf(group.options()));
    }
    return groups;
  }

  void aimHooks() noexcept {
    if (!onGradient_) return;
    *onGradient_ = [this](const at::Tensor& parameter) {
      if (open_ && open_->hasFailed()) endStep();
      openStep().watchPass();
      open_->update(engine_, state_, parameter);
    };
  }

  detail::libtorch::OpenStep& openStep() {
    if (open_) return *open_;
    detail::libtorch::Groups groups = currentGroups();
    engine_.beginStep(groups, state_);
    return open_.emplace(std::move(groups));
  }

  StepReport endStep() {
    detail::libtorch::OpenStep step = std::move(openStep());
    open_.reset();
    return step.end(engine_);
  }

  /// Updates the parameters whose gradients no hook has seen, and ends the step.
  StepReport finishStep(const StepOptions& options) {
    const detail::libtorch::Groups groups = currentGroups();
    const bool isAsUsed = openStep().hasSettingsOf(groups);
    for (const auto& [parameter, group] : groups.parameters) {
      if (parameter.grad().defined()) open_->update(engine_, state_, parameter);
      GradientHook::set(parameter, onGradient_);
    }
    StepReport report = endStep();
    if (options.maxGradNorm || options.lossScale || options.gradNorm || options.normOnly)
      detail::fail(detail::libtorch::kName, {"backward() has stepped without these options; call "
                                             "setAdaptiveClip, or stepInBackward(false)"});
    if (!isAsUsed)
      detail::fail(detail::libtorch::kName,
                   {"options changed after backward() had stepped by them; change them before it"});
    return report;
  }

  /// Throws between backward() and step(). A backward pass that failed does not count: the updates
  /// that it made stand, and the run continues from there.
  void checkNotHalfWay() const {
    if (open_ && !open_->hasFailed())
      detail::fail(detail::libtorch::kName,
                   {"backward() has already stepped the parameters; call step() first"});
  }

  void checkBetweenSteps() {
    checkNotHalfWay();
    if (open_) endStep();
  }

  std::optional<Entries> savedOf(const at::Tensor& parameter) const {
    checkNotHalfWay();
    const auto found = state_.find(parameter.unsafeGetTensorImpl());
    if (found == state_.end() || !found->second) return std::nullopt;
    Entries entries = Entries::of(*found->second);
    entries.steps = engine_.trueCount(*found->second, entries.steps);
    return entries;
  }

  detail::libtorch::Engine engine_;
  std::optional<detail::libtorch::OpenStep> open_;
  /// What the gradient hooks call, through weak pointers. Null unless stepInBackward() is on.
  std::shared_ptr<GradientHook::Function> onGradient_;
};

}  // namespace gradstep
