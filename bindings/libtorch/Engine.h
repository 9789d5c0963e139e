#pragma once

#include <ATen/DeviceAccelerator.h>

#include <unordered_set>

#include "gradstep/bindings/libtorch/Layout.h"
#include "gradstep/utils/detail/Memory.h"

namespace gradstep::detail::libtorch {

/// A snapshot of an optimizer's parameter groups.
struct Groups {
  struct Listed {
    at::Tensor parameter;
    size_t group;
  };

  std::vector<Algorithm> algorithms;
  std::vector<std::optional<size_t>> matrices;
  /// Every parameter, with tied weights listed once.
  std::vector<Listed> parameters;
};

/// Runs steps on an internal Optimizer, the core, which borrows libtorch's parameters, state and
/// gradients. The core holds only their addresses and is a cache: it is rebuilt if anything but the
/// gradients or the step counts has changed.
class Engine {
 public:
  explicit Engine(const OptimizerOptions& options) : options_(options), core_(Sgd{}, options) {}

  /// Returns an Optimizer without parameters, whose groups are named "0", "1" and so on.
  Optimizer makeCore(std::span<const Algorithm> groups) const {
    Optimizer core(Sgd{}, options_);
    if (clip_) core.setAdaptiveClip(*clip_);
    for (size_t g = 0; g < groups.size(); ++g) core.addGroup(std::to_string(g), groups[g]);
    return core;
  }

  void setClip(const AdaptiveClip& clip) {
    Optimizer(Sgd{}).setAdaptiveClip(clip);  // throws if the settings are invalid
    clip_ = clip;
    outline_.clear();
  }

  StepReport step(const Groups& groups, StateMap& states, const StepOptions& asked) {
    const bool keepsIdle = isCurrent(groups, states);
    if (!keepsIdle || !takesGradients(groups)) rebuild(groups, states, keepsIdle);
    configure(groups);
    std::vector<at::Tensor> inUse;
    std::unordered_set<const void*> seen;
    for (auto& [place, member] : members_)
      bindGradient(member, groups.parameters[place].parameter, seen, inUse);
    StepReport report = core_.step(asked);
    noteSkips(asked.maxGradNorm || asked.lossScale || asked.gradNorm);
    if (asked.normOnly) return report;
    for (auto& [place, member] : members_) finish(member, groups.parameters[place].parameter);
    return report;
  }

  // Steps that update one tensor at a time.

  void beginStep(const Groups& groups, StateMap& states) {
    if (!isCurrent(groups, states)) startAfresh(groups, states);
  }

  void update(const Groups& groups, StateMap& states, size_t place) {
    const at::Tensor& parameter = groups.parameters[place].parameter;
    // Other hooks may have moved the parameter or its state since the step began.
    if (const auto found = members_.find(place);
        found != members_.end() && (found->second.gradLayout != parameter.grad().layout() ||
                                    !isCurrent(found->second, parameter, states))) {
      endStep();
      startAfresh(groups, states);
    }
    if (!members_.contains(place)) add(groups, place, parameter.grad().layout(), states);
    if (!core_.isStepping()) {
      configure(groups);
      core_.beginStep();
    }
    Member& member = members_.at(place);
    std::vector<at::Tensor> inUse;
    std::unordered_set<const void*> seen;
    bindGradient(member, parameter, seen, inUse);
    core_.update(member.name);
    core_.dropGrad(member.name);
    noteSkips(false);
    finish(member, parameter);
  }

  StepReport endStep() {
    if (!core_.isStepping()) core_.beginStep();
    StepReport report = core_.endStep();
    for (const auto& [place, member] : members_) {
      if (member.isTable) core_.setStepCount(member.name, member.steps);
    }
    return report;
  }

  /// Returns the correct step count for a state that shows `shown`. The two can differ on a GPU,
  /// where only the device knows which steps were skipped or replayed from a graph.
  int64_t trueCount(const ParamState& state, int64_t shown) const {
    if (!countsMayDiffer_) return shown;
    for (const auto& [place, member] : members_) {
      if (member.state == &state && member.steps == shown) return core_.stepCount(member.name);
    }
    return shown;
  }

  /// Frees the state of parameters that are in no group, and keeps weak pointers to the others.
  void keepOnly(const Groups& groups, StateMap& states) {
    std::unordered_set<const void*> listed;
    watched_.clear();
    for (const auto& [parameter, group] : groups.parameters) {
      listed.insert(parameter.unsafeGetTensorImpl());
      watched_.emplace_back(parameter.getIntrusivePtr());
    }
    for (auto entry = states.begin(); entry != states.end();)
      entry = listed.contains(entry->first) ? std::next(entry) : states.erase(entry);
  }

  static constexpr const char* kTraining = "training_values";

 private:
  /// A fingerprint that changes whenever anything that the core borrows does.
  using Outline = std::vector<int64_t>;

