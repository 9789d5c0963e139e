#pragma once

#include <atomic>

#include "gradstep/bindings/libtorch/Options.h"

namespace gradstep::detail::libtorch {

/// A TorchOptimizer's default options, which derive from every supported options type at once.
///
/// libtorch gives a new group a clone of the defaults, and copies the group's own options into the
/// clone only if both have the same type. So this class has a base, or part, of each type. In a
/// clone, every part but the defaults' own is marked as unused. libtorch's copy overwrites one
/// mark, which shows the type of the group's options.
template <class... Parts>
class OptionsOfTypes final : public Parts... {
  using Options = torch::optim::OptimizerOptions;
  using Held = std::unique_ptr<Options>;

 public:
  static Held asDefaults(const Options& given) {
    const Held plain = plainCopyOf(given);
    libtorch::algorithmOf(*plain);  // which refuses other types
    auto made = std::unique_ptr<OptionsOfTypes>(new OptionsOfTypes);
    forEachPart(*made, [&]<class Part>(Part& part) {
      if (const auto* typed = dynamic_cast<const Part*>(plain.get())) {
        part = *typed;
        made->own_ = &typeid(Part);
      }
    });
    return byOwnPart(std::move(made));
  }

  /// Returns a copy that has a single options type. For an OptionsOfTypes, that is the part in use.
  static Held plainCopyOf(const Options& options) {
    const auto* const all = dynamic_cast<const OptionsOfTypes*>(&options);
    if (all == nullptr) return options.clone();
    Held copy;
    visitUsed(*all, [&]<class Part>(const Part& part) { copy = std::make_unique<Part>(part); });
    return copy;
  }

  /// Replaces a group's options by a plain copy if a static_cast would not reach the part in use.
  static void settle(torch::optim::OptimizerParamGroup& group) {
    const auto* const all = dynamic_cast<const OptionsOfTypes*>(&group.options());
    if (all != nullptr && all->used() != *all->own_)
      group.set_options(plainCopyOf(group.options()));
  }

  /// Returns libtorch's default options for `algorithm`.
  static Held libtorchOptionsFor(const Algorithm& algorithm) {
    Held found;
    const OptionsOfTypes all;
    forEachPart(all, [&]<class Part>(const Part& part) {
      auto plain = std::make_unique<Part>(part);
      if (!found && libtorch::algorithmOf(*plain).name() == algorithm.name())
        found = std::move(plain);
    });
    if (!found) fail(kName, {"the archive lacks the settings of ", algorithm.name()});
    return found;
  }

  Held clone() const override {
    auto copy = std::unique_ptr<OptionsOfTypes>(new OptionsOfTypes(*this));
    if (mark_ == 0) copy->markUnused();
    return byOwnPart(std::move(copy));
  }
  double get_lr() const override { return plainCopyOf(ownPart())->get_lr(); }
  void set_lr(double rate) override {
    visitUsed(*this, [rate]<class Part>(Part& part) { part.Part::set_lr(rate); });
  }
  void serialize(torch::serialize::OutputArchive& archive) const override {
    plainCopyOf(ownPart())->serialize(archive);
  }
  void serialize(torch::serialize::InputArchive& archive) override {
    visitUsed(*this, [&]<class Part>(Part& part) { part.Part::serialize(archive); });
  }

 private:
  /// Gives each part libtorch's default values, so that merging it leaves a group's options as they
  /// are.
  OptionsOfTypes() : Parts(blank<Parts>())... {}

  template <class Part>
  static Part blank() {
    if constexpr (std::is_same_v<Part, TorchOptions>) {
      return Algorithm();
    } else if constexpr (std::is_same_v<Part, torch::optim::SGDOptions>) {
      return 1e-3;
    } else {
      return {};
    }
  }

  template <class Self, class Visitor>
  static void forEachPart(Self& self, const Visitor& visit) {
    (visit(static_cast<std::conditional_t<std::is_const_v<Self>, const Parts, Parts>&>(self)), ...);
  }

  template <class Self, class Visitor>
  static void visitUsed(Self& self, const Visitor& visit) {
    const std::type_info& type = self.used();
    forEachPart(self, [&]<class Part>(Part& part) {
      if (typeid(Part) == type) visit(part);
    });
  }

  /// The two fields of a part that hold the unused mark. The mark is negative, and real values
  /// never are.
  template <class Part>
  static auto markedFields(Part& part) {
    if constexpr (std::is_same_v<std::remove_const_t<Part>, TorchOptions>) {
      std::conditional_t<std::is_const_v<Part>, const torch::optim::LBFGSOptions,
                         torch::optim::LBFGSOptions>& base = part;
      return std::tie(base.lr(), base.tolerance_grad());
    } else {
      return std::tie(part.lr(), part.weight_decay());
    }
  }

  void markUnused() {
    static std::atomic<int64_t> clones = 0;
    mark_ = -static_cast<double>(++clones);
    forEachPart(*this, [this]<class Part>(Part& part) {
      if (typeid(Part) != *own_) markedFields(part) = std::pair(mark_, mark_);
    });
  }

  const std::type_info& used() const {
    const std::type_info* type = own_;
    forEachPart(*this, [&]<class Part>(const Part& part) {
      const auto [first, second] = markedFields(part);
      if (mark_ == 0 || typeid(Part) == *own_ || (first == mark_ && second == mark_)) return;
      // The part was written through a cast to the wrong type, or merged from another
      // OptionsOfTypes.
      if (first < 0 || second < 0) {
        fail(kName, {"a group that was added through torch::optim::Optimizer has options of no one "
                     "type; call add_param_group on the TorchOptimizer itself"});
      }
      type = &typeid(Part);
    });
    return *type;
  }

  const Options& ownPart() const {
    const Options* own = nullptr;
    forEachPart(*this, [&]<class Part>(const Part& part) {
      if (typeid(Part) == *own_) own = &part;
    });
    return *own;
  }

  /// Returns a pointer to the defaults' own part, so that a static_cast to that type is valid.
  static Held byOwnPart(std::unique_ptr<OptionsOfTypes> all) {
    return Held(const_cast<Options*>(&all.release()->ownPart()));
  }

  /// The type that the defaults were given in.
  const std::type_info* own_ = nullptr;
  /// The value that marks unused parts: 0 in the defaults, and a unique negative number in each
  /// clone.
  double mark_ = 0;
};

using AnyOptions =
    OptionsOfTypes<torch::optim::SGDOptions, torch::optim::AdamOptions, torch::optim::AdamWOptions,
                   torch::optim::AdagradOptions, torch::optim::RMSpropOptions, TorchOptions>;

}  // namespace gradstep::detail::libtorch
