// The C calls on algorithms, optimizers and groups.

#include "gradstep/bindings/c/Tensors.h"

using namespace gradstep;
using namespace gradstep::detail;
using namespace gradstep::detail::c;

namespace {

Algorithm algorithmOf(const Caller& caller, const char* name, const gradstep_setting* settings) {
  return withSettings(algorithmNamed(caller.text(name, "algorithm")), settings);
}

Schedule scheduleOf(const Caller& caller, std::string_view kind, const gradstep_setting* settings) {
  // Those that have no default start at a value that Schedule refuses by name.
  int64_t warmup = 0;
  int64_t steps = 0;
  double finalFactor = 0;
  double power = kNan<double>;
  double gamma = kNan<double>;
  const Slot warm{"warmup", &warmup};
  const Slot length{"steps", &steps};
  const Slot end{"finalFactor", &finalFactor};
  const auto read = [&](std::initializer_list<Slot> slots) { readList(caller, settings, slots); };
  Schedule schedule;
  if (kind == "constant") {
    read({warm});
  } else if (kind == "cosine" || kind == "linear") {
    read({warm, length, end});
    schedule = (kind == "cosine" ? Schedule::cosine : Schedule::linear)(steps, finalFactor);
  } else if (kind == "polynomial") {
    read({warm, length, end, {"power", &power}});
    schedule = Schedule::polynomial(steps, power, finalFactor);
  } else if (kind == "step") {
    read({warm, {"every", &steps}, {"gamma", &gamma}});
    schedule = Schedule::step(steps, gamma);
  } else if (kind == "exponential") {
    read({warm, {"gamma", &gamma}});
    schedule = Schedule::exponential(gamma);
  } else {
    caller.refuse({"no schedule is named ", inQuotes(kind)});
  }
  return schedule.withWarmup(warmup);
}

Team teamOf(const Caller& caller, const gradstep_team& given) {
  const auto vectorOf = [](const AnyMatrix& row) { return exported(row, {row.getElementCnt()}); };
  const auto check = [](int status) {
    if (status != 0) fail("gradstep_step", {"a function of the team has returned ", status});
  };
  if (given.add_up == nullptr) caller.refuse({"add_up is null"});
  Team team{given.rank, given.size, given.by_rows != 0,
            [=](const AnyMatrix& row) { check(given.add_up(given.context, vectorOf(row))); }};
  if (given.exchange == nullptr) return team;
  team.exchange = [=](const AnyMatrix& sent, std::span<const size_t> sentCounts,
                      const AnyMatrix& received, std::span<const size_t> receivedCounts) {
    check(given.exchange(given.context, vectorOf(sent), sentCounts.data(), vectorOf(received),
                         receivedCounts.data()));
  };
  return team;
}

gradstep_optimizer* created(const Caller& caller, const char* name,
                            const gradstep_setting* settings, const gradstep_setting* options,
                            const gradstep_team* team) {
  bool stochastic = false;
  int64_t seed = 0;
  StateStorage storage = StateStorage::kDefault;
  readList(caller, options,
           {{"stochastic", &stochastic}, {"seed", &seed}, {"stateBits", &storage}});
  const OptimizerOptions chosen{stochastic ? Rounding::kStochastic : Rounding::kMasterCopy,
                                static_cast<uint64_t>(seed), storage};
  const Algorithm algorithm = algorithmOf(caller, name, settings);
  using Core = gradstep_optimizer::Core;
  return new gradstep_optimizer{team != nullptr ? Core(algorithm, chosen, teamOf(caller, *team))
                                                : Core(algorithm, chosen)};
}

}  // namespace

gradstep_status gradstep_algorithm_name(size_t index, const char** name) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.at(name, "name") = lentAt(algorithmNames(), index);
  });
}

gradstep_status gradstep_default_setting(const char* algorithm, size_t index,
                                         gradstep_setting* setting) {
  return guarded(__func__, [&](const Caller& caller) {
    const Algorithm defaults = algorithmOf(caller, algorithm, nullptr);
    const std::vector names = defaults.settingNames();
    caller.at(setting, "setting") = {};
    if (index < names.size()) *setting = {lent(names[index]), defaults.get(names[index])};
  });
}

gradstep_status gradstep_algorithm_traits(const char* algorithm, const gradstep_setting* settings,
                                          gradstep_traits* traits) {
  return guarded(__func__, [&](const Caller& caller) {
    const Algorithm chosen = algorithmOf(caller, algorithm, settings);
    caller.at(traits, "traits") = {static_cast<gradstep_neighbours>(chosen.neighbours()),
                                   chosen.sparseRows() == SparseRows::kLazy ? 1 : 0,
                                   chosen.takesMatrices() ? 1 : 0,
                                   chosen.stepsTensorsAlone() ? 1 : 0};
  });
}

gradstep_status gradstep_create(const char* algorithm, const gradstep_setting* settings,
                                const gradstep_setting* options, gradstep_optimizer** optimizer) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.at(optimizer, "optimizer") = nullptr;
    *optimizer = created(caller, algorithm, settings, options, nullptr);
  });
}

gradstep_status gradstep_create_in_team(const char* algorithm, const gradstep_setting* settings,
                                        const gradstep_setting* options, const gradstep_team* team,
                                        gradstep_optimizer** optimizer) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.at(optimizer, "optimizer") = nullptr;
    *optimizer = created(caller, algorithm, settings, options, team);
  });
}

void gradstep_destroy(gradstep_optimizer* optimizer) { delete optimizer; }

gradstep_status gradstep_add_group(gradstep_optimizer* optimizer, const char* group,
                                   const char* algorithm, const gradstep_setting* settings) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.core(optimizer).addGroup(groupOf(group), algorithmOf(caller, algorithm, settings));
  });
}

gradstep_status gradstep_set_settings(gradstep_optimizer* optimizer, const char* group,
                                      const gradstep_setting* settings) {
  return guarded(__func__, [&](const Caller& caller) {
    Optimizer& core = caller.core(optimizer);
    const Algorithm next = withSettings(core.algorithm(groupOf(group)), settings);
    group != nullptr ? core.setSettings(group, next) : core.setSettings(next);
  });
}

gradstep_status gradstep_get_setting(const gradstep_optimizer* optimizer, const char* group,
                                     const char* name, double* value) {
  return guarded(__func__, [&](const Caller& caller) {
    const Algorithm& algorithm = caller.core(optimizer).algorithm(groupOf(group));
    caller.at(value, "value") = algorithm.get(caller.text(name, "name"));
  });
}

gradstep_status gradstep_set_schedule(gradstep_optimizer* optimizer, const char* group,
                                      const char* kind, const gradstep_setting* settings) {
  return guarded(__func__, [&](const Caller& caller) {
    Optimizer& core = caller.core(optimizer);
    const Schedule schedule = scheduleOf(caller, caller.text(kind, "kind"), settings);
    group != nullptr ? core.setSchedule(group, schedule) : core.setSchedule(schedule);
  });
}