  struct Member {
    std::string name;
    Axes axes;
    /// The layout, strided or sparse, of the parameter's latest gradient.
    at::Layout gradLayout;
    bool isTable;
    /// A copy that is stepped in the parameter's place, if the parameter's own layout is unusable.
    at::Tensor copy;
    /// The step count in the core. `state` and `count` point at the parameter's entry in state()
    /// and at that entry's count, and are valid while `outline` is unchanged.
    int64_t steps;
    const ParamState* state = nullptr;
    int64_t* count = nullptr;
    Outline outline{};
  };

  static int64_t numberOf(const void* address) { return reinterpret_cast<intptr_t>(address); }

  static Outline outlineOf(const Groups& groups) {
    Outline outline;
    for (const Algorithm& algorithm : groups.algorithms) {
      outline.push_back(numberOf(&algorithm.declaration()));
      for (const State& state : algorithm.declaration().states)
        outline.push_back(needs(algorithm, state) ? 1 : 0);
    }
    for (const std::optional<size_t> count : groups.matrices)
      outline.push_back(count ? static_cast<int64_t>(*count) : -1);
    for (const auto& [parameter, group] : groups.parameters)
      outline.insert(outline.end(),
                     {numberOf(parameter.unsafeGetTensorImpl()), static_cast<int64_t>(group)});
    return outline;
  }

  /// Fingerprints a parameter and its state. The result is valid until the next call.
  const Outline& outlineOf(const at::Tensor& parameter, const StateMap& states) {
    Outline& outline = latestOutline_;
    const auto addTensor = [&](std::string_view key, const at::Tensor& tensor) {
      outline.insert(outline.end(), {static_cast<int64_t>(std::hash<std::string_view>{}(key)),
                                     static_cast<int64_t>(tensor.scalar_type())});
      if (!tensor.has_storage()) return;
      outline.insert(outline.end(), {numberOf(tensor.storage().data()), tensor.storage_offset()});
      outline.insert(outline.end(), tensor.sizes().begin(), tensor.sizes().end());
      outline.insert(outline.end(), tensor.strides().begin(), tensor.strides().end());
    };
    outline.clear();
    addTensor("", parameter);
    const auto found = states.find(parameter.unsafeGetTensorImpl());
    if (found == states.end() || !found->second) return outline;
    const int64_t* const count = visitTensors(*found->second, addTensor);
    outline.insert(outline.end(), {numberOf(found->second.get()), numberOf(count)});
    return outline;
  }

  bool isCurrent(const Member& member, const at::Tensor& parameter, const StateMap& states) {
    return outlineOf(parameter, states) == member.outline;
  }

  bool isCurrent(const Groups& groups, const StateMap& states) {
    return outlineOf(groups) == outline_ &&
           std::all_of(members_.begin(), members_.end(), [&](const auto& each) {
             return isCurrent(each.second, groups.parameters[each.first].parameter, states);
           });
  }

  bool takesGradients(const Groups& groups) const {
    for (size_t place = 0; place < groups.parameters.size(); ++place) {
      const at::Tensor& grad = groups.parameters[place].parameter.grad();
      const auto found = members_.find(place);
      if (grad.defined() && (found == members_.end() || found->second.gradLayout != grad.layout()))
        return false;
    }
    return true;
  }

  /// Replaces the core by one without parameters.
  void startAfresh(const Groups& groups, StateMap& states) {
    for (auto& [key, state] : states) {
      int64_t* const count = state ? visitTensors(*state, [](auto...) {}) : nullptr;
      if (count != nullptr) *count = trueCount(*state, *count);
    }
    outline_.clear();
    members_.clear();
    countsMayDiffer_ = false;
    if (std::exchange(everCaptured_, false)) captured_.push_back(std::move(core_));
    core_ = makeCore(groups.algorithms);
    keepOnly(groups, states);
    outline_ = outlineOf(groups);
  }

  /// Rebuilds the core with the parameters that have gradients and, if `keepsIdle`, also those that
  /// it had before.
  void rebuild(const Groups& groups, StateMap& states, bool keepsIdle) {
    std::map<size_t, at::Layout> gradLayouts;
    for (const auto& [place, member] : members_) {
      if (keepsIdle) gradLayouts[place] = member.gradLayout;
    }
    for (size_t place = 0; place < groups.parameters.size(); ++place) {
      const at::Tensor& grad = groups.parameters[place].parameter.grad();
      if (grad.defined()) gradLayouts[place] = grad.layout();
    }
    startAfresh(groups, states);
    for (const auto& [place, gradLayout] : gradLayouts) add(groups, place, gradLayout, states);
  }

  void configure(const Groups& groups) {
    for (size_t g = 0; g < groups.algorithms.size(); ++g)
      core_.setSettings(std::to_string(g), groups.algorithms[g]);
  }

