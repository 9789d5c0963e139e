#pragma once

#include <deque>
#include <list>
#include <unordered_map>

#include "gradstep/optimizers/registry/Claims.h"
#include "gradstep/optimizers/registry/NamedMatrices.h"
#include "gradstep/optimizers/sharding/Transport.h"
#include "gradstep/optimizers/step/Tables.h"

namespace gradstep::detail {

struct Group {
  std::string name;
  Algorithm algorithm;
  /// Without one it follows the optimizer's.
  std::optional<Schedule> schedule{};
  std::vector<Parameter*> members{};
};

/// What processes that share a model must have in common in a call, beside their optimizers.
struct Call {
  std::array<double, 4> arguments{};
  /// Whether it reads the gradients, and the values of tensors that have one.
  bool steps = false;
};

/// All that an Optimizer has been told, and the tables that are made from it.
///
/// Every call that changes it checks and allocates first, and only then changes anything, by steps
/// that cannot fail. So a refusal, or a lack of memory, leaves the optimizer as it was.
struct Registry {
  Registry(const Algorithm& algorithm, const OptimizerOptions& chosen, size_t ranks);

  // Groups and parameters never move, so the maps' keys are views of their own names.
  std::deque<Group> groups;
  std::list<Parameter> parameters;
  std::unordered_map<std::string_view, size_t> groupByName;
  std::unordered_map<std::string_view, std::list<Parameter>::iterator> parameterByName;
  /// The sparse ones among the parameters, in order, and room for their gradients in a step.
  std::vector<Parameter*> sparse;
  std::vector<SparseGrad> sparseGrads;
  std::vector<size_t> freeSlots;
  Claims claims;
  NamedMatrices buffers;
  std::map<std::string, std::string> notes;

  Rounding rounding;
  StateStorage stateStorage;
  Schedule schedule;
  bool hasScaler = false;
  std::optional<double> averageDecay;
  bool evaluating = false;
  bool anyMasterDue = false;
  uint64_t calls = 0;

  Tables tables;
  /// What the groups and parameters take of the tables.
  Tables::Room room;
  /// Whether the tables' entries, and each Parameter::index, await layOut().
  bool entriesStale = false;

  /// Null in a single process.
  std::unique_ptr<Transport> transport;
  ShardingPolicy policy;
  /// Room for one for each parameter.
  std::vector<SharedView> sharedViews;

  size_t groupIndex(std::string_view function, std::string_view name) const;
  Group& group(std::string_view function, std::string_view name) {
    return groups[groupIndex(function, name)];
  }
  Parameter& parameter(std::string_view function, std::string_view name) const;
  const Algorithm& algorithmOf(const Parameter& parameter) const {
    return groups[parameter.group].algorithm;
  }
  const Schedule& scheduleOf(const Group& group) const {
    return group.schedule ? *group.schedule : schedule;
  }

  void addGroup(std::string_view function, std::string_view name, const Algorithm& algorithm);
  /// New tables on `device`, with the groups and the clock of these, and no tensors.
  Tables tablesOn(std::string_view function, Device device) const;
  /// Parameters and buffers share one set of names.
  void checkNewName(std::string_view function, std::string_view name) const;
  /// The view must be on the tensors' device, and share no element with values, state or buffers.
  void checkFree(std::string_view function, std::string_view argument, const Parameter& parameter,
                 const View& view, bool ownIsFree = false) const;

  /// Refuses a call that would take the averaged weights for those in training.
  void checkTraining(std::string_view function) const;

  /// The workspace that a step needs for this entry, with those of its group that are like it.
  size_t workBytesFor(const TensorEntry& entry) const;
  /// Gets what this thread needs for a step, so that nothing fails in the middle of one.
  void prepareStep() const;

  /// Says that the entries no longer match the parameters. On the CPU they are rewritten when next
  /// needed; a GPU gets them now, so that no step has to wait for them.
  void entriesChanged();
  /// The tables' part of a step, with the entries up to date.
  Step layOut();
  /// Under an algorithm whose rows lag, brings those in `rows`, or else all, up to date.
  void catchUp(const Parameter& table, RowList* rows = nullptr);
  void setEvaluating(bool now);
  /// Between eval() and train(): carries what the user has written to the values over to the run.
  void keepEdits(std::string_view function);
  /// Changes a group's settings. Any state that they need is the caller's to add.
  void takeSettings(size_t group, const Algorithm& next);

  /// Runs `work`. If it throws in any process, throws in all.
  void together(FunctionRef<void()> work) const {
    transport ? transport->together(work, {}) : work();
  }
  /// Begins a collective call. It runs `prepare` together(), and throws in all processes unless
  /// they describe the call alike, on optimizers that are alike. All that takes one exchange.
  void agree(std::string_view function, FunctionRef<void(Call&)> prepare) const;
};

}  // namespace gradstep::detail
