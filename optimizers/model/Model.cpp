#include "gradstep/optimizers/model/Model.h"

#include <algorithm>

#include "gradstep/utils/detail/Checksum.h"
#include "gradstep/utils/detail/Utf8.h"

namespace gradstep::detail {

Model::Model(Setup setup, std::unique_ptr<Team> team)
    : setup_(std::move(setup)), team_(std::move(team)), engine_(setup_.settings, Device::cpu()) {
  configure(engine_);
}

size_t Model::indexOf(std::string_view function, std::string_view name) const {
  const auto found = indexByName_.find(name);
  if (found == indexByName_.end()) fail(function, {"no parameter is named ", inQuotes(name)});
  return found->second;
}

size_t Model::tableIndexOf(std::string_view function, std::string_view name) const {
  const size_t index = indexOf(function, name);
  if (!parameters_[index].rows) fail(function, {inQuotes(name), " was not added with addSparse"});
  return index;
}

/// The argument must be on the model's device, and share no element with its tensors.
void Model::checkUnclaimed(std::string_view function, const Argument& argument) const {
  if (!parameters_.empty() && argument.view->device != engine_.device()) {
    fail(function, {argument.name, " is on ", argument.view->device.name(),
                    ", but the optimizer's tensors are on ", engine_.device().name()});
  }
  if (const std::optional<size_t> owner = claimed_.find(*argument.view)) {
    fail(function, {argument.name, " overlaps the value, gradient or state of ",
                    inQuotes(parameters_[*owner].name)});
  }
}

void Model::claim(const Parameter& parameter, size_t index) {
  claimed_.insert(viewOf(parameter.value), index);
  claimed_.insert(viewOf(parameter.grad), index);
  for (const State& state : parameter.states) claimed_.insert(viewOf(state.matrix), index);
}

void Model::add(std::string_view name, const AnyMatrix& value, const AnyMatrix* grad,
                const ParameterOptions& options) {
  const std::string_view function = grad != nullptr ? "Optimizer::add" : "Optimizer::addSparse";
  checkUtf8(function, name);
  if (indexByName_.contains(name)) fail(function, {inQuotes(name), " has already been added"});
  const std::string valueName = "value of " + inQuotes(name);
  const std::string gradName = "grad of " + inQuotes(name);
  std::vector<Argument> arguments{writes(valueName, value)};
  if (grad != nullptr) arguments.push_back(reads(gradName, *grad));
  checkElementwise(function, arguments, Aliases::kRefuse);
  for (const Argument& argument : arguments) {
    checkUnclaimed(function, argument);
    for (const SparseGrad& pending : engine_.sparseGrads()) {
      if (!overlap(*argument.view, pending.grad)) continue;
      fail(function, {argument.name, " overlaps the gradRows of ",
                      inQuotes(parameters_[pending.tensor].name)});
    }
  }

  const Device device = value.device();
  const std::optional<Range> share = team_->shareOf(elementCount_, value.getElementCnt());
  Parameter parameter{std::string(name), checksum(name), value};
  parameter.options = options;
  const Progress progress = engine_.progress();
  parameter.stepsBefore = progress.steps;
  parameter.range = share.value_or(Range{0, value.getElementCnt()});
  if (grad != nullptr) {
    parameter.grad = *grad;
  } else if (share) {
    fail(function, {"a ShardedOptimizer cannot step the sparse table ", inQuotes(name)});
  } else {
    parameter.rows =
        std::make_shared<RowBuffers>(RowBuffers{SortedRows(device), SortedRows(device)});
  }
  parameter.check(function, setup_);
  if (share) {
    parameter.meanGrad =
        allocateMatrix(function, 1, share->size(), arithmeticType(parameter.type()), device);
  }
  parameter.fitState(function, setup_);

  if (device != engine_.device()) {
    Engine moved(setup_.settings, device);
    install(function, moved, progress);
    engine_ = std::move(moved);
  }
  engine_.append(function, parameter.tensor(setup_));

  const size_t index = parameters_.size();
  claim(parameter, index);
  indexByName_.emplace(name, index);
  elementCount_ += value.getElementCnt();
  if (parameter.grad.isReadOnly() && !firstReadOnlyGrad_) firstReadOnlyGrad_ = index;
  anyMasterDue_ = anyMasterDue_ || parameter.masterIsDue;
  mastersSynced_ = false;
  parameters_.push_back(std::move(parameter));
}

void Model::setSparseGrad(std::string_view name, const AnyMatrix& rows, const AnyMatrix& gradRows) {
  constexpr std::string_view kName = "Optimizer::setSparseGrad";
  const size_t index = tableIndexOf(kName, name);
  const Parameter& table = parameters_[index];
  if (viewOf(gradRows).type != table.type()) {
    fail(kName, {"gradRows is ", nameOf(viewOf(gradRows).type), ", but ", inQuotes(name), " is ",
                 nameOf(table.type())});
  }
  checkShape(kName, reads("gradRows", gradRows), rows.getElementCnt(), table.value.getWidth());
  checkUnclaimed(kName, reads("gradRows", gradRows));

  table.rows->forStep.assign(kName, viewOf(rows), table.value.getHeight());
  table.rows->gradRows = gradRows;
  engine_.setSparseGrad(table.rows->forStep.withGradient(index, viewOf(gradRows)));
}

void Model::catchUp(std::string_view name, const AnyMatrix& rows) {
  constexpr std::string_view kName = "Optimizer::catchUp";
  const size_t index = tableIndexOf(kName, name);
  const Parameter& table = parameters_[index];
  table.rows->forCatchUp.assign(kName, viewOf(rows), table.value.getHeight());
  if (factsOf(setup_.settings).rowsLag && !table.masterIsDue) {
    engine_.catchUp(table.rows->forCatchUp.withGradient(index, {}));
  }
}

void Model::catchUp() {
  if (!factsOf(setup_.settings).rowsLag) return;
  for (size_t index = 0; index < parameters_.size(); ++index) {
    const Parameter& table = parameters_[index];
    if (table.rows && !table.masterIsDue) engine_.catchUp({index, table.value.getHeight()});
  }
}

void Model::syncFromValues() {
  for (const Parameter& parameter : parameters_) parameter.takeMaster();
  mastersSynced_ = true;
}

void Model::takeDueMasters(std::string_view function) {
  if (!anyMasterDue_) return;
  // Inside a graph the copy would be replayed too, and undo what the master is for.
  const bool capturing = memoryOf(engine_.device()).capturing(engine_.device());
  if (capturing && !mastersSynced_) {
    fail(function, {"call syncFromValues() before capturing the first step on 16-bit values"});
  }
  for (Parameter& parameter : parameters_) {
    if (std::exchange(parameter.masterIsDue, false) && !capturing) parameter.takeMaster();
  }
  anyMasterDue_ = false;
}

StepRequest Model::requestFor(std::string_view function, const StepOptions& options) const {
  StepRequest request;
  request.useScaler = setup_.scaler.has_value();
  request.takeNorm = request.useScaler || options.maxGradNorm || options.lossScale;
  request.zeroGrad = options.zeroGrad;
  if (options.maxGradNorm) {
    checkScalar(function, "maxGradNorm", *options.maxGradNorm, kPositive);
    request.maxGradNorm = *options.maxGradNorm;
  }
  if (options.lossScale) {
    if (request.useScaler) fail(function, {"lossScale is given, but a LossScaler is set"});
    checkScalar(function, "lossScale", *options.lossScale, kLossScale);
    request.lossScale = *options.lossScale;
  }
  if (options.zeroGrad && firstReadOnlyGrad_) {
    fail(function, {"zeroGrad is set, but the gradient of ",
                    inQuotes(parameters_[*firstReadOnlyGrad_].name), " is read-only"});
  }
  return request;
}

StepReport Model::step(const StepOptions& options) {
  constexpr std::string_view kName = "Optimizer::step";
  StepRequest request;
  team_->together([&] { request = requestFor(kName, options); });
  team_->agree(kName, *this,
               {request.maxGradNorm, request.lossScale, request.takeNorm ? 1.0 : 0.0,
                request.zeroGrad ? 1.0 : 0.0});
  takeDueMasters(kName);
  team_->averageGradients(*this, request);
  StepReport report = engine_.step(request, team_->sumExchange());
  team_->shareValues(*this);
  return report;
}

void Model::setStepCount(int64_t steps) {
  checkStepCount("Optimizer::setStepCount", steps);
  const int64_t shift = steps - engine_.progress().steps;
  // Each row stays idle for as long as it has been.
  for (const Parameter& parameter : parameters_) {
    const AnyMatrix* const state = parameter.findState(kLastStep);
    if (state == nullptr) continue;
    BaseMatrixT<int64_t> lastSteps(*state);
    BaseMatrixT<int64_t> onHost = lastSteps.toCpu();
    onHost.applyUnary([shift](int64_t& last) { last += last != 0 ? shift : 0; });
    lastSteps.copyFrom(onHost);
  }
  engine_.setSteps(steps);
}

void Model::setLearningRate(double learningRate) {
  constexpr std::string_view kName = "Optimizer::setLearningRate";
  checkScalar(kName, "learningRate", learningRate, kNonNegative);
  for (const Parameter& parameter : parameters_) parameter.checkRate(kName, learningRate);
  setup_.settings = withLearningRate(setup_.settings, learningRate);
  configure(engine_);
}

void Model::setSchedule(const Schedule& schedule) {
  engine_.setSchedule("Optimizer::setSchedule", schedule);
  setup_.schedule = schedule;
}

void Model::setLossScaler(const LossScaler& scaler) {
  checkScaler("Optimizer::setLossScaler", scaler);
  setup_.scaler = scaler;
  configure(engine_);
  engine_.setLossScale(static_cast<float>(scaler.initialScale), 0);
}

void Model::restore(std::string_view function, Setup setup, const Progress& progress,
                    std::vector<Parameter> parameters) {
  setup_ = std::move(setup);
  install(function, engine_, progress);
  claimed_ = {};
  for (size_t i = 0; i < parameters.size(); ++i) {
    claim(parameters[i], i);
    parameters[i].masterIsDue = false;
    engine_.replace(i, parameters[i].tensor(setup_));
  }
  parameters_ = std::move(parameters);
  engine_.dropSparseGrads();
}

void Model::configure(Engine& engine) const {
  engine.configure(setup_.settings, setup_.scaler.value_or(LossScaler{}), setup_.options.seed);
}

void Model::install(std::string_view function, Engine& engine, const Progress& progress) const {
  configure(engine);
  engine.setSchedule(function, setup_.schedule);
  engine.setSteps(progress.steps);
  engine.setLossScale(progress.lossScale, progress.goodSteps);
  engine.wait();  // the next step may come on another stream
}

}  // namespace gradstep::detail
