#include "gradstep/optimizers/Optimizer.h"

#include "gradstep/optimizers/checkpoint/Checkpoint.h"
#include "gradstep/optimizers/model/Limits.h"
#include "gradstep/optimizers/model/Model.h"
#include "gradstep/optimizers/model/StateAccess.h"
#include "gradstep/optimizers/sharding/TeamRanks.h"
#include "gradstep/utils/detail/Utf8.h"

namespace gradstep {

using namespace detail;

namespace {

void checkDefaultIsUsed(std::string_view function, const Model& model) {
  model.checkReachesTensors(function, "the group \"default\" has none",
                            [](const Group& group) { return group.name == kDefaultGroup; });
}

void checkFitsFiles(std::string_view function, const Model& model, bool withCounts = true) {
  for (const Parameter& each : model.parameters) {
    if (each.options().wholeCount)
      fail(function,
           {inQuotes(each.name()), " is only a part of a tensor, and the caller's to save"});
    if (withCounts && each.lentSteps())
      fail(function, {"the step count of ", inQuotes(each.name()), " is the caller's to save"});
  }
}

}  // namespace

Optimizer::Optimizer(const Algorithm& algorithm, const OptimizerOptions& options)
    : model_(std::make_shared<Model>(algorithm, options, std::make_shared<Ranks>())) {}

Optimizer::Optimizer(std::string_view algorithm, double learningRate,
                     const OptimizerOptions& options)
    : Optimizer(Algorithm(algorithm, learningRate), options) {}

Optimizer::Optimizer(const Algorithm& algorithm, const OptimizerOptions& options, Team team)
    : model_(std::make_shared<Model>(algorithm, options,
                                     std::make_shared<TeamRanks>(std::move(team)))) {}

Optimizer::Optimizer(Optimizer&& other) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&& other) noexcept = default;
Optimizer::~Optimizer() = default;

Model& Optimizer::model() const {
  if (!model_) fail("Optimizer", {"this optimizer has been moved from"});
  return *model_;
}

// Groups.

void Optimizer::addGroup(std::string_view name, const Algorithm& algorithm) {
  model().stepping.checkClosed("Optimizer::addGroup");  // it would have no rate in that step
  model().groups.add("Optimizer::addGroup", name, algorithm);
}

std::vector<std::string> Optimizer::groupNames() const {
  std::vector<std::string> names;
  for (const Group& group : model().groups) names.push_back(group.name);
  return names;
}

const Algorithm& Optimizer::algorithm(std::string_view group) const {
  return model().groups.named("Optimizer", group).algorithm;
}

void Optimizer::setSettings(std::string_view group, const Algorithm& settings) {
  constexpr std::string_view kName = "Optimizer::setSettings";
  model().changeSettings(kName, model().groups.named(kName, group), settings);
}

void Optimizer::setSettings(const Algorithm& settings) {
  checkDefaultIsUsed("Optimizer::setSettings", model());
  setSettings(kDefaultGroup, settings);
}

void Optimizer::setLearningRate(std::string_view group, double learningRate) {
  constexpr std::string_view kName = "Optimizer::setLearningRate";
  const Group& named = model().groups.named(kName, group);
  model().changeSettings(kName, named, withLearningRate(kName, named.algorithm, learningRate));
}

void Optimizer::setLearningRate(double learningRate) {
  checkDefaultIsUsed("Optimizer::setLearningRate", model());
  setLearningRate(kDefaultGroup, learningRate);
}

const Schedule& Optimizer::schedule() const { return model().groups.schedule(); }

const Schedule& Optimizer::schedule(std::string_view group) const {
  return model().groups.scheduleOf(model().groups.named("Optimizer::schedule", group));
}

void Optimizer::setSchedule(const Schedule& schedule) {
  constexpr std::string_view kName = "Optimizer::setSchedule";
  model().checkReachesTensors(kName, "each one's group has a schedule of its own",
                              [](const Group& group) { return !group.schedule; });
  model().groups.setSchedule(schedule, model().tables.place(kName, schedule));
}

void Optimizer::setSchedule(std::string_view group, const Schedule& schedule) {
  constexpr std::string_view kName = "Optimizer::setSchedule";
  const Group& named = model().groups.named(kName, group);
  model().groups.setSchedule(named, schedule, model().tables.place(kName, schedule));
}

// Parameters.

void Optimizer::add(std::string_view name, const AnyMatrix& value, const AnyMatrix& grad,
                    const ParameterOptions& options) {
  model().add("Optimizer::add", name, Parameter::Kind::kDense, value, &grad, options);
}

void Optimizer::addWithoutGrad(std::string_view name, const AnyMatrix& value,
                               const ParameterOptions& options) {
  model().add("Optimizer::add", name, Parameter::Kind::kDense, value, nullptr, options);
}

void Optimizer::addSparse(std::string_view name, const AnyMatrix& table,
                          const ParameterOptions& options) {
  model().add("Optimizer::addSparse", name, Parameter::Kind::kSparse, table, nullptr, options);
}

