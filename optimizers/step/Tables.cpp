#include "gradstep/optimizers/step/Tables.h"

#include <algorithm>

#include "gradstep/optimizers/step/WholeMatrix.h"

namespace gradstep::detail {

Tables::Tables(std::string_view function, Device device)
    : clock_(Buffer<Clock>::of(function, device, 1)),
      plans_(Buffer<Plan>::of(function, device, kPlansKept)),
      isolated_(Buffer<TensorEntry>::of(function, device, device.isGpu() ? 1 : 0)),
      arrays_{Buffer<GroupEntry>(device), Buffer<TensorEntry>(device), Buffer<TensorRecord>(device),
              Buffer<SumSquares>(device), Buffer<SumSquares>(device),  Buffer<Sums>(device),
              Buffer<Sums>(device),       Buffer<double>(device)} {}

Tables Tables::emptyOn(std::string_view function, Device device) const {
  Tables other(function, device);
  other.setClock(clock());
  other.hasScaler_ = hasScaler_;
  other.calls_ = calls_;
  return other;
}

void Tables::reserve(std::string_view function, const Capacity& needed) {
  makeRoom(hostGroups_, needed.groups);
  makeRoom(scheduleTables_, needed.groups);
  makeRoom(batches_, 2 * needed.groups);
  makeRoom(stacks_, needed.slots);
  Arrays grown = arrays_;
  grown.groups.reserve(function, needed.groups);
  grown.tensors.reserve(function, needed.slots);
  grown.records.reserve(function, needed.slots);
  grown.tensorSums.reserve(function, kNormCount * needed.slots);
  grown.chunkSums.reserve(function, kNormCount * needed.chunks);
  grown.tensorTerms.reserve(function, needed.slots);
  grown.chunkTerms.reserve(function, needed.chunks);
  grown.crossingSums.reserve(function, needed.crossingSums);
  if (needed.workBytes > grown.workspace.capacity()) {
    grown.workspace = Buffer<std::byte>::of(function, device(), needed.workBytes);
  }
  if (!device().isGpu()) {
    grown.hostTensors = grown.tensors;
    grown.hostRecords = grown.records;
  }
  grown.hostTensors.reserve(function, needed.slots);
  grown.hostRecords.reserve(function, needed.slots);
  arrays_ = std::move(grown);
  slots_ = atLeast(slots_, needed.slots);
}

Tables::PlacedSchedule Tables::place(std::string_view function, const Schedule& schedule) const {
  PlacedSchedule placed{schedule.curve(),
                        Buffer<double>::of(function, device(), schedule.table().size())};
  placed.table.write(0, schedule.table());
  return placed;
}

void Tables::addGroup(const Algorithm& algorithm, const PlacedSchedule& schedule) {
  hostGroups_.push_back(GroupEntry::Settings::of(algorithm));
  uploadAsync(arrays_.groups.data()[scheduleTables_.size()],
              {hostGroups_.back(), {schedule.curve, schedule.table.data()}});
  scheduleTables_.push_back(schedule.table);
}

void Tables::setSettings(size_t group, const Algorithm& algorithm) {
  const PassList before = hostGroups_[group].passes;
  hostGroups_[group] = GroupEntry::Settings::of(algorithm);
  uploadAsync(arrays_.groups.data()[group].settings, hostGroups_[group]);
  if (hostGroups_[group].passes == before) return;
  for (Batch& batch : batches_) batch.passes = {};
  for (const TensorEntry& tensor : hostTensors())
    batchOf(tensor)->passes.add(hostGroups_[tensor.group].passes);
}

void Tables::setSchedule(size_t group, const PlacedSchedule& schedule) {
  uploadAsync(arrays_.groups.data()[group].schedule, {schedule.curve, schedule.table.data()});
  // Otherwise the old factors stay: freeing them would wait, and during a capture the device still
  // points to them.
  if (schedule.table.data() != nullptr) scheduleTables_[group] = schedule.table;
}

void Tables::setAllSteps(int64_t steps) {
  Clock now = clock();
  now.steps = now.startingSteps = steps;
  setClock(now);
  const std::span records = readRecords();
  for (TensorRecord& record : records) record.steps = steps;
  writeRecords(records);
}

void Tables::setOptions(size_t tensor, const TensorEntry::Options& options) {
  uploadAsync(arrays_.tensors.data()[tensor].options, options);
  hostTensors()[tensor].options = options;
}

void Tables::setGradient(size_t tensor, const View& grad, bool present) {
  TensorEntry& entry = hostTensors()[tensor];
  entry.operands[kGrad].view = grad;
  entry.summarize();
  if (entry.hasGrad != present) {
    entry.hasGrad = present;
    workChanged_ = true;
  }
  rebound_ = hullOf(rebound_, {tensor, tensor + 1});
}

void Tables::clearTensors() {
  tensorCount_ = published_ = 0;
  rebound_ = {};
  batches_.clear();
  stacks_.clear();
}

void Tables::stack(TensorEntry& tensor, size_t index) {
  const size_t most = mostStacked(tensor);
  const auto alike = [&](const Batch& each) {
    return stackTogether(hostTensors()[each.tensors.begin], tensor);
  };
  auto last = most > 1 ? std::find_if(stacks_.rbegin(), stacks_.rend(), alike) : stacks_.rend();
  // The number of threads may have grown since the workspace was made.
  if (last != stacks_.rend() && last->count < most &&
      wholeMatrixBytes(tensor, last->count + 1) <= arrays_.workspace.capacity()) {
    last->extend(tensor, index);
  } else {
    stacks_.push_back(Batch::of(tensor, index));
    last = stacks_.rbegin();
    last->stack = static_cast<uint32_t>(stacks_.size());
  }
  tensor.stack = last->stack;
  bindWorkspace(tensor, arrays_.workspace.data(), last->count - 1);
}

size_t Tables::crossingSumCount(size_t tensors) const {
  if (tensors == 0) return 0;
  const TensorEntry& last = hostTensors()[tensors - 1];
  return last.firstCrossingSum + crossingSumsOf(last);
}

std::vector<Batch>::iterator Tables::batchOf(const TensorEntry& tensor) {
  return std::find_if(batches_.begin(), batches_.end(),
                      [&](const Batch& each) { return each.holds(tensor); });
}

size_t Tables::append(TensorEntry tensor) {
  const size_t index = tensorCount_++;
  const TensorEntry* const before = index > 0 ? &hostTensors()[index - 1] : nullptr;
  const size_t firstChunk = before != nullptr ? before->chunks.end : 0;
  tensor.chunks = {firstChunk, firstChunk + chunksOf(tensor)};
  tensor.workBefore = before != nullptr ? before->workAfter() : 0;
  tensor.firstCrossingSum = crossingSumCount(index);
  if (isTransformed(tensor)) stack(tensor, index);
  tensor.summarize();
  hostTensors()[index] = tensor;

  auto batch = batchOf(tensor);
  if (batch == batches_.end()) {
    batch = batches_.insert(batch, Batch::of(tensor, index));
  } else {
    batch->extend(tensor, index);
  }
  batch->passes.add(hostGroups_[tensor.group].passes);
  return index;
}

void Tables::publish() {
  if (device().isGpu()) arrays_.tensors.write(published_, hostTensors().subspan(published_));
  published_ = tensorCount_;
}

void Tables::setRecord(size_t slot, const TensorRecord& record) {
  arrays_.records.write(slot, {&record, 1});
}

std::span<TensorRecord> Tables::readRecords() const {
  const std::span records(arrays_.hostRecords.data(), slots_);
  wait();
  arrays_.records.read(0, records);
  return records;
}

AnyMatrix Tables::lossScaleMatrix() const {
  View view = rowView(&clock_.data()->loss.scale, 1, ElementType::kFloat, device());
  view.readOnly = true;
  return {view, clock_.block()};
}

std::shared_ptr<const Plan> Tables::latestPlan() const {
  return {plans_.block(), plans_.data() + calls_ % kPlansKept};
}

void Tables::sendGradients() {
  if (std::exchange(workChanged_, false)) {
    const std::span all = hostTensors();
    for (size_t i = 1; i < all.size(); ++i) all[i].workBefore = all[i - 1].workAfter();
  }
  // A graph records all of its gradients and binds them at each replay, so from the first capture
  // on, no entry's gradient on the device can be taken on trust.
  everCaptured_ = everCaptured_ || memoryOf(device()).capturing(device());
  const Range stale = everCaptured_ ? Range{0, tensorCount_} : rebound_;
  if (stale.size() == 0) return;
  stepBackendOf(device()).uploadGradients(device(), arrays_.tensors.data() + stale.begin,
                                          hostTensors().subspan(stale.begin, stale.size()));
  rebound_ = {};
}

Step Tables::stepOf(size_t tensor, const View& grad, bool hasGrad) {
  TensorEntry& entry = hostIsolated_ = hostTensors()[tensor];
  const Isolation isolation{grad, hasGrad, arrays_.workspace.data(), entry.algorithm->operands - 1};
  isolation.applyTo(entry);
  entry.summarize();
  stepBackendOf(device()).isolate(device(), isolated_.data(), arrays_.tensors.data() + tensor,
                                  isolation);
  isolatedBatch_ = Batch::of(entry, 0);

  Step step = this->step();
  step.purpose = Purpose::kTensor;
  step.passes = isolatedBatch_.passes = hostGroups_[entry.group].passes;
  step.norms = entry.norms;
  step.groupCount = 0;  // their rates have been set
  step.tensors = device().isGpu() ? isolated_.data() : &entry;
  step.tensorCount = 1;
  step.chunkCount = entry.chunks.end;
  step.crossingSumCount = crossingSumsOf(entry);
  step.hostTensors = {&entry, 1};
  step.batches = {&isolatedBatch_, 1};
  step.stacks = step.batches.first(entry.stack != 0 ? 1 : 0);
  return step;
}

Step Tables::step() const {
  PassList passes;
  NormSet norms = 0;
  for (const Batch& batch : batches_) {
    passes.add(batch.passes);
    norms |= batch.algorithm->norms;
  }
  return {.device = device(),
          .call = calls_,
          .passes = passes,
          .norms = norms,
          .clock = clock_.data(),
          .plan = plans_.data() + calls_ % kPlansKept,
          .groups = arrays_.groups.data(),
          .groupCount = scheduleTables_.size(),
          .tensors = arrays_.tensors.data(),
          .tensorCount = tensorCount_,
          .records = arrays_.records.data(),
          .chunkCount = tensorCount_ == 0 ? 0 : hostTensors().back().chunks.end,
          .chunkSums = arrays_.chunkSums.data(),
          .tensorSums = arrays_.tensorSums.data(),
          .chunkTerms = arrays_.chunkTerms.data(),
          .tensorTerms = arrays_.tensorTerms.data(),
          .crossingSums = arrays_.crossingSums.data(),
          .crossingSumCount = crossingSumCount(tensorCount_),
          .hostGroups = hostGroups_,
          .hostTensors = hostTensors(),
          .batches = batches_,
          .stacks = stacks_};
}

}  // namespace gradstep::detail
