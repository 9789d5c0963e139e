#include "gradstep/optimizers/mpi/Buckets.h"

#include "gradstep/matrix/detail/Copy.h"

namespace gradstep::detail::mpi {
namespace {

/// In the arithmetic type, over all ranks.
constexpr size_t kBucketBytes = size_t{8} << 20;

View partOf(const View& row, size_t first, size_t count) {
  return rowView(row.addressOf(first), count, row.type, row.device);
}

}  // namespace

void Buckets::reserve(Device device) {
  if (mean_ && device == device_) return;
  const auto staging = [device](size_t bytes) {
    std::shared_ptr<void> block = memoryOf(device).allocateStaging(device, bytes);
    if (!block) fail("Optimizer::step", {"out of host memory for a bucket of ", bytes, " bytes"});
    return block;
  };
  cursors_.resize(ranks_.size());
  stored_ = staging(kBucketBytes);
  widened_ = staging(kBucketBytes);
  mean_ = staging(kBucketBytes / ranks_.size());
  device_ = device;
}

void Buckets::forEachBucket(const Model& model, FunctionRef<void(ElementType, size_t)> exchange) {
  for (const ElementType type :
       {ElementType::kFloat, ElementType::kDouble, ElementType::kBfloat16, ElementType::kFloat16}) {
    // No stream is longer than this. The shorter ones end in padding, which nobody reads.
    size_t longest = 0;
    for (const Parameter& parameter : model.parameters()) {
      if (parameter.type() == type)
        longest += ceilDiv(parameter.value.getElementCnt(), ranks_.size());
    }
    std::fill(cursors_.begin(), cursors_.end(), Cursor{});
    own_ = {};
    forEachTile({0, longest}, kBucketBytes / sizeOf(arithmeticType(type)) / ranks_.size(),
                [&](Range stretch) { exchange(type, stretch.size()); });
  }
}

void Buckets::advance(const Model& model, ElementType type, size_t rank, Cursor& cursor,
                      const View& stretch,
                      FunctionRef<void(const Parameter&, Range, const View&)> move) const {
  for (size_t filled = 0;
       filled < stretch.size() && cursor.parameter < model.parameters().size();) {
    const Parameter& parameter = model.parameters()[cursor.parameter];
    const size_t size = parameter.value.getElementCnt();
    const Range share =
        parameter.type() == type ? shareOf(cursor.before, size, rank, ranks_.size()) : Range{};
    const size_t count = atMost(share.size() - cursor.done, stretch.size() - filled);
    const size_t first = share.begin + cursor.done;
    if (count > 0) move(parameter, {first, first + count}, partOf(stretch, filled, count));
    filled += count;
    cursor.done += count;
    if (cursor.done == share.size()) cursor = {cursor.parameter + 1, cursor.before + size, 0};
  }
}

void Buckets::averageGradients(const Model& model) {
  ranks_.together([&] { reserve(model.engine().device()); });
  forEachBucket(model, [&](ElementType type, size_t length) {
    View all = rowView(stored_.get(), length * ranks_.size(), type);
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      advance(model, type, rank, cursors_[rank], partOf(all, rank * length, length),
              [](const Parameter& parameter, Range elements, const View& place) {
                packRange(place, viewOf(parameter.grad), elements);
              });
    }
    // MPI cannot add 16-bit floats, and their sum would lose digits or overflow.
    if (is16Bit(type)) {
      const View wide = rowView(widened_.get(), all.size(), ElementType::kFloat);
      copyElements(wide, all);
      all = wide;
    }
    const View mean = rowView(mean_.get(), length, all.type);
    // Open MPI's _block form sends everything through rank 0.
    counts_.assign(ranks_.size(), static_cast<int>(length));
    check(MPI_Reduce_scatter(all.data, mean.data, counts_.data(),
                             type == ElementType::kDouble ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM,
                             ranks_.get()));
    visitArithmetic(type, [&]<class T>(T) {
      BaseMatrixT<T>(AnyMatrix(mean, nullptr)).mulScalar(1 / static_cast<double>(ranks_.size()));
    });
    advance(model, type, ranks_.rank(), own_, mean,
            [](const Parameter& parameter, Range elements, const View& place) {
              const size_t first = elements.begin - parameter.range.begin;
              copyElements(partOf(viewOf(*parameter.meanGrad), first, place.size()), place);
            });
  });
}

void Buckets::shareValues(const Model& model) {
  forEachBucket(model, [&](ElementType type, size_t length) {
    const View all = rowView(stored_.get(), length * ranks_.size(), type);
    advance(model, type, ranks_.rank(), own_, partOf(all, ranks_.rank() * length, length),
            [](const Parameter& parameter, Range elements, const View& place) {
              packRange(place, viewOf(parameter.value), elements);
            });
    check(MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all.data,
                        static_cast<int>(length * sizeOf(type)), MPI_BYTE, ranks_.get()));
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      if (rank == ranks_.rank()) continue;
      advance(model, type, rank, cursors_[rank], partOf(all, rank * length, length),
              [](const Parameter& parameter, Range elements, const View& place) {
                unpackRange(viewOf(parameter.value), elements, place);
              });
    }
  });
}

}  // namespace gradstep::detail::mpi