void Optimizer::setValue(std::string_view name, const AnyMatrix& value) {
  model().parameters.setValue("Optimizer::setValue", name, value);
}

void Optimizer::remove(std::string_view name) {
  constexpr std::string_view kName = "Optimizer::remove";
  if (model().parameters.removeBuffer(name)) return;
  model().averaging.checkTraining(kName);
  model().parameters.remove(model().parameters.named(kName, name));
}

void Optimizer::resize(std::string_view name, const AnyMatrix& value, const AnyMatrix& grad,
                       const AnyMatrix& rows) {
  model().averaging.checkTraining("Optimizer::resize");
  model().parameters.resize("Optimizer::resize", name, value, &grad, rows);
}

void Optimizer::resize(std::string_view name, const AnyMatrix& value, const AnyMatrix& rows) {
  model().averaging.checkTraining("Optimizer::resize");
  model().parameters.resize("Optimizer::resize", name, value, nullptr, rows);
}

std::vector<std::string> Optimizer::parameterNames() const {
  std::vector<std::string> names;
  for (const Parameter& parameter : model().parameters) names.push_back(parameter.name());
  return names;
}

bool Optimizer::isSparse(std::string_view name) const {
  return model().parameters.named("Optimizer::isSparse", name).isSparse();
}

ParameterOptions Optimizer::options(std::string_view name) const {
  const Parameter& parameter = model().parameters.named("Optimizer::options", name);
  ParameterOptions result = parameter.options();
  result.group = parameter.group().name;
  return result;
}

void Optimizer::setOptions(std::string_view name, const OptionChanges& changes) {
  constexpr std::string_view kName = "Optimizer::setOptions";
  const Parameter& parameter = model().parameters.named(kName, name);
  model().parameters.takeOptions(parameter, parameter.changedOptions(kName, changes));
}

// State.

AnyMatrix Optimizer::state(std::string_view name, std::string_view stateName,
                           ElementType type) const {
  constexpr std::string_view kName = "Optimizer::state";
  return stateOfType(kName, model().parameters.named(kName, name), stateName, type);
}

AnyMatrix Optimizer::anyState(std::string_view name, std::string_view stateName) const {
  constexpr std::string_view kName = "Optimizer::state";
  return model().parameters.named(kName, name).states().matrixNamed(kName, stateName);
}

void Optimizer::setState(std::string_view name, std::string_view stateName,
                         const AnyMatrix& matrix) {
  model().parameters.setState("Optimizer::setState", name, stateName, matrix);
}

std::vector<StatePlan> Optimizer::planState(size_t height, size_t width, ElementType type,
                                            const ParameterOptions& options) const {
  const AnyMatrix value({nullptr, height, width, width, Device::cpu(), type}, nullptr);
  const Parameter parameter = model().parameterFor(
      "Optimizer::planState", "the tensor", Parameter::Kind::kDense, value, nullptr, options);
  return parameter.states().planFor(
      parameter.algorithm(), [this](const State& state) { return model().keepsForAll(state); });
}

AnyMatrix Optimizer::readState(std::string_view name, std::string_view stateName,
                               ElementType type) const {
  constexpr std::string_view kName = "Optimizer::readState";
  return detail::readState(kName, model().parameters.named(kName, name), stateName, type);
}

void Optimizer::writeState(std::string_view name, std::string_view stateName,
                           const AnyMatrix& numbers) {
  constexpr std::string_view kName = "Optimizer::writeState";
  detail::writeState(kName, model().parameters.named(kName, name), stateName, numbers);
}

std::vector<std::string> Optimizer::stateNames(std::string_view name) const {
  return model().parameters.named("Optimizer::stateNames", name).states().names();
}

Shape Optimizer::stateShape(std::string_view name, std::string_view stateName) const {
  constexpr std::string_view kName = "Optimizer::stateShape";
  return shapeOfState(kName, model().parameters.named(kName, name), stateName);
}

size_t Optimizer::stateBytes() const { return model().parameters.stateBytes(); }

// Gradients.

void Optimizer::setGrad(std::string_view name, const AnyMatrix& grad) {
  model().parameters.setGrad("Optimizer::setGrad", name, grad);
}

void Optimizer::dropGrad(std::string_view name) {
  model().parameters.dropGrad(model().parameters.named("Optimizer::dropGrad", name));
}

void Optimizer::setSparseGrad(std::string_view name, const AnyMatrix& rows,
                              const AnyMatrix& gradRows) {
  model().stepping.checkNotUpdated("Optimizer::setSparseGrad", name);
  model().parameters.setSparseGrad("Optimizer::setSparseGrad", name, rows, gradRows);
}

void Optimizer::addSparseGrad(std::string_view name, const AnyMatrix& rows,
                              const AnyMatrix& gradRows) {
  model().stepping.checkNotUpdated("Optimizer::addSparseGrad", name);
  model().parameters.addSparseGrad("Optimizer::addSparseGrad", name, rows, gradRows);
}

void Optimizer::catchUp(std::string_view name, const AnyMatrix& rows) {
  model().parameters.catchUp("Optimizer::catchUp", name, rows);
}

