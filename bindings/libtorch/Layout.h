#pragma once

#include <numeric>
#include <sstream>

#include "gradstep/bindings/libtorch/State.h"
#include "gradstep/optimizers/algorithm/Declaration.h"

// The memory layout that a parameter and its state tensors need for the library to step them.
//
// 8-bit state has two tensors in place of "exp_avg": "exp_avg_codes" and "exp_avg_scales". The
// scales follow the order of the parameter's axes in memory, so if that order is unusual, it is
// appended to their key.
namespace gradstep::detail::libtorch {

using Axes = std::vector<int64_t>;

inline std::string keyOf(const State& state) {
  return std::string(state.torchName.empty() ? state.name : state.torchName);
}

inline Axes naturalAxes(const at::Tensor& tensor) {
  Axes axes(static_cast<size_t>(tensor.dim()));
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

/// Removes the state `key` from the entries, and returns it decoded. Returns an undefined tensor if
/// there is no such state.
inline at::Tensor takeNumbers(Entries& entries, const std::string& key, at::Device device) {
  at::Tensor plain = entries.take(key);
  const at::Tensor codes = entries.take(key + "_codes");
  const auto found = entries.tensors.lower_bound(key + "_scales");
  if (found == entries.tensors.end() || !found->first.starts_with(key + "_scales")) return plain;
  const auto [name, scales] = *found;
  entries.tensors.erase(found);
  if (plain.defined() || !codes.defined()) return plain;
  Axes axes;
  std::istringstream order(name.substr((key + "_scales").size()));
  for (int64_t axis = 0; order.ignore() >> axis;) axes.push_back(axis);
  if (axes.empty()) axes = naturalAxes(codes);
  at::Tensor numbers =
      at::empty_permuted(codes.sizes(), axes, at::dtype(at::kFloat).device(device));
  convert({numbers.permute(axes)}, {codes.permute(axes), scales});
  return numbers;
}

/// Replaces 8-bit and bfloat16 state by floats. They stay on the state's device, since libtorch
/// steps state on the device that it was saved from.
inline void expand(Entries& entries) {
  for (const auto& [name, tensor] : std::map(entries.tensors)) {
    if (name.ends_with("_codes")) {
      const std::string key = name.substr(0, name.rfind('_'));
      at::Tensor numbers = takeNumbers(entries, key, tensor.device());
      entries.tensors[key] = std::move(numbers);
    } else if (tensor.scalar_type() == at::kBFloat16) {
      entries.tensors[name] = tensor.to(at::kFloat);
    }
  }
}

/// The axis order and the state arrays of one parameter. It holds a reference to the parameter, so
/// do not keep it for longer than needed.
class Layout {
 public:
  Layout(const Optimizer& core, const std::string& group, std::optional<size_t> matrices,
         at::Tensor parameter, bool sparse)
      : parameter_(std::move(parameter)),
        axes_(naturalAxes(parameter_)),
        algorithm_(core.algorithm(group)) {
    declared_ = algorithm_.declaration().states;
    isTable_ = sparse && parameter_.dim() > 1 && algorithm_.sparseRows() == SparseRows::kLazy;
    // Most rules accept the elements in any order, so the parameter's memory order is used.
    if (!isTable_ && algorithm_.neighbours() == Neighbours::kAnyOrder &&
        !parameter_.is_contiguous()) {
      std::stable_sort(axes_.begin(), axes_.end(), [this](int64_t a, int64_t b) {
        return parameter_.stride(a) > parameter_.stride(b);
      });
    }
    const at::Tensor value = ordered(parameter_);
    const View view = viewOfTensor(value);
    height_ = static_cast<int64_t>(view.height);
    options_ = {.shape = Shape(value.sizes().begin(), value.sizes().end()),
                .group = group,
                .matrices = matrices};
    plans_ = core.planState(view.height, view.width, view.type, options_);
  }

  void checkSaysMatrices() const {
    if (parameter_.dim() > 0) detail::checkSaysMatrices(kName, algorithm_, options_);
  }

  bool isTable() const { return isTable_; }
  const Axes& axes() const { return axes_; }
  at::Tensor ordered(const at::Tensor& tensor) const {
    return at::atleast_1d(tensor.permute(axes_));
  }

  /// Throws if the entries belong to another algorithm. Returns whether they have all the state
  /// that this one needs.
  bool check(const Entries& entries) const {
    const auto isOf = [](const std::string& name, const std::string& key) {
      return name == key || name == key + "_codes" || name.starts_with(key + "_scales");
    };
    const auto isKnown = [&](const auto& entry) {
      return entry.first == kRemainder || entry.first == kOldMaster ||
             entry.first.starts_with("clip_") ||
             std::any_of(declared_.begin(), declared_.end(),
                         [&](const State& state) { return isOf(entry.first, keyOf(state)); });
    };
    const bool hasStrangers = !std::all_of(entries.tensors.begin(), entries.tensors.end(), isKnown);
    bool hasAll = true;
    for (const StatePlan& plan : plans_) {
      if (!lacks(entries, plan)) continue;
      if (hasStrangers || (plan.declared->onlyWith.empty() && entries.steps > 0))
        fail(kName, {"the state is not this algorithm's: it lacks ", keyOf(*plan.declared)});
      hasAll = false;
    }
    return hasAll;
  }

  /// Returns the entries for use with this algorithm. If they come from one with different state,
  /// only the master weights are kept.
  Entries adopted(Entries entries) const {
    const auto isMissing = [&](const StatePlan& plan) { return lacks(entries, plan); };
    if (!entries.algorithm.empty() && entries.algorithm != algorithm_.name() &&
        (entries.needsModel || std::any_of(plans_.begin(), plans_.end(), isMissing))) {
      std::erase_if(entries.tensors, [](const auto& entry) {
        return entry.first != kRemainder && entry.first != kOldMaster;
      });
      entries.steps = 0;
    }
    entries.algorithm = algorithm_.name();
    entries.needsModel = !algorithm_.stepsTensorsAlone();
    return entries;
  }

  /// Allocates or converts each state tensor as the core needs it, and returns the options that
  /// pass them to the core. Tensors that already fit are kept.
  ParameterOptions fit(Entries& entries) const {
    ParameterOptions options = options_;
    const at::Tensor master = entries.take(kOldMaster);
    const bool isSplit = std::any_of(plans_.begin(), plans_.end(), [](const StatePlan& plan) {
      return keyOf(*plan.declared) == kRemainder;
    });
    if (master.defined() && isSplit) entries.tensors[kRemainder] = remainderOf(master);
    if (!isSplit) entries.take(kRemainder);
    for (const StatePlan& plan : plans_) {
      const std::string name(plan.declared->name);
      const StoredTensors stored =
          plan.scalesPerRow > 0 ? fitCoded(plan, entries) : fitPlain(plan, entries);
      options.state.emplace(name, matrixOf(stored.array));
      if (stored.side.defined()) options.state.emplace(name + ".scales", matrixOf(stored.side));
    }
    return options;
  }

  /// Makes each per-model state one tensor that all of the algorithm's parameters share, including
  /// these entries. A load or a move to another device breaks that sharing.
  void shareModel(Entries& entries, StateMap& states) const {
    for (const StatePlan& plan : plans_) {
      if (plan.declared->per != Per::kModel) continue;
      const std::string key = keyOf(*plan.declared);
      std::vector<at::Tensor*> places;
      for (auto& [address, state] : states) {
        auto* const other = dynamic_cast<TorchState*>(state.get());
        if (other != nullptr && other->algorithm == algorithm_.name() &&
            other->tensors.contains(key))
          places.push_back(&other->tensors[key]);
      }
      if (places.empty()) continue;
      const at::Tensor shared = fitted(*places.front(), key, {}, at::kDouble);
      for (const at::Tensor* place : places) {
        if (!place->is_same(shared) &&
            !fitted(*place, key, {}, at::kDouble).allclose(shared, 0, 0, true))
          fail(kName, {key,
                       " belongs to the whole model, but differs between its parameters; change it "
                       "in place"});
      }
      for (at::Tensor* place : places) *place = shared;
      entries.tensors[key] = shared;
    }
  }

  static constexpr const char* kRemainder = "remainder";
  /// The key under which archives from version 0.1.0 hold float copies of 16-bit weights.
  static constexpr const char* kOldMaster = "master";

 private:
  static bool lacks(const Entries& entries, const StatePlan& plan) {
    const std::string key = keyOf(*plan.declared);
    return plan.ofAlgorithm && !entries.tensors.contains(key) &&
           !entries.tensors.contains(key + "_codes");
  }

  at::Tensor likeValue(at::ScalarType type) const {
    return at::empty_permuted(parameter_.sizes(), axes_, parameter_.options().dtype(type));
  }

  at::Tensor fittedLikeValue(const at::Tensor& given, const std::string& key,
                             at::ScalarType type) const {
    if (given.sizes() != parameter_.sizes()) refuse(given, key);
    const bool fits = given.layout() == at::kStrided && given.scalar_type() == type &&
                      given.device() == parameter_.device() && isUsable(ordered(given));
    return fits ? given : likeValue(type).copy_(given.to_dense());
  }

  at::Tensor fitted(const at::Tensor& given, const std::string& key, at::IntArrayRef sizes,
                    at::ScalarType type) const {
    if (given.numel() != c10::multiply_integers(sizes)) refuse(given, key);
    const at::Tensor placed = usable(given.to(parameter_.device(), type));
    return placed.sizes() == sizes ? placed : placed.view(sizes);
  }

  [[noreturn]] void refuse(const at::Tensor& given, const std::string& key) const {
    fail(kName, {key, " of ", c10::str(given.sizes()), " does not fit a parameter of ",
                 c10::str(parameter_.sizes())});
  }

  StoredTensors fitPlain(const StatePlan& plan, Entries& entries) const {
    const std::string key = keyOf(*plan.declared);
    const at::ScalarType type = kTypes[static_cast<size_t>(plan.type)];
    const at::Tensor given = takeNumbers(entries, key, parameter_.device());
    at::Tensor& place = entries.tensors[key];
    if (plan.declared->per == Per::kElement) {
      place =
          given.defined() ? fittedLikeValue(given, key, type) : likeValue(type).fill_(plan.start);
      return {ordered(place)};
    }
    const Axes sizes(isOneNumber(*plan.declared) ? 0 : 1, static_cast<int64_t>(plan.count));
    place = given.defined() ? fitted(given, key, sizes, type)
                            : at::full(sizes, plan.start, parameter_.options().dtype(type));
    return {place};
  }

  StoredTensors fitCoded(const StatePlan& plan, Entries& entries) const {
    const std::string key = keyOf(*plan.declared);
    const std::string ofCodes = key + "_codes";
    std::string ofScales = key + "_scales";
    for (size_t i = 0; i < axes_.size() && !std::is_sorted(axes_.begin(), axes_.end()); ++i)
      ofScales += concat({"_", axes_[i]});
    const at::ScalarType type = plan.declared->nonNegative ? at::kByte : at::kChar;
    const Axes blocks{height_, static_cast<int64_t>(plan.scalesPerRow)};
    auto& all = entries.tensors;
    if (all.contains(ofCodes) && all.contains(ofScales) && !all.contains(key)) {
      all[ofCodes] = fittedLikeValue(all[ofCodes], ofCodes, type);
      all[ofScales] = fitted(all[ofScales], ofScales, blocks, at::kShort);
      return {ordered(all[ofCodes]), all[ofScales]};
    }
    at::Tensor given = takeNumbers(entries, key, parameter_.device());
    if (!given.defined() && plan.start != 0) given = likeValue(at::kFloat).fill_(plan.start);
    StoredTensors stored{ordered(all[ofCodes] = likeValue(type).zero_()),
                         all[ofScales] = at::zeros(blocks, parameter_.options().dtype(at::kShort))};
    if (given.defined()) convert(stored, {ordered(fittedLikeValue(given, key, at::kFloat))});
    return stored;
  }

  /// Converts a float master copy to remainders. It is used only for elements at which the
  /// parameter still equals the rounded copy.
  at::Tensor remainderOf(const at::Tensor& master) const {
    const at::Tensor floats = fittedLikeValue(master, kOldMaster, at::kFloat);
    const at::Tensor value = likeValue(parameter_.scalar_type());
    const at::Tensor remainder = likeValue(at::kShort);
    convert({ordered(value), ordered(remainder)}, {ordered(floats)});
    // At a tie the two roundings differ, and the nearest remainder has the other sign.
    return at::where(value == parameter_, remainder, ~remainder) *
           (floats.to(value.scalar_type()) == parameter_);
  }

  at::Tensor parameter_;
  Axes axes_;
  const Algorithm& algorithm_;
  std::span<const State> declared_;
  bool isTable_ = false;
  int64_t height_ = 0;
  ParameterOptions options_;
  std::vector<StatePlan> plans_;
};

}  // namespace gradstep::detail::libtorch