  void add(const Groups& groups, size_t place, at::Layout gradLayout, StateMap& states) {
    const auto& [parameter, group] = groups.parameters[place];
    const Layout layout(core_, std::to_string(group), groups.matrices[group], parameter,
                        gradLayout == at::kSparse);
    layout.checkSaysMatrices();
    Entries entries = Entries::of(states, parameter);
    if (entries.tensors.contains(kTraining))
      fail(kName, {"the parameters hold the weights of eval(); call train() first"});
    entries = layout.adopted(entries);
    layout.check(entries);
    layout.shareModel(entries, states);
    const ParameterOptions options = layout.fit(entries);
    const at::Tensor value = layout.ordered(parameter);
    // Stochastic rounding's noise depends on the name and the step count.
    Member member{std::to_string(place),
                  layout.axes(),
                  gradLayout,
                  layout.isTable(),
                  isUsable(value) ? at::Tensor() : usable(value),
                  entries.steps};
    // libtorch's SGD has no state entry without momentum.
    if (entries.algorithm != "sgd" || !entries.tensors.empty() ||
        options_.rounding == Rounding::kStochastic) {
      auto& state = states[parameter.unsafeGetTensorImpl()];
      put(state, entries);
      member.state = state.get();
      member.count = visitTensors(*state, [](auto...) {});
    }
    const auto enrol = [&, matrix = matrixOf(member.copy.defined() ? member.copy : value)] {
      device_ = matrix.device();
      member.isTable ? core_.addSparse(member.name, matrix, options)
                     : core_.addWithoutGrad(member.name, matrix, options);
    };
    try {
      enrol();
    } catch (const OutOfMemory&) {
      if (!value.is_cuda()) throw;
      // Muon's workspace is not allocated from libtorch's cache, which may hold all free memory.
      at::accelerator::emptyCache();
      enrol();
    }
    core_.setStepCount(member.name, member.steps);
    member.outline = outlineOf(parameter, states);
    members_.emplace(place, std::move(member));
  }

  void bindGradient(Member& member, const at::Tensor& parameter,
                    std::unordered_set<const void*>& seen, std::vector<at::Tensor>& inUse) {
    // Autograd can give one gradient tensor to several parameters that are added together, and the
    // core rejects overlapping gradients.
    const auto unshared = [&](const at::Tensor& given) {
      const at::Tensor numbers = usable(given);
      return matrixOf(inUse.emplace_back(
          seen.insert(numbers.const_data_ptr()).second ? numbers : numbers.clone()));
    };
    if (member.count != nullptr && *member.count != member.steps)
      core_.setStepCount(member.name, member.steps = *member.count);
    const at::Tensor& grad = parameter.grad();
    if (!grad.defined()) return core_.dropGrad(member.name);
    if (member.copy.defined()) member.copy.copy_(parameter.permute(member.axes));
    if (!member.isTable) {
      const at::Tensor dense = grad.layout() == at::kStrided ? grad : grad.to_dense();
      const bool isNatural = std::is_sorted(member.axes.begin(), member.axes.end());
      return core_.setGrad(member.name, unshared(isNatural ? dense : dense.permute(member.axes)));
    }
    const at::Tensor rows = grad.sparse_dim() == 1 ? grad : grad.to_dense().to_sparse(1);
    if (rows._values().numel() == 0) return core_.dropGrad(member.name);
    const AnyMatrix indices = matrixOf(inUse.emplace_back(usable(rows._indices())));
    core_.setSparseGrad(member.name, indices, unshared(rows._values()));
  }

  bool isCaptured() const { return device_.isGpu() && gpuMemory().capturing(device_); }

  void noteSkips(bool mayBeSkipped) {
    everCaptured_ = everCaptured_ || isCaptured();
    countsMayDiffer_ =
        countsMayDiffer_ || everCaptured_ || (device_.isGpu() && (mayBeSkipped || clip_));
  }

  void finish(Member& member, const at::Tensor& parameter) {
    if (!parameter.grad().defined()) {
      // The core counts every step for a sparse table, but libtorch only those with a gradient.
      if (member.isTable) core_.setStepCount(member.name, member.steps);
      return;
    }
    if (member.copy.defined()) at::atleast_1d(parameter.permute(member.axes)).copy_(member.copy);
    parameter.unsafeGetTensorImpl()->bump_version();
    // Reading a count waits for a GPU, so only a table's is read: it may be written back.
    const bool asks = !device_.isGpu() || (member.isTable && countsMayDiffer_ && !isCaptured());
    member.steps = asks ? core_.stepCount(member.name) : member.steps + 1;
    if (member.count != nullptr) *member.count = member.steps;
  }

  OptimizerOptions options_;
  Optimizer core_;
  Device device_;
  std::optional<AdaptiveClip> clip_;
  /// The core's parameters, by their index in Groups::parameters.
  std::map<size_t, Member> members_;
  /// The fingerprint of the groups.
  Outline outline_;
  Outline latestOutline_;
  /// state() is keyed by each tensor's address, which these weak pointers keep from being reused.
  /// They do not keep the tensors' data alive.
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> watched_;
  bool countsMayDiffer_ = false;
  bool everCaptured_ = false;
  /// Earlier cores that a CUDA graph has captured, kept alive because it refers to their memory.
  std::vector<Optimizer> captured_;
};

}  // namespace gradstep::detail::libtorch
