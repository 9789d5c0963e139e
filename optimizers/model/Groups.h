#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "gradstep/optimizers/step/Tables.h"

namespace gradstep::detail {

struct Group {
  size_t index;
  /// The index of the first group that has the same algorithm.
  size_t family;
  std::string name;
  Algorithm algorithm;
  /// Without one it follows the optimizer's.
  std::optional<Schedule> schedule{};
};

/// An optimizer's groups, which it keeps in step with their entries in the tables.
class Groups {
 public:
  explicit Groups(Tables& tables) : tables_(tables) {}

  auto begin() const { return groups_.begin(); }
  auto end() const { return groups_.end(); }
  size_t size() const { return groups_.size(); }
  bool contains(std::string_view name) const { return byName_.contains(name); }
  const Group& named(std::string_view function, std::string_view name) const;
  /// That of the groups that have none of their own.
  const Schedule& schedule() const { return schedule_; }
  const Schedule& scheduleOf(const Group& group) const {
    return group.schedule ? *group.schedule : schedule_;
  }
  /// Gives all of them entries in tables that have none.
  void copyTo(std::string_view function, Tables& other) const;

  void add(std::string_view function, std::string_view name, const Algorithm& algorithm);

  // These cannot fail. `placed` is the schedule as Tables::place() returned it.

  void setSettings(const Group& group, const Algorithm& settings);
  void setSchedule(const Schedule& schedule, const Tables::PlacedSchedule& placed);
  void setSchedule(const Group& group, const std::optional<Schedule>& schedule,
                   const Tables::PlacedSchedule& placed);

 private:
  Tables& tables_;
  /// They never move, so the map's keys are views of their own names.
  std::deque<Group> groups_;
  std::unordered_map<std::string_view, const Group*> byName_;
  Schedule schedule_;
};

}  // namespace gradstep::detail
