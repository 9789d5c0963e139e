// Making an Optimizer, and stepping it. Its other calls are in registry/ and checkpoint/.

#include "gradstep/optimizers/Optimizer.h"

#include "gradstep/optimizers/registry/Limits.h"
#include "gradstep/optimizers/registry/Registry.h"
#include "gradstep/optimizers/step/WholeMatrix.h"
#include "gradstep/utils/Threads.h"

namespace gradstep {

using namespace detail;

namespace {

constexpr std::string_view kStep = "Optimizer::step";

StepRequest requestFor(const StepOptions& options, bool hasScaler) {
  const StepRequest request{.takeNorm = hasScaler || options.maxGradNorm || options.lossScale,
                            .useScaler = hasScaler,
                            .zeroGrad = options.zeroGrad,
                            .maxGradNorm = options.maxGradNorm.value_or(kInfinity<double>),
                            .lossScale = options.lossScale.value_or(1)};
  if (!(request.maxGradNorm >= kAboveZero)) {
    fail(kStep, {"maxGradNorm must be above 0, but is ", request.maxGradNorm});
  }
  checkScalar(kStep, "lossScale", request.lossScale, kLossScale);
  return request;
}

void takeDueMasters(Registry& registry) {
  const Device device = registry.tables.device();
  // A graph would repeat the copy at every replay.
  const bool capturing = memoryOf(device).capturing(device);
  const auto isDue = [](const Parameter& parameter) {
    return parameter.master != Master::kTaken && (parameter.hasGrad || parameter.table);
  };
  for (const Parameter& parameter : registry.parameters) {
    if (!capturing || !isDue(parameter) || parameter.master == Master::kDueButSynced) continue;
    fail(kStep, {"call syncFromValues() before capturing the first step on 16-bit values"});
  }
  for (Parameter& parameter : registry.parameters) {
    if (!isDue(parameter)) continue;
    if (!capturing) parameter.syncMaster();
    parameter.master = Master::kTaken;
  }
  registry.anyMasterDue = false;
}

/// Sorts the rows given for each table, and uses them up.
std::span<const SparseGrad> takeSparseGrads(Registry& registry) {
  registry.sparseGrads.clear();
  for (Parameter* parameter : registry.sparse) {
    const View rows = parameter->gradRows(parameter->table->forStep.size());
    registry.sparseGrads.push_back(parameter->table->forStep.sort(parameter->index, rows));
    parameter->dropRows();
  }
  return registry.sparseGrads;
}

void run(const Registry& registry, const Step& step) {
  stepBackendOf(step.device).step(step);
  for (const Batch& stack : step.stacks) {
    stepStack(step, stack, registry.groups[step.hostTensors[stack.tensors.begin].group].algorithm);
  }
}

/// Each rank steps its share of every tensor, on the mean of the ranks' gradients.
void runSharded(Registry& registry, Step step) {
  std::vector<SharedView>& views = registry.sharedViews;
  views.clear();
  for (Parameter& parameter : registry.parameters) {
    if (!parameter.hasGrad) continue;
    parameter.sameOnAllRanks = true;
    views.push_back({viewOf(parameter.grad), parameter.placement, parameter.gradForStep()});
  }
  step.transport = registry.transport.get();
  step.transport->average(views);

  // The step sees only the means, so the caller's gradients are cleared here.
  const bool zeroGrad = std::exchange(step.request.zeroGrad, false);
  views.clear();
  for (const Parameter& parameter : registry.parameters) {
    if (!parameter.hasGrad) continue;
    views.push_back({viewOf(parameter.value), parameter.placement});
    if (!zeroGrad) continue;
    visitFloating(viewOf(parameter.grad).type,
                  [&]<class T>(T) { BaseMatrixT<T>(parameter.grad).zero(); });
  }
  run(registry, step);
  step.transport->share(views);
}

}  // namespace

Optimizer::Optimizer(const Algorithm& algorithm, const OptimizerOptions& options)
    : registry_(std::make_shared<Registry>(algorithm, options, 1)) {}

Optimizer::Optimizer(std::string_view algorithm, double learningRate,
                     const OptimizerOptions& options)
    : Optimizer(Algorithm(algorithm, learningRate), options) {}

Optimizer::Optimizer(FunctionRef<Algorithm()> choose, const OptimizerOptions& options,
                     std::unique_ptr<Transport> transport) {
  transport->together(
      [&] { registry_ = std::make_shared<Registry>(choose(), options, transport->size()); }, {});
  registry_->transport = std::move(transport);
}

Optimizer::Optimizer(Optimizer&& other) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&& other) noexcept = default;
Optimizer::~Optimizer() = default;

Registry& Optimizer::registry() const {
  if (!registry_) fail("Optimizer", {"this optimizer has been moved from"});
  return *registry_;
}

StepReport Optimizer::step(const StepOptions& options) {
  Registry& r = registry();
  StepRequest request;
  const OneThread alone(r.transport && !r.transport->allowsThreads());
  r.agree(kStep, [&](Call& call) {
    r.checkTraining(kStep);
    request = requestFor(options, r.hasScaler);
    r.claims.checkGradients(kStep, options.zeroGrad);
    r.prepareStep();
    call = {{request.maxGradNorm, request.lossScale, request.takeNorm ? 1.0 : 0.0,
             request.zeroGrad ? 1.0 : 0.0},
            /*steps=*/true};
  });
  if (r.anyMasterDue) takeDueMasters(r);

  ++r.calls;
  r.claims.noteStep();
  Step step = r.layOut();
  r.tables.beginStep();
  step.request = request;
  step.sparse = takeSparseGrads(r);
  r.transport ? runSharded(r, step) : run(r, step);
  return StepReport(registry_);
}

int64_t Optimizer::stepCount() const { return registry().tables.clock().steps; }

int64_t Optimizer::stepCount(std::string_view name) const {
  return registry().tables.record(registry().parameter("Optimizer::stepCount", name).slot).steps;
}

void Optimizer::setStepCount(int64_t steps) {
  checkStepCount("Optimizer::setStepCount", steps);
  Tables& tables = registry().tables;
  Clock clock = tables.clock();
  clock.steps = clock.startingSteps = steps;
  tables.setClock(clock);
  const std::span records = tables.readRecords(registry().room.slots);
  for (TensorRecord& record : records) record.steps = steps;
  tables.writeRecords(records);
}

void Optimizer::setStepCount(std::string_view name, int64_t steps) {
  constexpr std::string_view kName = "Optimizer::setStepCount";
  checkStepCount(kName, steps);
  registry().tables.setSteps(registry().parameter(kName, name).slot, steps);
}

void Optimizer::setLossScaler(const LossScaler& scaler) {
  checkScaler("Optimizer::setLossScaler", scaler);
  registry().tables.setScaling({scaler, 0, static_cast<float>(scaler.initialScale)});
  registry().hasScaler = true;
}

double Optimizer::lossScale() const { return registry().tables.clock().loss.scale; }

BaseMatrix Optimizer::lossScaleMatrix() const {
  if (registry().parameters.empty()) {
    fail("Optimizer::lossScaleMatrix", {"add a parameter first, so that the device is known"});
  }
  return BaseMatrix(registry().tables.lossScaleMatrix());
}

}  // namespace gradstep
