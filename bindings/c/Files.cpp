// The C calls on notes, checkpoints and weights.

#include "gradstep/bindings/c/Tensors.h"

using namespace gradstep;
using namespace gradstep::detail;
using namespace gradstep::detail::c;

namespace {

WeightType weightTypeOf(const Caller& caller, const DLDataType* type) {
  if (type == nullptr) return WeightType::kOwn;
  switch (typeOf(caller, *type, "type")) {
    case ElementType::kFloat: return WeightType::kFloat;
    case ElementType::kDouble: return WeightType::kDouble;
    case ElementType::kBfloat16: return WeightType::kBfloat16;
    case ElementType::kFloat16: return WeightType::kFloat16;
    default: caller.refuse({"type must be a floating-point type"});
  }
}

const std::vector<std::string>& listNamed(const Caller& caller, const LoadReport& report,
                                          std::string_view list) {
  if (list == "missing") return report.missing;
  if (list == "unused") return report.unused;
  if (list == "converted") return report.converted;
  if (list == "restarted") return report.restarted;
  caller.refuse({"a report has no list ", inQuotes(list)});
}

}  // namespace

gradstep_status gradstep_set_note(gradstep_optimizer* optimizer, const char* key,
                                  const char* text) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.core(optimizer).setNote(caller.text(key, "key"), caller.text(text, "text"));
  });
}

gradstep_status gradstep_note(const gradstep_optimizer* optimizer, const char* key,
                              const char** text) {
  return guarded(__func__, [&](const Caller& caller) {
    const auto& notes = caller.core(optimizer).notes();
    const auto found = notes.find(std::string(caller.text(key, "key")));
    caller.at(text, "text") = found != notes.end() ? lent(found->second) : nullptr;
  });
}

gradstep_status gradstep_save(const gradstep_optimizer* optimizer, const char* path) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.core(optimizer).save(caller.text(path, "path"));
  });
}

gradstep_status gradstep_load(gradstep_optimizer* optimizer, const char* path,
                              const gradstep_setting* options) {
  return guarded(__func__, [&](const Caller& caller) {
    LoadOptions chosen;
    readList(caller, options, {{"keepSettings", &chosen.keepSettings}, {"strict", &chosen.strict}});
    optimizer->loaded = caller.core(optimizer).load(caller.text(path, "path"), chosen);
  });
}

gradstep_status gradstep_save_weights(const gradstep_optimizer* optimizer, const char* path,
                                      const DLDataType* type) {
  return guarded(__func__, [&](const Caller& caller) {
    caller.core(optimizer).saveWeights(caller.text(path, "path"),
                                       {.type = weightTypeOf(caller, type)});
  });
}

gradstep_status gradstep_load_weights(gradstep_optimizer* optimizer, const char* path,
                                      const gradstep_setting* options) {
  return guarded(__func__, [&](const Caller& caller) {
    LoadWeightsOptions chosen;
    readList(caller, options, {{"strict", &chosen.strict}});
    optimizer->loaded = caller.core(optimizer).loadWeights(caller.text(path, "path"), chosen);
  });
}

gradstep_status gradstep_loaded(const gradstep_optimizer* optimizer, const char* list, size_t index,
                                const char** name) {
  return guarded(__func__, [&](const Caller& caller) {
    const LoadReport& report = caller.at(optimizer, "optimizer").loaded;
    caller.at(name, "name") = lentAt(listNamed(caller, report, caller.text(list, "list")), index);
  });
}
