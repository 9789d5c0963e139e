// Optimizer's calls on gradients, dense and sparse.

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/registry/Registry.h"

namespace gradstep {

using namespace detail;

namespace {

void rebind(Registry& registry, const Parameter& parameter) {
  registry.claims.noteGradient(parameter);
  if (registry.entriesStale) return;
  registry.tables.setGradient(parameter.index, parameter.gradForStep(), parameter.hasGrad);
}

Parameter& tableNamed(std::string_view function, const Registry& registry, std::string_view name) {
  Parameter& parameter = registry.parameter(function, name);
  if (!parameter.table) fail(function, {inQuotes(name), " was not added with addSparse"});
  return parameter;
}

Parameter& tableForRows(std::string_view function, const Registry& registry, std::string_view name,
                        const AnyMatrix& rows, const AnyMatrix& gradRows) {
  Parameter& table = tableNamed(function, registry, name);
  const ElementType type = viewOf(gradRows).type;
  if (type != table.type() && type != arithmeticType(table.type())) {
    fail(function,
         {"gradRows is ", nameOf(type), ", but ", inQuotes(name), " is ", nameOf(table.type())});
  }
  checkShape(function, reads("gradRows", gradRows), rows.getElementCnt(), table.value.getWidth());
  registry.checkFree(function, "gradRows", table, viewOf(gradRows));
  return table;
}

}  // namespace

void Optimizer::setAnyGrad(std::string_view name, const AnyMatrix& grad) {
  constexpr std::string_view kName = "Optimizer::setGrad";
  Registry& r = registry();
  Parameter& parameter = r.parameter(kName, name);
  if (parameter.table) fail(kName, {inQuotes(name), " is a sparse table; use setSparseGrad"});
  const View& view = viewOf(grad);
  const bool stays = parameter.hasGrad && coincide(view, viewOf(parameter.grad)) &&
                     view.readOnly == parameter.grad.isReadOnly();
  if (view.height != parameter.value.getHeight() || view.width != parameter.value.getWidth()) {
    fail(kName, {"grad is ", shapeOf(view), ", but ", inQuotes(name), " is ",
                 shapeOf(viewOf(parameter.value))});
  }
  if (!stays) r.checkFree(kName, "grad", parameter, view);
  parameter.grad = grad;
  parameter.hasGrad = true;
  r.anyMasterDue = r.anyMasterDue || parameter.master != Master::kTaken;
  if (!stays) rebind(r, parameter);
}

void Optimizer::dropGrad(std::string_view name) {
  Parameter& parameter = registry().parameter("Optimizer::dropGrad", name);
  if (parameter.table) return parameter.dropRows();
  if (!std::exchange(parameter.hasGrad, false)) return;
  parameter.grad = AnyMatrix();
  rebind(registry(), parameter);
}

void Optimizer::setAnySparseGrad(std::string_view name, const AnyMatrix& rows,
                                 const AnyMatrix& gradRows) {
  constexpr std::string_view kName = "Optimizer::setSparseGrad";
  Parameter& table = tableForRows(kName, registry(), name, rows, gradRows);
  registry().claims.reserveRows();
  table.table->forStep.put(kName, 0, viewOf(rows));
  table.grad = gradRows;
  table.hasGrad = true;
  registry().claims.noteRows(table);
}

void Optimizer::addAnySparseGrad(std::string_view name, const AnyMatrix& rows,
                                 const AnyMatrix& gradRows) {
  constexpr std::string_view kName = "Optimizer::addSparseGrad";
  Parameter& table = tableForRows(kName, registry(), name, rows, gradRows);
  const Claims& claims = registry().claims;
  claims.checkRowsApart(kName, table, viewOf(gradRows), nullptr);
  if (table.hasGrad) claims.checkRowsApart(kName, table, viewOf(table.grad), &table);
  RowList& list = table.table->forStep;
  const size_t before = list.size();
  const size_t count = before + rows.getElementCnt();
  table.table->copies.reserve(
      kName, count * table.value.getWidth() * sizeOf(arithmeticType(table.type())));
  list.put(kName, before, viewOf(rows));

  const bool earlierAreCallers = std::exchange(table.hasGrad, false);
  const AnyMatrix copies(table.gradRows(count), nullptr);
  const auto copy = [&](Range to, const AnyMatrix& from) {
    copyElements(viewOf(sliceMatrix(kName, copies, to, {0, copies.getWidth()})), viewOf(from));
  };
  if (earlierAreCallers) copy({0, before}, table.grad);
  copy({before, count}, gradRows);
}

void Optimizer::catchUpAny(std::string_view name, const AnyMatrix& rows) {
  constexpr std::string_view kName = "Optimizer::catchUp";
  const Parameter& table = tableNamed(kName, registry(), name);
  table.table->forCatchUp.put(kName, 0, viewOf(rows));
  registry().catchUp(table, &table.table->forCatchUp);
}

void Optimizer::catchUp() {
  for (const Parameter* table : registry().sparse) registry().catchUp(*table);
}

}  // namespace gradstep
