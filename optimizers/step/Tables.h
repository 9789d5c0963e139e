#pragma once

#include <vector>

#include "gradstep/optimizers/step/Backend.h"

namespace gradstep::detail {

/// The arrays that a step works from, on the tensors' device. They are kept up to date as things
/// change, so a step only launches work, and even the first can be captured in a graph.
///
/// Only the constructor, reserve() and place() allocate. So a caller does those first, and what
/// follows cannot fail.
class Tables {
 public:
  /// How many steps' plans a GPU holds for their reports.
  static constexpr size_t kPlansKept = 64;

  struct Capacity {
    size_t groups = 0;
    size_t slots = 0;
    size_t chunks = 0;
    /// Of the one workspace that stacks take turns in. Entries point into it.
    size_t workBytes = 0;
    size_t crossingSums = 0;
  };

  /// A schedule whose factors are on the device.
  struct PlacedSchedule {
    Curve curve;
    Buffer<double> table;
  };

  Tables(std::string_view function, Device device);
  /// Tables on another device with the same clock, and as yet no groups or tensors.
  Tables emptyOn(std::string_view function, Device device) const;

  Device device() const { return clock_.device(); }
  /// Waits for the work on all of the device's streams.
  void wait() const { memoryOf(device()).wait(device()); }
  /// Grows all arrays or none, since a captured graph must not be left with some of the old ones.
  void reserve(std::string_view function, const Capacity& needed);
  PlacedSchedule place(std::string_view function, const Schedule& schedule) const;

  // Changes that take their place in the stream, without waiting.

  void addGroup(const Algorithm& algorithm, const PlacedSchedule& schedule);
  void setSettings(size_t group, const Algorithm& algorithm);
  void setSchedule(size_t group, const PlacedSchedule& schedule);
  void setClock(const Clock& clock) { uploadAsync(*clock_.data(), clock); }
  /// Turns the loss scaler on.
  void setScaling(const Clock::Scaling& loss) {
    uploadAsync(clock_.data()->loss, loss);
    hasScaler_ = true;
  }
  void setHasScaler(bool has) { hasScaler_ = has; }
  bool hasScaler() const { return hasScaler_; }
  void setAverageDecay(double decay) { uploadAsync(clock_.data()->averageDecay, decay); }
  void setClip(const AdaptiveClip& clip) { uploadAsync(clock_.data()->clip, clip); }
  void setEvaluating(bool now) { uploadAsync(clock_.data()->evaluating, now); }
  void setSteps(size_t slot, int64_t steps) {
    uploadAsync(arrays_.records.data()[slot].steps, steps);
  }
  /// The clock's count, and every tensor's. It waits.
  void setAllSteps(int64_t steps);
  void setOptions(size_t tensor, const TensorEntry::Options& options);
  /// The next step takes all such changes to a GPU together.
  void setGradient(size_t tensor, const View& grad, bool present);

  // The entries are written afresh, or appended to, and then published, which waits.

  void clearTensors();
  /// Returns its index.
  size_t append(TensorEntry tensor);
  void publish();

  // These wait for the device.

  Clock clock() const { return clock_.settled(0); }
  double rateOf(size_t group) const { return arrays_.groups.settled(group).rate; }
  TensorRecord record(size_t slot) const { return arrays_.records.settled(slot); }
  void setRecord(size_t slot, const TensorRecord& record);
  /// A copy on the host of the records, by slot. writeRecords() takes it back.
  std::span<TensorRecord> readRecords() const;
  void writeRecords(std::span<const TensorRecord> records) { arrays_.records.write(0, records); }

  AnyMatrix lossScaleMatrix() const;
  /// How many steps have been begun.
  uint64_t calls() const { return calls_; }
  /// Where the latest one's plan is, on the device.
  std::shared_ptr<const Plan> latestPlan() const;

  /// Counts a step.
  void beginStep() { ++calls_; }
  /// Brings the entries' gradients up to date on the device.
  void sendGradients();
  /// The tables' part of a step.
  Step step() const;
  /// The same for one tensor with that gradient, at a cost that the other tensors do not affect. It
  /// holds until the next such call.
  Step stepOf(size_t tensor, const View& grad, bool hasGrad);

 private:
  struct Arrays {
    Buffer<GroupEntry> groups;
    Buffer<TensorEntry> tensors;
    Buffer<TensorRecord> records;
    Buffer<SumSquares> chunkSums;
    Buffer<SumSquares> tensorSums;
    Buffer<Sums> chunkTerms;
    Buffer<Sums> tensorTerms;
    Buffer<double> crossingSums;
    Buffer<std::byte> workspace{};
    // On the CPU, these two are the arrays above.
    Buffer<TensorEntry> hostTensors{};
    Buffer<TensorRecord> hostRecords{};
  };

  std::span<TensorEntry> hostTensors() const { return {arrays_.hostTensors.data(), tensorCount_}; }

  size_t crossingSumCount(size_t tensors) const;
  /// batches_.end() if there is none for it yet.
  std::vector<Batch>::iterator batchOf(const TensorEntry& tensor);
  /// Gives a matrix its stack, and its place in the workspace.
  void stack(TensorEntry& tensor, size_t index);

  template <class T>
  void uploadAsync(T& onDevice, const T& value) const {
    static_assert(sizeof(T) <= StepBackend::kMostUploadBytes);
    stepBackendOf(device()).uploadAsync(device(), &onDevice, &value, sizeof(T));
  }

  Buffer<Clock> clock_;
  Buffer<Plan> plans_;
  /// The one entry of stepOf(), on the device and on the host, and its batch.
  Buffer<TensorEntry> isolated_;
  TensorEntry hostIsolated_;
  Batch isolatedBatch_{};
  Arrays arrays_;
  /// One for each group, to keep its factors alive.
  std::vector<Buffer<double>> scheduleTables_;
  std::vector<GroupEntry::Settings> hostGroups_;
  std::vector<Batch> batches_;
  std::vector<Batch> stacks_;
  size_t slots_ = 0;
  size_t tensorCount_ = 0;
  size_t published_ = 0;
  /// The entries whose gradients have changed since the last step.
  Range rebound_;
  /// A tensor without a gradient is no work, which moves the threads' shares.
  bool workChanged_ = false;
  bool everCaptured_ = false;
  bool hasScaler_ = false;
  uint64_t calls_ = 0;
};

}  // namespace gradstep::detail
