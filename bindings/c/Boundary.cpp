#include "gradstep/bindings/c/Boundary.h"

#include <algorithm>
#include <cstdio>

#include "gradstep/optimizers/model/Model.h"
#include "gradstep/utils/Threads.h"

namespace gradstep::detail::c {
namespace {

/// Fixed, since it must also tell of a lack of memory.
thread_local std::array<char, 4096> lastError{};
thread_local CUstream_st* currentStream = nullptr;

gradstep_status noted(gradstep_status status, const char* prefix, const char* message) {
  std::snprintf(lastError.data(), lastError.size(), "%s%s", prefix, message);
  return status;
}

struct Store {
  const Caller& caller;
  const gradstep_setting& setting;

  void require(bool fits, std::string_view what) const {
    if (!fits) caller.refuse({setting.name, " must be ", what, ", but is ", setting.value});
  }
  void operator()(double* place) const { *place = setting.value; }
  void operator()(std::optional<double>* place) const { *place = setting.value; }
  void operator()(bool* place) const {
    require(setting.value == 0 || setting.value == 1, "0 or 1");
    *place = setting.value == 1;
  }
  void operator()(int64_t* place) const {
    require(std::abs(setting.value) <= 0x1p53 && std::trunc(setting.value) == setting.value,
            "a whole number up to 2^53");
    *place = static_cast<int64_t>(setting.value);
  }
  void operator()(StateStorage* place) const {
    using enum StateStorage;
    require(setting.value == 32 || setting.value == 16 || setting.value == 8, "32, 16 or 8");
    *place = setting.value == 32 ? kFloat : setting.value == 16 ? kBfloat16 : k8Bit;
  }
};

}  // namespace

gradstep_status guarded(const char* function, FunctionRef<void(const Caller&)> body) noexcept {
  try {
    const StreamScope scope(currentStream);
    body(Caller(function));
    return GRADSTEP_OK;
  } catch (const OutOfMemory& error) {
    return noted(GRADSTEP_OUT_OF_MEMORY, "", error.what());
  } catch (const Error& error) {
    return noted(GRADSTEP_REFUSED, "", error.what());
  } catch (const std::bad_alloc&) {
    return noted(GRADSTEP_OUT_OF_MEMORY, function, ": out of memory");
  } catch (const std::exception& error) {
    return noted(GRADSTEP_INTERNAL_ERROR, "internal error: ", error.what());
  }
}

const char* lent(std::string_view text) {
  thread_local std::string copy;
  return (copy = text).c_str();
}

void readList(const Caller& caller, const gradstep_setting* list,
              std::initializer_list<Slot> slots) {
  for (; list != nullptr && list->name != nullptr; ++list) {
    const auto* const slot = std::find_if(
        slots.begin(), slots.end(), [list](const Slot& each) { return each.name == list->name; });
    if (slot == slots.end()) {
      std::vector<std::string_view> names;
      for (const Slot& each : slots) names.push_back(each.name);
      caller.refuse({"there is no option ", inQuotes(list->name), "; there are ", listOf(names)});
    }
    std::visit(Store{caller, *list}, slot->place);
  }
}

Algorithm withSettings(Algorithm algorithm, const gradstep_setting* list) {
  for (; list != nullptr && list->name != nullptr; ++list) algorithm.set(list->name, list->value);
  return algorithm;
}

}  // namespace gradstep::detail::c

using namespace gradstep::detail::c;

const gradstep::ParameterOptions& gradstep_optimizer::Core::optionsInPlace(
    std::string_view function, std::string_view name) const {
  return model().parameters.named(function, name).options();
}

const char* gradstep_version() { return GRADSTEP_VERSION; }

const char* gradstep_last_error() { return lastError.data(); }

void gradstep_set_stream(void* stream) { currentStream = static_cast<CUstream_st*>(stream); }

gradstep_status gradstep_set_num_threads(int threads) {
  return guarded(__func__, [&](const Caller& /*caller*/) { gradstep::setNumThreads(threads); });
}
