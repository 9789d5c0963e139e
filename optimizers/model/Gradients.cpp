// The part of Parameters that runs in every step: gradients, dense and sparse.

#include "gradstep/matrix/detail/Backend.h"
#include "gradstep/matrix/detail/Checks.h"
#include "gradstep/optimizers/model/Parameters.h"

namespace gradstep::detail {

void Parameters::noteGradient(const Parameter& parameter) {
  aliases_.noteGradient(parameter);
  if (entriesStale_) return;
  tables_.setGradient(entryOf(parameter), parameter.gradForStep(), parameter.hasGrad());
}

void Parameters::checkGradient(std::string_view function, const Parameter& parameter,
                               const AnyMatrix& grad) const {
  const std::string& name = parameter.name();
  if (parameter.isSparse())
    fail(function, {inQuotes(name), " is a sparse table; use setSparseGrad"});
  const View& view = viewOf(grad);
  const View& value = viewOf(parameter.value());
  checkFloating(function, reads("grad", grad));
  if (view.height != value.height || view.width != value.width)
    fail(function, {"grad is ", shapeOf(view), ", but ", inQuotes(name), " is ", shapeOf(value)});
  parameter.checkFitsCut(function, view);
}

void Parameters::setGrad(std::string_view function, std::string_view name, const AnyMatrix& grad) {
  const Parameter& parameter = named(function, name);
  const View& view = viewOf(grad);
  checkGradient(function, parameter, grad);
  const bool stays = parameter.hasGrad() && coincide(view, viewOf(parameter.grad())) &&
                     view.readOnly == parameter.grad().isReadOnly();
  if (!stays) checkFree(function, "grad", parameter, view);
  mutableOf(parameter).setGrad(grad);
  if (!stays) noteGradient(parameter);
}

void Parameters::dropGrad(const Parameter& parameter) {
  const bool hadDense = parameter.hasGrad() && !parameter.isSparse();
  mutableOf(parameter).dropGrad();
  if (hadDense) noteGradient(parameter);
}

const Parameter& Parameters::tableNamed(std::string_view function, std::string_view name) const {
  const Parameter& table = named(function, name);
  if (!table.isSparse()) fail(function, {inQuotes(name), " was not added with addSparse"});
  return table;
}

const Parameter& Parameters::tableForRows(std::string_view function, std::string_view name,
                                          const AnyMatrix& rows, const AnyMatrix& gradRows) const {
  const Parameter& table = tableNamed(function, name);
  const ElementType type = gradRows.elementType();
  if (type != table.type() && type != arithmeticType(table.type())) {
    fail(function,
         {"gradRows is ", nameOf(type), ", but ", inQuotes(name), " is ", nameOf(table.type())});
  }
  checkShape(function, reads("gradRows", gradRows), rows.getElementCnt(), table.value().getWidth());
  checkFree(function, "gradRows", table, viewOf(gradRows));
  return table;
}

void Parameters::setSparseGrad(std::string_view function, std::string_view name,
                               const AnyMatrix& rows, const AnyMatrix& gradRows) {
  const Parameter& table = tableForRows(function, name, rows, gradRows);
  aliases_.reserveRows();
  mutableOf(table).setRows(function, rows, gradRows);
  aliases_.noteRows(table);
}

void Parameters::addSparseGrad(std::string_view function, std::string_view name,
                               const AnyMatrix& rows, const AnyMatrix& gradRows) {
  const Parameter& table = tableForRows(function, name, rows, gradRows);
  aliases_.checkRowsApart(function, table, viewOf(gradRows), nullptr);
  if (table.hasGrad()) aliases_.checkRowsApart(function, table, viewOf(table.grad()), &table);
  mutableOf(table).addRows(function, rows, gradRows);
}

void Parameters::catchUp(std::string_view function, std::string_view name, const AnyMatrix& rows) {
  const Parameter& table = tableNamed(function, name);
  table.rowsToCatchUp().put(function, 0, viewOf(rows));
  catchUp(table, &table.rowsToCatchUp());
}

void Parameters::catchUp(const Parameter& table, RowList* rows) {
  if (!table.canLag()) return;
  layOut();
  const size_t entry = entryOf(table);
  const SparseGrad listed =
      rows != nullptr ? rows->sort(entry, {}) : SparseGrad{entry, table.value().getHeight()};
  Step step = tables_.step();
  const Batch batch = Batch::of(step.hostTensors[entry], entry);
  step.purpose = Purpose::kCatchUp;
  step.batches = {&batch, 1};
  step.sparse = {&listed, 1};
  stepBackendOf(step.device).run(step);
}

void Parameters::prepareProducts() const {
  if (capacity_.workBytes == 0) return;
  memoryOf(tables_.device()).scratch(tables_.device());
  backendOf(tables_.device()).prepareProducts(tables_.device());
}

void Parameters::checkModelSettings(std::string_view function) const {
  for (const Group& group : groups_) {
    if (group.algorithm.stepsTensorsAlone() || membersOf(group).empty()) continue;
    const Group& first = anyInFamilyOf(group)->group();
    for (const Field& field : group.algorithm.declaration().fields) {
      const double own = field.get(group.algorithm.data()),
                   other = field.get(first.algorithm.data());
      if (field.role != Role::kOfModel || own == other) continue;
      fail(function,
           {field.name, " of ", group.algorithm.name(), " is for the whole model, but is ", other,
            " in the group ", inQuotes(first.name), " and ", own, " in ", inQuotes(group.name)});
    }
  }
}

void Parameters::prepareStep(std::string_view function, bool zeroGrad) {
  checkModelSettings(function);
  aliases_.checkGradients(function, zeroGrad);
  ranks_.prepare(tables_.device());
  prepareProducts();
}

Step Parameters::beginStep(bool normOnly) {
  if (!normOnly) aliases_.noteStep();
  layOut();
  for (const Parameter* table : sparse_) {
    if (table->lentSteps())
      tables_.setGradient(entryOf(*table), table->gradForStep(), table->countsNextStep());
  }
  tables_.beginStep();
  tables_.sendGradients();
  sparseGrads_.clear();
  for (const Parameter* table : sparse_)
    sparseGrads_.push_back(mutableOf(*table).takeRows(entryOf(*table), normOnly));
  Step step = tables_.step();
  step.sparse = sparseGrads_;
  return step;
}

void Parameters::prepareUpdate(std::string_view function, const Parameter& parameter,
                               const AnyMatrix* grad, bool zeroGrad) {
  aliases_.checkOne(function, parameter, grad);
  if (grad != nullptr) {
    checkGradient(function, parameter, *grad);
    checkFree(function, "grad", parameter, viewOf(*grad));
    if (zeroGrad && grad->isReadOnly())
      fail(function,
           {"zeroGrad is set, but the gradient of ", inQuotes(parameter.name()), " is read-only"});
  } else if (parameter.isSparse() && parameter.hasGrad()) {
    aliases_.checkRowsApart(function, parameter, viewOf(parameter.grad()), &parameter);
  }
  if (parameter.algorithm().declaration().wholeMatrix != nullptr) prepareProducts();
}

Step Parameters::beginUpdate(const Parameter& parameter, const AnyMatrix* grad) {
  layOut();
  slots_[parameter.slot()].updatedIn = tables_.calls();
  const bool hasGrad = parameter.isSparse() ? parameter.countsNextStep() : grad != nullptr;
  Step step = tables_.stepOf(entryOf(parameter),
                             grad != nullptr ? viewOf(*grad) : parameter.gradForStep(), hasGrad);
  sparseGrads_.clear();
  if (parameter.isSparse()) sparseGrads_.push_back(mutableOf(parameter).takeRows(0, false));
  step.sparse = sparseGrads_;
  return step;
}

Step Parameters::planOnly(Purpose purpose) {
  layOut();
  if (purpose == Purpose::kBegin) tables_.beginStep();
  Step step = tables_.step();
  step.purpose = purpose;
  if (purpose == Purpose::kBegin) return step;
  aliases_.forgetRows();
  step.groupCount = step.tensorCount = 0;
  step.hostTensors = {};
  return step;
}

}  // namespace gradstep::detail
