#include "gradstep/optimizers/model/AliasChecker.h"

#include "gradstep/matrix/detail/Checks.h"

namespace gradstep::detail {

void AliasChecker::reserve(size_t slots, size_t moreViews) {
  makeRoom(slots_, slots);
  makeRoom(moved_, slots);
  held_.reserve(held_.size() + moreViews);
  gradients_.reserve(slots);
}

void AliasChecker::claim(const Parameter& parameter) {
  if (parameter.slot() == slots_.size()) slots_.emplace_back();
  slots_[parameter.slot()].parameter = &parameter;
  parameter.forEachHeld([&](const View& view) { held_.insert(view, parameter.slot()); });
  heldChanged_ = true;
  noteGradient(parameter);
}

void AliasChecker::release(const Parameter& parameter) {
  slots_[parameter.slot()].parameter = nullptr;
  heldChanged_ = true;
}

void AliasChecker::noteGradient(const Parameter& parameter) {
  if (!std::exchange(slots_[parameter.slot()].listedAsMoved, true))
    moved_.push_back(parameter.slot());
  denseChanged_ = denseChanged_ || !parameter.isSparse();
}

const Parameter* AliasChecker::holderOf(const View& view, const Parameter* ignored) const {
  const auto slot = held_.find(view, [&](size_t owner) {
    const Parameter* const parameter = slots_[owner].parameter;
    bool shares = false;
    if (parameter == nullptr || parameter == ignored) return shares;
    parameter->forEachHeld([&](const View& held) { shares = shares || overlap(held, view); });
    return shares;
  });
  return slot ? slots_[*slot].parameter : nullptr;
}

const Parameter* AliasChecker::gradientAt(const View& view) {
  gradients_.reserve(gradients_.size() + moved_.size());
  for (const size_t slot : moved_) {
    slots_[slot].listedAsMoved = false;
    const Parameter* const parameter = slots_[slot].parameter;
    if (parameter != nullptr && parameter->hasGrad())
      gradients_.insert(viewOf(parameter->grad()), slot);
  }
  moved_.clear();
  denseChanged_ = true;  // the next step must look at all of them again
  return findGradient(gradients_, view, nullptr);
}

const Parameter* AliasChecker::findGradient(const OverlapIndex& index, const View& view,
                                            const Parameter* ignored) const {
  const auto slot = index.find(view, [&](size_t owner) {
    const Parameter* const parameter = slots_[owner].parameter;
    return parameter != nullptr && parameter != ignored && parameter->hasGrad() &&
           overlap(viewOf(parameter->grad()), view);
  });
  return slot ? slots_[*slot].parameter : nullptr;
}

void AliasChecker::checkApart(std::string_view function, const Parameter& parameter) const {
  if (const Parameter* other = findGradient(gradients_, viewOf(parameter.grad()), &parameter)) {
    fail(function, {"the gradient of ", inQuotes(parameter.name()), " overlaps that of ",
                    inQuotes(other->name())});
  }
}

void AliasChecker::noteRows(const Parameter& table) {
  noteGradient(table);
  rows_.insert(viewOf(table.grad()), table.slot());
}

void AliasChecker::checkRowsApart(std::string_view function, const Parameter& table,
                                  const View& rows, const Parameter* ignored) const {
  if (const Parameter* other = findGradient(rows_, rows, ignored)) {
    fail(function,
         {"gradRows of ", inQuotes(table.name()),
          " overlaps the gradRows that setSparseGrad borrowed for ", inQuotes(other->name()),
          " until the step; to reuse a buffer, pass it only to addSparseGrad, which copies it"});
  }
}

void AliasChecker::forEachParameter(FunctionRef<void(const Parameter&)> body) const {
  for (const Slot& slot : slots_) {
    if (slot.parameter != nullptr) body(*slot.parameter);
  }
}

void AliasChecker::checkValue(std::string_view function, const Parameter& parameter) const {
  if (const Parameter* holder = holderOf(viewOf(parameter.value()), &parameter)) {
    fail(function, {"the value of ", inQuotes(parameter.name()), " overlaps the value or state of ",
                    inQuotes(holder->name())});
  }
}

void AliasChecker::checkOne(std::string_view function, const Parameter& parameter,
                            const AnyMatrix* grad) const {
  if (heldChanged_) checkValue(function, parameter);
  if (grad == nullptr) return;
  if (const Parameter* table = findGradient(rows_, viewOf(*grad), nullptr)) {
    fail(function, {"the gradient of ", inQuotes(parameter.name()), " overlaps the gradRows of ",
                    inQuotes(table->name()), ", which has not been updated yet"});
  }
}

void AliasChecker::checkHeld(std::string_view function) {
  held_.rebuild([&](auto insert) {
    forEachParameter([&](const Parameter& parameter) {
      parameter.forEachHeld([&](const View& view) { insert(view, parameter.slot()); });
    });
  });
  forEachParameter([&](const Parameter& parameter) {
    checkValue(function, parameter);
    if (const Parameter* holder =
            parameter.hasGrad() ? holderOf(viewOf(parameter.grad())) : nullptr) {
      fail(function, {"the gradient of ", inQuotes(parameter.name()),
                      " overlaps the value or state of ", inQuotes(holder->name())});
    }
  });
}

void AliasChecker::checkDense(std::string_view function) {
  readOnly_ = nullptr;
  gradients_.rebuild([&](auto insert) {
    forEachParameter([&](const Parameter& parameter) {
      // A table's rows change with every step, so they are looked up here, and listed in rows_.
      if (parameter.isSparse()) return noteGradient(parameter);
      if (!parameter.hasGrad()) return;
      insert(viewOf(parameter.grad()), parameter.slot());
      if (parameter.grad().isReadOnly() && readOnly_ == nullptr) readOnly_ = &parameter;
    });
  });
  gradients_.forEachSuspect([&](size_t slot) { checkApart(function, *slots_[slot].parameter); });
}

void AliasChecker::checkValues(std::string_view function) {
  if (!heldChanged_) return;
  checkHeld(function);
  heldChanged_ = false;
  denseChanged_ = true;
}

void AliasChecker::checkGradients(std::string_view function, bool zeroGrad) {
  checkValues(function);
  if (denseChanged_) checkDense(function);
  for (const size_t slot : moved_) {
    const Parameter* const table = slots_[slot].parameter;
    if (table == nullptr || !table->isSparse() || !table->hasGrad()) continue;
    checkRowsApart(function, *table, viewOf(table->grad()), table);
    checkApart(function, *table);
  }
  if (zeroGrad && readOnly_ != nullptr) {
    fail(function,
         {"zeroGrad is set, but the gradient of ", inQuotes(readOnly_->name()), " is read-only"});
  }
}

void AliasChecker::noteStep() {
  for (const size_t slot : moved_) slots_[slot].listedAsMoved = false;
  moved_.clear();
  forgetRows();
  denseChanged_ = false;
}

}  // namespace gradstep::detail
