#include "gradstep/optimizers/step/Backend.h"

#include <algorithm>

#include "gradstep/optimizers/cpu/Chunks.h"
#include "gradstep/optimizers/step/Planning.h"
#include "gradstep/optimizers/step/Walk.h"
#include "gradstep/utils/Threads.h"

namespace gradstep::detail {
namespace cpu {
namespace {

constexpr size_t kBytesPerElement = 16;  // of a typical update, to choose a thread count

/// Calls `body` on this thread's even share of a tensor's chunks.
template <class Body>
void forShareOf(const TensorEntry& tensor, const SparseGrad* sparse, Worker worker,
                const Body& body) {
  const Range share = worker.share(tensor.chunks.size());
  if (share.size() > 0) body({tensor, share.shifted(tensor.chunks.begin), sparse});
}

/// Runs passes. Every thread of one parallel region runs them all; without a region, each pass
/// opens its own.
class Runner {
 public:
  Runner(const Step& step, size_t threads, const Worker* region)
      : step_(step), tensors_(step.hostTensors), threads_(threads), region_(region) {}

  /// Tensors that are read more than once go in waves that fit in cache. Otherwise a wave has only
  /// tensors that it updates, or only stacked ones, so that the threads' shares are even.
  Range waveFrom(size_t first) const {
    constexpr size_t kWorkPerThread = size_t{1} << 18;
    const bool rereads = step_.normsIn(Pass::kSumNorms, step_.norms) != 0 ||
                         step_.passes.has(Pass::kSumLines) || step_.passes.has(Pass::kSumTerms);
    const bool needsAll = step_.peers != nullptr || step_.passes.has(Pass::kModelFactor);
    if (needsAll || (!rereads && step_.stacks.empty())) return {first, tensors_.size()};
    if (rereads) {
      const size_t limit = tensors_[first].workBefore + kWorkPerThread * threads_;
      return {first, std::max(first + 1, firstEndingAfter(limit))};
    }
    const auto isStacked = [this](size_t i) { return tensors_[i].stack != 0; };
    size_t end = first + 1;
    while (end < tensors_.size() && isStacked(end) == isStacked(first)) ++end;
    return {first, end};
  }

  void run(Pass pass, const Wave& wave) const {
    if (pass != Pass::kSumGradients && pass != Pass::kUpdate && !step_.updates()) return;
    if (pass == Pass::kModelFactor) return setModelFactors();
    if (pass == Pass::kFactor) {
      return forEachTensor(wave.tensors, [&](size_t index) {
        if (const auto set = tensors_[index].algorithm->onCpu->factor) set(step_, index);
      });
    }
    const bool takesNorms = pass == Pass::kSumGradients || pass == Pass::kSumNorms;
    const auto body = [&](Worker worker) {
      const FloatMode mode(takesNorms ? Subnormals::kKeep : Subnormals::kFlush);
      ChunkWorker<float> onFloats(step_, pass);
      ChunkWorker<double> onDoubles(step_, pass);
      forEachShare(wave, worker, [&](const Chunks& chunks) {
        if (!wave.runs(pass, step_.passesOf(chunks.tensor))) return;
        chunks.tensor.isDouble() ? onDoubles.run(chunks) : onFloats.run(chunks);
      });
    };
    // The next wave has other tensors, so no thread need wait for the last pass of this one.
    region_ != nullptr&& pass == Pass::kUpdate ? body(*region_) : onAll(body);
    if (pass == Pass::kSumTerms) {
      forEachTensor(wave.tensors, [&](size_t index) {
        step_.tensorTerms[index] = sum(step_.chunkTerms, step_.chunksWithTerms(tensors_[index]));
      });
    }
    if (!takesNorms) return;
    forEachTensor(wave.tensors, [&](size_t index) {
      forEachNorm(step_.normsIn(pass, step_.norms), [&](NormSet norm) {
        step_.ofTensors(norm)[index] =
            sum(step_.ofChunks(norm), step_.summedChunks(pass, tensors_[index], norm));
      });
    });
  }

  void plan() const {
    onAll([&](Worker worker) {
      if (worker.index != 0) return;
      const Range summed{0, step_.summedTensors()};
      decide(step_, sum(step_.ofTensors(kGradientNorm), summed));
      for (size_t i = 0; i < step_.groupCount; ++i) setRate(step_, i);
    });
    forEachTensor({0, tensors_.size()}, [&](size_t index) { planTensor(step_, index); });
  }

 private:
  template <class Sum>
  static Sum sum(const Sum* sums, Range range) {
    Sum total{};
    for (size_t i = range.begin; i < range.end; ++i) total.add(sums[i]);
    return total;
  }

  void setModelFactors() const {
    onAll([&](Worker worker) {
      for (const Batch& batch : step_.batches) {
        if (worker.index != 0 || !step_.leadsModel(batch)) continue;
        const ModelShare all{step_, batch.tensors.begin};
        all.handOut((all.*batch.algorithm->onCpu->modelFactor)(all.addUp()));
      }
    });
  }

  void onAll(FunctionRef<void(Worker)> body) const {
    if (region_ == nullptr) return parallel(threads_, Subnormals::kKeep, body);
    body(*region_);
    region_->barrier();
  }

  void forEachTensor(Range wave, FunctionRef<void(size_t)> body) const {
    onAll([&](Worker worker) {
      const Range share = worker.share(wave.size());
      for (size_t i = share.begin; i < share.end; ++i) body(wave.begin + i);
    });
  }

