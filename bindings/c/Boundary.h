#pragma once

#include <variant>

#include "gradstep/gradstep_c.h"
#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/utils/detail/FunctionRef.h"

struct gradstep_optimizer {
  struct Core : gradstep::Optimizer {
    using Optimizer::Optimizer;
    /// Unlike options(), it copies nothing, and so suits the calls of every step.
    const gradstep::ParameterOptions& optionsInPlace(std::string_view function,
                                                     std::string_view name) const;
  };

  Core core;
  gradstep::StepReport stepped{};
  gradstep::LoadReport loaded{};
};

// What crosses between C and C++, tensors aside: errors, pointers, text and lists of settings.
namespace gradstep::detail::c {

/// Checks what a C function was given, and refuses in its name.
class Caller {
 public:
  explicit Caller(std::string_view function) : function_(function) {}

  std::string_view function() const { return function_; }
  [[noreturn]] void refuse(std::initializer_list<Piece> pieces) const { fail(function_, pieces); }

  template <class T>
  T& at(T* pointer, std::string_view argument) const {
    if (pointer == nullptr) refuse({argument, " is null"});
    return *pointer;
  }
  std::string_view text(const char* pointer, std::string_view argument) const {
    return &at(pointer, argument);
  }
  template <class Handle>
  auto& core(Handle* optimizer) const {
    return at(optimizer, "optimizer").core;
  }

 private:
  std::string_view function_;
};

/// Runs `body` on this thread's stream, and lets no exception out.
gradstep_status guarded(const char* function, FunctionRef<void(const Caller&)> body) noexcept;

/// A copy that lasts until this thread's next.
const char* lent(std::string_view text);

template <class Names>
const char* lentAt(const Names& names, size_t index) {
  return index < names.size() ? lent(names[index]) : nullptr;
}

/// A place for the value of one name in a list.
struct Slot {
  std::string_view name;
  std::variant<double*, std::optional<double>*, bool*, int64_t*, StateStorage*> place;
};

/// Refuses a name that has no slot, and a value that its slot cannot hold.
void readList(const Caller& caller, const gradstep_setting* list,
              std::initializer_list<Slot> slots);
Algorithm withSettings(Algorithm algorithm, const gradstep_setting* list);

inline std::string_view groupOf(const char* group) {
  return group != nullptr ? group : kDefaultGroup;
}

}  // namespace gradstep::detail::c
