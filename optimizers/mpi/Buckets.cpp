#include "gradstep/optimizers/mpi/Buckets.h"

#include <functional>

#include "gradstep/matrix/cpu/Elementwise.h"
#include "gradstep/matrix/cpu/Staging.h"
#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/utils/Error.h"

namespace gradstep::detail::mpi {
namespace {

View stretchOf(const View& row, size_t first, size_t count) {
  return rowView(row.addressOf(first), count, row.type, row.device);
}

View placeOf(const Bucket::Piece& piece, const View& row) {
  return stretchOf(row, piece.inBucket, piece.elements.size());
}

/// Whether MPI can be handed the matrix's own memory.
bool goesInPlace(const Bucket& bucket) {
  if (bucket.size() == 0 || !bucket.isOnePiece()) return false;
  const View& whole = bucket.front().view.whole;
  return whole.contiguous() && !whole.device.isGpu();
}

View inPlace(const Bucket& bucket) {
  return stretchOf(bucket.front().view.whole, bucket.front().elements.begin, bucket.size());
}

/// sum = (a + b) * factor, in the type of `sum`: one of 16 bits would lose digits or overflow.
void addRows(const View& sum, const View& a, const View& b, double factor) {
  constexpr size_t kTile = 2048;
  visitArithmetic(sum.type, [&]<class T>(T) {
    const auto add = [scale = T(factor)](T& to, T x, T y) { to = (x + y) * scale; };
    parallelFor(ceilDiv(sum.size(), kTile), 3 * sum.bytes(), [&](size_t i) {
      const Range tile{i * kTile, atMost((i + 1) * kTile, sum.size())};
      T buffers[2][kTile];
      const T* const x = cpu::stage(a, tile, buffers[0]);
      const T* const y = cpu::stage(b, tile, buffers[1]);
      cpu::streamRun(add, tile.size(), cpu::kStreamingLead, static_cast<T*>(sum.data) + tile.begin,
                     x, y);
    });
  });
}

}  // namespace

void Buckets::prepare(Device device) {
  if (staging_ && device == device_) return;
  next_.resize(ranks_.size());
  constexpr size_t kBytes = kBuffers * Bucket::kBytes;
  staging_ = memoryOf(device).allocateStaging(device, kBytes);
  if (!staging_) fail("MPI", {"out of host memory for buckets of ", kBytes, " bytes"});
  device_ = device;
}

void Buckets::forEachRound(std::span<const SharedView> views, FunctionRef<void()> round) {
  for (size_t rank = 0; rank < next_.size(); ++rank) next_[rank] = {views, rank, next_.size()};
  while (std::any_of(next_.begin(), next_.end(), std::mem_fn(&Bucket::size))) {
    round();
    for (Bucket& bucket : next_) bucket.advance();
  }
}

void Buckets::exchange(size_t distance, const View& out, const View& in) const {
  const auto peer = [this](const View& row, size_t ahead) {
    return row.size() > 0 ? static_cast<int>(rankAt(ahead)) : MPI_PROC_NULL;
  };
  check(MPI_Sendrecv(out.data, static_cast<int>(out.bytes()), MPI_BYTE, peer(out, distance), 0,
                     in.data, static_cast<int>(in.bytes()), MPI_BYTE,
                     peer(in, ranks_.size() - distance), 0, ranks_.get(), MPI_STATUS_IGNORE));
}

View Buckets::roomFor(const Bucket& bucket, Buffer buffer) const {
  if (bucket.size() == 0) return {};
  const SharedView& first = bucket.front().view;
  return rowView(static_cast<std::byte*>(staging_.get()) + buffer * Bucket::kBytes, bucket.size(),
                 buffer == kSum ? first.mean.type : first.whole.type);
}

View Buckets::packed(const Bucket& bucket, Buffer buffer) const {
  if (bucket.size() == 0) return {};
  if (goesInPlace(bucket)) return inPlace(bucket);
  const View row = roomFor(bucket, buffer);
  bucket.forEachPiece([&](const Bucket::Piece& piece) {
    packRange(placeOf(piece, row), piece.view.whole, piece.elements);
  });
  return row;
}

void Buckets::addUp(const View& row) {
  forEachTile({0, row.size()}, Bucket::kBytes / sizeof(double), [&](Range tile) {
    const View onHost = rowView(staging_.get(), tile.size(), ElementType::kDouble);
    packRange(onHost, row, tile);
    ranks_.allReduce(onHost.data, tile.size(), MPI_DOUBLE, MPI_SUM);
    unpackRange(row, tile, onHost);
  });
}

void Buckets::average(std::span<const SharedView> views) {
  const size_t ranks = ranks_.size();
  const auto meanOf = [](const Bucket::Piece& piece) {
    return stretchOf(piece.view.mean, piece.inPart, piece.elements.size());
  };
  forEachRound(views, [&] {
    const Bucket& mine = next_[ranks_.rank()];
    const View own = packed(mine, kOwn);
    const View incoming = roomFor(mine, kIncoming);
    const View sum = goesInPlace(mine) ? meanOf(mine.front()) : roomFor(mine, kSum);
    if (ranks == 1) copyElements(sum, own);
    for (size_t distance = 1; distance < ranks; ++distance) {
      exchange(distance, packed(next_[rankAt(distance)], kOutgoing), incoming);
      addRows(sum, distance == 1 ? own : sum, incoming,
              distance + 1 == ranks ? 1 / static_cast<double>(ranks) : 1);
    }
    if (mine.size() == 0 || goesInPlace(mine)) return;
    mine.forEachPiece(
        [&](const Bucket::Piece& piece) { copyElements(meanOf(piece), placeOf(piece, sum)); });
  });
}

void Buckets::share(std::span<const SharedView> views) {
  if (ranks_.size() == 1) return;
  forEachRound(views, [&] {
    const View own = packed(next_[ranks_.rank()], kOwn);
    for (size_t distance = 1; distance < ranks_.size(); ++distance) {
      const Bucket& theirs = next_[rankAt(ranks_.size() - distance)];
      const View incoming = goesInPlace(theirs) ? inPlace(theirs) : roomFor(theirs, kIncoming);
      exchange(distance, own, incoming);
      if (theirs.size() == 0 || goesInPlace(theirs)) continue;
      theirs.forEachPiece([&](const Bucket::Piece& piece) {
        unpackRange(piece.view.whole, piece.elements, placeOf(piece, incoming));
      });
    }
  });
}

}  // namespace gradstep::detail::mpi