  size_t firstEndingAfter(size_t work) const {
    const auto found =
        std::partition_point(tensors_.begin(), tensors_.end(),
                             [&](const TensorEntry& t) { return t.workAfter() <= work; });
    return static_cast<size_t>(found - tensors_.begin());
  }

  /// Calls `body` on the chunks whose middles lie in this thread's even share of the wave's work. A
  /// thread has the same share in each pass, and so finds it in its cache.
  template <class Body>
  void forEachShare(const Wave& whole, Worker worker, const Body& body) const {
    const Range wave = whole.tensors;
    for (size_t i = wave.begin; whole.stack != nullptr && i < wave.end; ++i) {
      if (whole.stack->holds(tensors_[i])) forShareOf(tensors_[i], nullptr, worker, body);
    }
    if (wave.size() == 0 || whole.stack != nullptr) return;
    const size_t base = tensors_[wave.begin].workBefore;
    const Range share = worker.share(tensors_[wave.end - 1].workAfter() - base).shifted(base);
    for (size_t i = firstEndingAfter(share.begin); i < wave.end; ++i) {
      const TensorEntry& tensor = tensors_[i];
      if (tensor.workBefore >= share.end) break;
      const auto chunkAt = [&](size_t work) {
        const size_t offset = atLeast(work, tensor.workBefore) - tensor.workBefore;
        if (offset == 0) return tensor.chunks.begin;
        if (offset >= tensor.range.size()) return tensor.chunks.end;
        return tensor.chunks.begin + (offset + tensor.chunkSize / 2) / tensor.chunkSize;
      };
      const Range chunks{chunkAt(share.begin), chunkAt(share.end)};
      if (tensor.hasDenseWork() && chunks.size() > 0) body({tensor, chunks, nullptr});
    }
    for (const SparseGrad& sparse : step_.sparse) {
      if (wave.contains(sparse.tensor)) forShareOf(tensors_[sparse.tensor], &sparse, worker, body);
    }
  }

  const Step& step_;
  std::span<const TensorEntry> tensors_;
  size_t threads_;
  const Worker* region_;
};

class Backend final : public StepBackend {
 public:
  void run(const Step& step) const override {
    const bool stepsDense =
        step.hasPasses() && step.purpose != Purpose::kCatchUp && !step.hostTensors.empty();
    size_t elements = stepsDense ? step.hostTensors.back().workAfter() : 0;
    for (const SparseGrad& rows : step.sparse)
      elements += rows.count * step.hostTensors[rows.tensor].value().width;
    const size_t threads = threadsFor(elements * kBytesPerElement);
    // An exchange between processes may throw, and a transform opens regions of its own.
    if (step.peers != nullptr || !step.stacks.empty())
      return walk(step, Runner(step, threads, nullptr));
    parallel(threads, Subnormals::kKeep,
             [&](Worker worker) { walk(step, Runner(step, threads, &worker)); });
  }

  void copyUnlessSkipped(const Step& step, size_t tensor, const View& to,
                         const View& from) const override {
    if (step.updates(step.tensors[tensor])) std::memcpy(to.data, from.data, to.bytes());
  }

  size_t sparseChunks() const override { return 64; }

  void listRows(const View& indices, size_t /*height*/, size_t first,
                RowPairs& list) const override {
    for (size_t i = 0; i < indices.size(); ++i) {
      list.rows.data()[first + i] = indexAt(indices, i);
      list.order.data()[first + i] = static_cast<int64_t>(first + i);
    }
  }

  size_t sortScratchBytes(Device /*device*/, size_t /*count*/, size_t /*height*/) const override {
    return 0;
  }

  /// A radix sort: unlike std::stable_sort it needs no memory of its own.
  void sortRows(size_t count, size_t height, RowPairs& list, RowPairs& sorted,
                std::byte* /*scratch*/) const override {
    constexpr unsigned kBits = 11;
    std::swap(list, sorted);
    for (unsigned shift = 0; shift < 64 && (height - 1) >> shift != 0; shift += kBits) {
      std::swap(list, sorted);  // each digit's pass starts from the last one's result
      const int64_t* const rows = list.rows.data();
      const int64_t* const order = list.order.data();
      int64_t* const sortedRows = sorted.rows.data();
      int64_t* const sortedOrder = sorted.order.data();
      const auto digit = [=](size_t i) { return size_t(rows[i] >> shift) % (1U << kBits); };
      std::array<size_t, 1U << kBits> next{};
      for (size_t i = 0; i < count; ++i) ++next[digit(i)];
      size_t before = 0;
      for (size_t& slot : next) before += std::exchange(slot, before);
      for (size_t i = 0; i < count; ++i) {
        const size_t place = next[digit(i)]++;
        sortedRows[place] = rows[i];
        sortedOrder[place] = order[i];
      }
    }
  }

  void uploadAsync(Device /*device*/, void* to, const void* from, size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

  /// The host's entries are the CPU's own.
  void uploadGradients(Device /*device*/, TensorEntry* /*to*/,
                       std::span<const TensorEntry> /*from*/) const override {}
  void isolate(Device /*device*/, TensorEntry* /*to*/, const TensorEntry* /*from*/,
               const Isolation& /*isolation*/) const override {}
};

}  // namespace
}  // namespace cpu

const StepBackend& cpuStepBackend() {
  static const cpu::Backend backend;
  return backend;
}

}  // namespace gradstep::detail
