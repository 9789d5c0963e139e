#pragma once

/// @file
/// Devices and CUDA streams.

#include <string>

struct CUstream_st;  // cudaStream_t points to this, so users need no CUDA headers

namespace gradstep {

/// Where a matrix lives: the CPU, or a GPU by its CUDA device number.
class Device {
 public:
  /// Makes the CPU device.
  constexpr Device() = default;
  /// Returns the CPU device.
  static constexpr Device cpu() { return {}; }
  /// Returns the GPU with CUDA device number `id`, without checking that it exists.
  static constexpr Device gpu(int id = 0) { return {true, id}; }

  /// Whether this device is a GPU.
  constexpr bool isGpu() const { return gpu_; }
  /// The CUDA device number, or 0 for the CPU.
  constexpr int id() const { return id_; }
  /// The device as text, such as "cpu" or "gpu:0".
  std::string name() const;

  /// Two devices are equal if both are the CPU, or both are the same GPU.
  friend constexpr bool operator==(Device, Device) = default;

 private:
  constexpr Device(bool gpu, int id) : gpu_(gpu), id_(id) {}

  bool gpu_ = false;
  int id_ = 0;
};

/// Whether the library was built with CUDA and this machine has a GPU that it can use.
bool gpuAvailable();

/// Selects the CUDA stream for this thread's gradstep calls until the end of the scope. Scopes
/// nest. Outside any scope, work goes on CUDA's legacy default stream.
class StreamScope {
 public:
  /// Makes `stream`, a cudaStream_t, the current stream.
  explicit StreamScope(CUstream_st* stream);
  /// Restores the previous stream, without waiting for either.
  ~StreamScope();
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;

 private:
  CUstream_st* previous_;
};

namespace detail {

/// The innermost StreamScope's stream, or null.
CUstream_st* scopedStream();

}  // namespace detail
}  // namespace gradstep
