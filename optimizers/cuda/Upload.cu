// Changes to the tables travel as a kernel's argument. Unlike a copy from host memory that never
// waits, and a graph keeps the bytes themselves.

#include "gradstep/optimizers/cuda/Upload.cuh"

#include "gradstep/utils/cuda/Runtime.cuh"

namespace gradstep::detail::cuda {
namespace {

struct Parcel {
  size_t size;
  unsigned char bytes[StepBackend::kMostUploadBytes];
};

__global__ void __launch_bounds__(kBlockSize)
    uploadKernel(unsigned char* to, const __grid_constant__ Parcel parcel) {
  for (size_t i = threadIdx.x; i < parcel.size; i += kBlockSize) to[i] = parcel.bytes[i];
}

/// All that can change in a gradient, in 16 bytes. No address has more than 56 bits.
struct Binding {
  void* data;
  uint64_t stride : 56;
  uint64_t type : 7;
  uint64_t present : 1;
};

template <size_t kMost>
struct Bindings {
  size_t count;
  Binding each[kMost];
};

// A kernel's arguments may take 4096 bytes, or from CUDA 12.1 on 32,764.
constexpr size_t kFewBindings = 250;
constexpr size_t kManyBindings = CUDART_VERSION >= 12010 ? 2040 : kFewBindings;

template <size_t kMost>
__global__ void __launch_bounds__(kBlockSize)
    bindKernel(TensorEntry* tensors, const __grid_constant__ Bindings<kMost> bindings) {
  const size_t i = threadInGrid();
  if (i >= bindings.count) return;
  const Binding binding = bindings.each[i];
  tensors[i].hasGrad = binding.present != 0;
  tensors[i].operands[kGrad].view.data = binding.data;
  tensors[i].operands[kGrad].view.stride = binding.stride;
  tensors[i].operands[kGrad].view.type = static_cast<ElementType>(binding.type);
}

template <size_t kMost>
void bind(Device device, TensorEntry* to, std::span<const TensorEntry> from) {
  forEachTile({0, from.size()}, kMost, [&](Range tile) {
    Bindings<kMost> bindings{tile.size(), {}};
    for (size_t i = 0; i < tile.size(); ++i) {
      const TensorEntry& tensor = from[tile.begin + i];
      bindings.each[i] = {tensor.grad().view.data, tensor.grad().view.stride,
                          static_cast<uint64_t>(tensor.grad().view.type), tensor.hasGrad ? 1U : 0U};
    }
    launch(device, gridFor(tile.size()), bindKernel<kMost>, to + tile.begin, bindings);
  });
}

/// It copies on the device, so that a graph's replay follows later changes to the entry.
__global__ void __launch_bounds__(kBlockSize)
    isolateKernel(TensorEntry* to, const TensorEntry* from, const Isolation isolation) {
  for (size_t i = threadIdx.x; i < sizeof(TensorEntry); i += kBlockSize)
    reinterpret_cast<char*>(to)[i] = reinterpret_cast<const char*>(from)[i];
  __syncthreads();
  if (threadIdx.x == 0) isolation.applyTo(*to);
}

}  // namespace

void isolate(Device device, TensorEntry* to, const TensorEntry* from, const Isolation& isolation) {
  launch(device, {1}, isolateKernel, to, from, isolation);
}

void uploadAsync(Device device, void* to, const void* from, size_t bytes) {
  Parcel parcel{bytes, {}};
  std::memcpy(parcel.bytes, from, bytes);
  launch(device, {1}, uploadKernel, static_cast<unsigned char*>(to), parcel);
}

void uploadGradients(Device device, TensorEntry* to, std::span<const TensorEntry> from) {
  (from.size() <= kFewBindings ? bind<kFewBindings> : bind<kManyBindings>)(device, to, from);
}

}  // namespace gradstep::detail::cuda