void Optimizer::catchUp() {
  for (const Parameter* table : model().parameters.sparse()) model().parameters.catchUp(*table);
}

// Steps.

StepReport Optimizer::step(const StepOptions& options) {
  model().stepping.step("Optimizer::step", options);
  return StepReport(model_);
}

void Optimizer::beginStep(const StepOptions& options) {
  model().stepping.begin("Optimizer::beginStep", options);
}

void Optimizer::update(std::string_view name, const AnyMatrix& grad) {
  model().stepping.update("Optimizer::update", name, &grad);
}

void Optimizer::update(std::string_view name) {
  model().stepping.update("Optimizer::update", name, nullptr);
}

StepReport Optimizer::endStep() {
  model().stepping.end("Optimizer::endStep");
  return StepReport(model_);
}

bool Optimizer::isStepping() const { return model().stepping.isOpen(); }

void Optimizer::setAdaptiveClip(const AdaptiveClip& clip) {
  model().stepping.setClip("Optimizer::setAdaptiveClip", clip);
}

std::optional<AdaptiveClip> Optimizer::adaptiveClip() const { return model().stepping.clip(); }

int64_t Optimizer::stepCount() const { return model().tables.clock().steps; }

int64_t Optimizer::stepCount(std::string_view name) const {
  const Parameter& parameter = model().parameters.named("Optimizer::stepCount", name);
  return parameter.stepCount(model().tables.record(parameter.slot()).steps);
}

void Optimizer::setStepCount(int64_t steps) {
  model().stepping.checkClosed("Optimizer::setStepCount");
  checkStepCount("Optimizer::setStepCount", steps);
  model().tables.setAllSteps(steps);
  for (const Parameter& parameter : model().parameters) parameter.showStepCount(steps);
}

void Optimizer::setStepCount(std::string_view name, int64_t steps) {
  constexpr std::string_view kName = "Optimizer::setStepCount";
  checkStepCount(kName, steps);
  const Parameter& parameter = model().parameters.named(kName, name);
  model().tables.setSteps(parameter.slot(), steps);
  parameter.showStepCount(steps);
}

void Optimizer::setLossScaler(const LossScaler& scaler) {
  model().stepping.checkClosed("Optimizer::setLossScaler");
  checkScaler("Optimizer::setLossScaler", scaler);
  model().tables.setScaling({scaler, 0, static_cast<float>(scaler.initialScale)});
}

double Optimizer::lossScale() const { return model().tables.clock().loss.scale; }

BaseMatrix Optimizer::lossScaleMatrix() const {
  if (model().parameters.size() == 0)
    fail("Optimizer::lossScaleMatrix", {"add a parameter first, so that the device is known"});
  return BaseMatrix(model().tables.lossScaleMatrix());
}

// Averaged weights.

void Optimizer::keepAverage(double decay) {
  model().averaging.keep("Optimizer::keepAverage", decay);
}
void Optimizer::eval() { model().averaging.eval("Optimizer::eval"); }
void Optimizer::train() { model().averaging.train("Optimizer::train"); }
bool Optimizer::isEvaluating() const { return model().averaging.isEvaluating(); }

// Checkpoints.

void Optimizer::addBuffer(std::string_view name, const AnyMatrix& matrix,
                          const TensorOptions& options) {
  model().parameters.addBuffer("Optimizer::addBuffer", name, matrix, options);
}

std::vector<std::string> Optimizer::bufferNames() const {
  std::vector<std::string> names;
  for (const auto& [name, buffer] : model().parameters.buffers().entries()) names.push_back(name);
  return names;
}

void Optimizer::setNote(std::string_view key, std::string_view text) {
  checkUtf8("Optimizer::setNote", key, "key");
  checkUtf8("Optimizer::setNote", text, "text");
  model().notes.insert_or_assign(std::string(key), std::string(text));
}

std::string Optimizer::note(std::string_view key) const {
  const auto found = notes().find(std::string(key));
  if (found == notes().end()) fail("Optimizer::note", {"no note has the key ", inQuotes(key)});
  return found->second;
}

const std::map<std::string, std::string>& Optimizer::notes() const { return model().notes; }

void Optimizer::save(const std::filesystem::path& path) const {
  checkFitsFiles("Optimizer::save", model());
  saveCheckpoint(model(), path);
}

LoadReport Optimizer::load(const std::filesystem::path& path, const LoadOptions& options) {
  checkFitsFiles("Optimizer::load", model());
  return loadCheckpoint(model(), path, options);
}

void Optimizer::saveWeights(const std::filesystem::path& path,
                            const SaveWeightsOptions& options) const {
  checkFitsFiles("Optimizer::saveWeights", model(), false);
  saveWeightsOf(model(), path, options);
}

LoadReport Optimizer::loadWeights(const std::filesystem::path& path,
                                  const LoadWeightsOptions& options) {
  checkFitsFiles("Optimizer::loadWeights", model(), false);
  return loadWeightsOf(model(), path, options);
}

}  // namespace gradstep
