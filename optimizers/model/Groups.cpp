#include "gradstep/optimizers/model/Groups.h"

#include <algorithm>

#include "gradstep/utils/detail/Utf8.h"

namespace gradstep::detail {
namespace {

/// A checkpoint tells algorithms apart by their names alone.
void checkName(std::string_view function, const Declaration& algorithm) {
  for (size_t i = 0; i < BuiltIns::kCount; ++i) {
    const Declaration& ours = builtInDeclaration(i);
    if (ours.name == algorithm.name && *ours.type != *algorithm.type)
      fail(function, {ours.name, " is the name of a built-in algorithm"});
  }
}

}  // namespace

const Group& Groups::named(std::string_view function, std::string_view name) const {
  const auto found = byName_.find(name);
  if (found == byName_.end()) fail(function, {"no group is named ", inQuotes(name)});
  return *found->second;
}

void Groups::copyTo(std::string_view function, Tables& other) const {
  other.reserve(function, {.groups = size()});
  const Tables::PlacedSchedule common = other.place(function, schedule_);
  for (const Group& group : groups_)
    other.addGroup(group.algorithm,
                   group.schedule ? other.place(function, *group.schedule) : common);
  other.wait();
}

void Groups::add(std::string_view function, std::string_view name, const Algorithm& algorithm) {
  checkUtf8(function, name);
  if (name.empty()) fail(function, {"a group needs a name"});
  if (contains(name)) fail(function, {"there already is a group named ", inQuotes(name)});
  checkName(function, algorithm.declaration());
  checkSettings(function, algorithm, ElementType::kDouble);
  tables_.wait();

  const Tables::PlacedSchedule placed = tables_.place(function, schedule_);
  const auto first = std::find_if(begin(), end(), [&](const Group& each) {
    return *each.algorithm.declaration().type == *algorithm.declaration().type;
  });
  const Group& added = groups_.emplace_back(
      Group{size(), static_cast<size_t>(first - begin()), std::string(name), algorithm});
  try {
    byName_.emplace(added.name, &added);
    tables_.reserve(function, {.groups = size()});
  } catch (...) {
    byName_.erase(added.name);
    groups_.pop_back();
    throw;
  }
  tables_.addGroup(algorithm, placed);
  tables_.wait();  // the next step may come on another stream
}

void Groups::setSettings(const Group& group, const Algorithm& settings) {
  tables_.setSettings(group.index, settings);
  groups_[group.index].algorithm = settings;
}

void Groups::setSchedule(const Schedule& schedule, const Tables::PlacedSchedule& placed) {
  for (const Group& group : groups_) {
    if (!group.schedule) tables_.setSchedule(group.index, placed);
  }
  schedule_ = schedule;
}

void Groups::setSchedule(const Group& group, const std::optional<Schedule>& schedule,
                         const Tables::PlacedSchedule& placed) {
  tables_.setSchedule(group.index, placed);
  groups_[group.index].schedule = schedule;
}

}  // namespace gradstep::detail
