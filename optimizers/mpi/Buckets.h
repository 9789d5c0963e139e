#pragma once

#include <memory>

#include "gradstep/optimizers/mpi/Communicator.h"
#include "gradstep/optimizers/sharding/Transport.h"

namespace gradstep::detail::mpi {

/// Moves shared views between ranks. Each rank's parts of the views of one type make up a stream,
/// and a bucket holds the next stretch of every rank's stream.
class Buckets {
 public:
  explicit Buckets(const Communicator& ranks) : ranks_(ranks) {}

  // Transport's functions of the same names.
  void prepare(Device device);
  void addUp(const View& row);
  void average(std::span<const SharedView> views);
  void share(std::span<const SharedView> views);

 private:
  struct Stream {
    std::span<const SharedView> views;
    ElementType stored;
    ElementType mean;

    bool has(const SharedView& view) const {
      return view.whole.type == stored && view.mean.type == mean;
    }
  };

  /// A place in one rank's stream.
  struct Cursor {
    size_t view = 0;
    size_t done = 0;  ///< of this view's part
  };

  /// Some elements of a view, how many of the rank's part came before them, and their place.
  using Move = FunctionRef<void(const SharedView&, Range elements, size_t done, const View& place)>;

  Range partOf(const SharedView& view, size_t rank) const {
    return view.placement.partOf(view.whole.size(), rank, ranks_.size());
  }
  /// Calls exchange(stream, length) for each bucket, whose stretches have that many elements.
  void forEachBucket(std::span<const SharedView> views,
                     FunctionRef<void(const Stream&, size_t)> exchange);
  /// Calls `move` over a rank's next stretch.
  void advance(const Stream& stream, size_t rank, Cursor& cursor, const View& stretch,
               Move move) const;

  const Communicator& ranks_;
  std::vector<Cursor> cursors_;
  Cursor own_;
  std::vector<int> counts_;
  Device device_;
  /// Pinned for a GPU.
  std::shared_ptr<void> stored_;
  std::shared_ptr<void> widened_;
  std::shared_ptr<void> mean_;
};

}  // namespace gradstep::detail::mpi
