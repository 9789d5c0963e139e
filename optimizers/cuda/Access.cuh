#pragma once

#include "gradstep/matrix/cuda/Pack.cuh"
#include "gradstep/optimizers/step/RoundingNoise.h"
#include "gradstep/optimizers/step/Step.h"

// How a kernel reads and writes a tensor's operands. Their storage types are looked at when it
// runs, so no kernel is compiled once per mix of types; a whole block takes the same branches.
namespace gradstep::detail::cuda {

/// The one among `tensors` that a chunk belongs to.
__device__ inline const TensorEntry& tensorOfChunk(const Step& step, Range tensors, size_t chunk) {
  size_t low = tensors.begin;
  size_t high = tensors.end - 1;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (step.tensors[middle].chunks.end > chunk) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return step.tensors[low];
}

/// How the lanes of one operand are rounded to 16 bits.
struct Narrowing {
  bool stochastic;
  RoundingNoise noise;
  size_t firstElement;
  unsigned operand;

  __device__ uint16_t operator()(float x, ElementType type, size_t lane) const {
    if (type == ElementType::kFloat16) return Float16Format::narrow(x);
    return stochastic ? noise.round(x, firstElement + lane, operand) : Bfloat16Format::narrow(x);
  }
};

/// An operand at any alignment and stride, an element at a time. One without data reads as 0.
template <class T>
class ByElement {
 public:
  using Lanes = Pack<T, 1>;

  ByElement() = default;
  __device__ ByElement(const View& view, size_t first) : view_(&view), first_(first) {}

  __device__ bool exists() const { return view_->data != nullptr; }
  __device__ Lanes fetch(size_t i) const { return {exists() ? view_->load<T>(first_ + i) : T{0}}; }
  __device__ Lanes widen(const Lanes& fetched) const { return fetched; }

  __device__ void store(size_t i, const Lanes& x, const Narrowing& narrow) const {
    if (!exists()) return;
    void* const address = view_->addressOf(first_ + i);
    if (view_->type == ElementType::kDouble) {
      *static_cast<double*>(address) = x.lane[0];
    } else if (view_->type == ElementType::kFloat) {
      *static_cast<float*>(address) = static_cast<float>(x.lane[0]);
    } else {
      *static_cast<uint16_t*>(address) = narrow(static_cast<float>(x.lane[0]), view_->type, 0);
    }
  }

 private:
  const View* view_;
  size_t first_;
};

/// A contiguous, aligned operand, a pack at a time. Fetching is apart from widening, so that the
/// loads of all operands are in flight before the first is waited for.
template <class T>
class ByPack {
 public:
  using Lanes = Pack<T>;

  __device__ static bool suits(const View& view, size_t first) {
    return view.data == nullptr ||
           (arithmeticType(view.type) == kTypeOf<T> && view.contiguous() &&
            isAligned(view.addressOf(first), Lanes::kSize * sizeOf(view.type)));
  }

  ByPack() = default;
  __device__ ByPack(const View& view, size_t first)
      : data_(view.data == nullptr ? nullptr : view.addressOf(first)), type_(view.type) {}

  __device__ bool exists() const { return data_ != nullptr; }

  __device__ Lanes fetch(size_t i) const {
    if (!exists()) return {};
    if constexpr (std::is_same_v<T, float>) {
      if (is16Bit(type_)) {
        const Words words = *at<Words>(i);
        return {bitCast<float>(words.lane[0]), bitCast<float>(words.lane[1])};
      }
    }
    return *at<Lanes>(i);
  }

  __device__ Lanes widen(const Lanes& fetched) const {
    if constexpr (std::is_same_v<T, float>) {
      if (is16Bit(type_)) {
        Lanes wide;
#pragma unroll
        for (size_t k = 0; k < Lanes::kSize; ++k) {
          const auto bits =
              static_cast<uint16_t>(bitCast<uint32_t>(fetched.lane[k / 2]) >> k % 2 * 16);
          wide.lane[k] = type_ == ElementType::kFloat16 ? Float16Format::widen(bits)
                                                        : Bfloat16Format::widen(bits);
        }
        return wide;
      }
    }
    return fetched;
  }

