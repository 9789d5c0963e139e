#pragma once

#include "gradstep/optimizers/sharding/Transport.h"

namespace gradstep::detail::mpi {

/// A stretch of one rank's parts of some views, which travels as one message. Every rank cuts the
/// same buckets, since they depend on sizes and types alone.
class Bucket {
 public:
  /// In the widest type involved. A received bucket is added up while it is still in cache.
  static constexpr size_t kBytes = size_t{1} << 20;

  /// Some elements of a view.
  struct Piece {
    const SharedView& view;
    Range elements;
    size_t inPart;    ///< how many of the owner's part come before them
    size_t inBucket;  ///< and how many of the bucket
  };

  Bucket() = default;
  /// The first of that owner's.
  Bucket(std::span<const SharedView> views, size_t owner, size_t ranks);

  /// Past the last bucket it is 0.
  size_t size() const { return size_; }
  void advance();

  // For a bucket that is not empty. All its pieces have the same types.
  Piece front() const;
  bool isOnePiece() const { return front().elements.size() == size_; }
  void forEachPiece(FunctionRef<void(const Piece&)> body) const;

 private:
  Range partOf(size_t view) const {
    return views_[view].placement.partOf(views_[view].whole.size(), owner_, ranks_);
  }

  std::span<const SharedView> views_;
  size_t owner_ = 0;
  size_t ranks_ = 1;
  size_t view_ = 0;  ///< of the first piece
  size_t done_ = 0;  ///< of that view's part
  size_t size_ = 0;
};

}  // namespace gradstep::detail::mpi
