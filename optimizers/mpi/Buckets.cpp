#include "gradstep/optimizers/mpi/Buckets.h"

#include "gradstep/matrix/BaseMatrix.h"
#include "gradstep/matrix/detail/Copy.h"

namespace gradstep::detail::mpi {
namespace {

/// In the widest type involved, over all ranks.
constexpr size_t kBucketBytes = size_t{8} << 20;

View stretchOf(const View& row, size_t first, size_t count) {
  return rowView(row.addressOf(first), count, row.type, row.device);
}

void pack(const SharedView& view, Range elements, size_t /*done*/, const View& place) {
  packRange(place, view.whole, elements);
}

}  // namespace

void Buckets::prepare(Device device) {
  if (mean_ && device == device_) return;
  const auto staging = [device](size_t bytes) {
    std::shared_ptr<void> block = memoryOf(device).allocateStaging(device, bytes);
    if (!block) fail("MPI", {"out of host memory for a bucket of ", bytes, " bytes"});
    return block;
  };
  cursors_.resize(ranks_.size());
  counts_.resize(ranks_.size());
  stored_ = staging(kBucketBytes);
  widened_ = staging(kBucketBytes);
  mean_ = staging(kBucketBytes / ranks_.size());
  device_ = device;
}

void Buckets::forEachBucket(std::span<const SharedView> views,
                            FunctionRef<void(const Stream&, size_t)> exchange) {
  using enum ElementType;
  for (const ElementType stored : {kFloat, kDouble, kBfloat16, kFloat16}) {
    for (const ElementType mean : {kFloat, kDouble}) {
      const Stream stream{views, stored, mean};
      // The shorter streams end in padding, which nobody reads.
      size_t longest = 0;
      for (size_t rank = 0; rank < ranks_.size(); ++rank) {
        size_t length = 0;
        for (const SharedView& view : views)
          length += stream.has(view) ? partOf(view, rank).size() : 0;
        longest = atLeast(longest, length);
      }
      std::fill(cursors_.begin(), cursors_.end(), Cursor{});
      own_ = {};
      forEachTile({0, longest},
                  kBucketBytes / atLeast(sizeOf(stored), sizeOf(mean)) / ranks_.size(),
                  [&](Range stretch) { exchange(stream, stretch.size()); });
    }
  }
}

void Buckets::advance(const Stream& stream, size_t rank, Cursor& cursor, const View& stretch,
                      Move move) const {
  for (size_t filled = 0; filled < stretch.size() && cursor.view < stream.views.size();) {
    const SharedView& view = stream.views[cursor.view];
    const Range part = stream.has(view) ? partOf(view, rank) : Range{};
    const size_t count = atMost(part.size() - cursor.done, stretch.size() - filled);
    const size_t first = part.begin + cursor.done;
    if (count > 0)
      move(view, {first, first + count}, cursor.done, stretchOf(stretch, filled, count));
    filled += count;
    cursor.done += count;
    if (cursor.done == part.size()) cursor = {cursor.view + 1, 0};
  }
}

void Buckets::addUp(const View& row) {
  forEachTile({0, row.size()}, kBucketBytes / sizeof(double), [&](Range tile) {
    const View onHost = rowView(stored_.get(), tile.size(), ElementType::kDouble);
    packRange(onHost, row, tile);
    ranks_.allReduce(onHost.data, tile.size(), MPI_DOUBLE, MPI_SUM);
    unpackRange(row, tile, onHost);
  });
}

void Buckets::average(std::span<const SharedView> views) {
  forEachBucket(views, [&](const Stream& stream, size_t length) {
    View all = rowView(stored_.get(), length * ranks_.size(), stream.stored);
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      advance(stream, rank, cursors_[rank], stretchOf(all, rank * length, length), &pack);
    }
    // MPI cannot add 16-bit floats, and their sum would lose digits or overflow.
    if (stream.stored != stream.mean) {
      const View wide = rowView(widened_.get(), all.size(), stream.mean);
      copyElements(wide, all);
      all = wide;
    }
    const View mean = rowView(mean_.get(), length, stream.mean);
    // Open MPI's _block form sends everything through rank 0.
    std::fill(counts_.begin(), counts_.end(), static_cast<int>(length));
    check(MPI_Reduce_scatter(all.data, mean.data, counts_.data(),
                             stream.mean == ElementType::kDouble ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM,
                             ranks_.get()));
    visitArithmetic(stream.mean, [&]<class T>(T) {
      BaseMatrixT<T>(AnyMatrix(mean, nullptr)).mulScalar(1 / static_cast<double>(ranks_.size()));
    });
    advance(stream, ranks_.rank(), own_, mean,
            [](const SharedView& view, Range /*elements*/, size_t done, const View& place) {
              copyElements(stretchOf(view.mean, done, place.size()), place);
            });
  });
}

void Buckets::share(std::span<const SharedView> views) {
  forEachBucket(views, [&](const Stream& stream, size_t length) {
    const View all = rowView(stored_.get(), length * ranks_.size(), stream.stored);
    advance(stream, ranks_.rank(), own_, stretchOf(all, ranks_.rank() * length, length), &pack);
    check(MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all.data,
                        static_cast<int>(length * sizeOf(stream.stored)), MPI_BYTE, ranks_.get()));
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      if (rank == ranks_.rank()) continue;
      advance(stream, rank, cursors_[rank], stretchOf(all, rank * length, length),
              [](const SharedView& view, Range elements, size_t /*done*/, const View& place) {
                unpackRange(view.whole, elements, place);
              });
    }
  });
}

}  // namespace gradstep::detail::mpi
