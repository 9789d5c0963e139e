#pragma once

#include <memory>

#include "gradstep/optimizers/mpi/Bucket.h"
#include "gradstep/optimizers/mpi/Communicator.h"

namespace gradstep::detail::mpi {

/// Moves shared views between ranks, pair by pair and a bucket at a time. MPI's own collectives
/// want all data in one array, and copy it again inside. Here a bucket of one piece on the host is
/// sent from where it lies, and received where it belongs.
class Buckets {
 public:
  explicit Buckets(const Communicator& ranks) : ranks_(ranks) {}

  // Transport's functions of the same names.
  void prepare(Device device);
  void addUp(const View& row);
  void average(std::span<const SharedView> views);
  void share(std::span<const SharedView> views);

 private:
  enum Buffer : uint8_t { kOwn, kOutgoing, kIncoming, kSum, kBuffers };

  /// Calls `round` until next_, which holds each rank's next bucket, has run out.
  void forEachRound(std::span<const SharedView> views, FunctionRef<void()> round);
  size_t rankAt(size_t distance) const { return (ranks_.rank() + distance) % ranks_.size(); }
  /// Sends to the rank that far ahead, and receives from the one that far behind.
  void exchange(size_t distance, const View& out, const View& in) const;

  /// A row in that buffer for the bucket's elements, of their own type.
  View roomFor(const Bucket& bucket, Buffer buffer) const;
  /// The bucket's elements as one row on the host: in place, or else copied into the buffer.
  View packed(const Bucket& bucket, Buffer buffer) const;

  const Communicator& ranks_;
  std::vector<Bucket> next_;
  Device device_;
  /// Pinned for a GPU.
  std::shared_ptr<void> staging_;
};

}  // namespace gradstep::detail::mpi