  __device__ void store(size_t i, const Lanes& x, const Narrowing& narrow) const {
    if (!exists()) return;
    if constexpr (std::is_same_v<T, float>) {
      if (is16Bit(type_)) {
        Words words{};
#pragma unroll
        for (size_t k = 0; k < Lanes::kSize; ++k) {
          words.lane[k / 2] |= uint32_t{narrow(x.lane[k], type_, k)} << k % 2 * 16;
        }
        *at<Words>(i) = words;
        return;
      }
    }
    *at<Lanes>(i) = x;
  }

 private:
  using Words = Pack<uint32_t, 2>;  // four 16-bit elements

  template <class P>
  __device__ P* at(size_t i) const {
    return static_cast<P*>(data_) + i / Lanes::kSize;
  }

  void* data_;
  ElementType type_;
};

/// Calls byPack(i) on this thread's packs of `elements`, if they are `packed`, and byElement(i) on
/// its share of the rest.
template <class T, class OnPack, class OnElement>
__device__ void walkChunk(Range elements, bool packed, const OnPack& byPack,
                          const OnElement& byElement) {
  constexpr size_t kLanes = Pack<T>::kSize;
  const size_t packsEnd = elements.begin + (packed ? elements.size() / kLanes * kLanes : 0);
#pragma unroll 1
  for (size_t i = elements.begin + threadIdx.x * kLanes; i < packsEnd; i += kBlockSize * kLanes) {
    byPack(i);
  }
#pragma unroll 1
  for (size_t i = packsEnd + threadIdx.x; i < elements.end; i += kBlockSize) byElement(i);
}

/// All of a tensor's operands, through ByElement or ByPack. Indices count from its range.begin.
template <class Way, size_t kStates>
class TensorAccess {
 public:
  using Lanes = typename Way::Lanes;
  struct Loaded {
    Lanes value;
    Lanes grad;
    Lanes state[kStates + 1];  // one spare, since an array cannot be empty
  };

  __device__ TensorAccess(const Clock& clock, const TensorEntry& tensor)
      : weights_(tensor.weights().view, tensor.weights().first),
        value_(tensor.value, tensor.range.begin),
        master_(tensor.master, 0),
        grad_(tensor.grad, 0),
        noise_(clock, tensor),
        first_(tensor.range.begin),
        stochastic_(tensor.stochastic) {
#pragma unroll
    for (size_t s = 0; s != kStates; ++s) state_[s] = Way(tensor.state[s], 0);
  }

  __device__ Loaded load(size_t i) const {
    Loaded x{weights_.fetch(i), grad_.fetch(i), {}};
#pragma unroll
    for (size_t s = 0; s != kStates; ++s) x.state[s] = state_[s].fetch(i);
    x.value = weights_.widen(x.value);
    x.grad = grad_.widen(x.grad);
#pragma unroll
    for (size_t s = 0; s != kStates; ++s) x.state[s] = state_[s].widen(x.state[s]);
    return x;
  }

  __device__ void store(size_t i, const Loaded& x) const {
    Narrowing narrow{stochastic_, noise_, first_ + i, 0};
    value_.store(i, x.value, narrow);
    master_.store(i, x.value, narrow);
#pragma unroll
    for (size_t s = 0; s != kStates; ++s) {
      ++narrow.operand;
      state_[s].store(i, x.state[s], narrow);
    }
  }

  __device__ void zeroGradient(size_t i) const { grad_.store(i, {}, {false, noise_, 0, 0}); }

 private:
  Way weights_;
  Way value_;
  Way master_;
  Way grad_;
  Way state_[kStates + 1];
  RoundingNoise noise_;
  size_t first_;
  bool stochastic_;
};

/// Calls body(access, i) on this thread's part of a dense chunk, by packs where it can.
template <class T, size_t kStates, class Body>
__device__ void forChunk(const Clock& clock, const TensorEntry& tensor, size_t chunk,
                         const Body& body) {
  bool packed = ByPack<T>::suits(tensor.value, tensor.range.begin) &&
                ByPack<T>::suits(tensor.master, 0) && ByPack<T>::suits(tensor.grad, 0);
  for (size_t s = 0; s != kStates; ++s) packed = packed && ByPack<T>::suits(tensor.state[s], 0);
  const TensorAccess<ByPack<T>, kStates> packs(clock, tensor);
  walkChunk<T>(
      tensor.elementsOf(chunk), packed, [&](size_t i) { body(packs, i); },
      [&](size_t i) { body(TensorAccess<ByElement<T>, kStates>(clock, tensor), i); });
}

}  // namespace gradstep::detail::cuda
