#pragma once

#include <cuda_runtime.h>

#include "gradstep/utils/cuda/Runtime.cuh"
#include "support/Support.h"

namespace gradstep::test {

using detail::cuda::check;

/// Unless asked, a stream that does not wait for the default one.
class Stream {
 public:
  explicit Stream(unsigned flags = cudaStreamNonBlocking) {
    check(cudaStreamCreateWithFlags(&stream_, flags), "make a stream");
  }
  ~Stream() { cudaStreamDestroy(stream_); }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  cudaStream_t get() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

/// The work that `record` puts on a stream, to be replayed there.
class Graph {
 public:
  Graph(const Stream& stream, const std::function<void()>& record) : stream_(stream.get()) {
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal), "begin the capture");
    record();
    check(cudaStreamEndCapture(stream_, &graph_), "end the capture");
    check(cudaGraphInstantiate(&ready_, graph_, 0), "instantiate the graph");
  }
  ~Graph() {
    cudaGraphExecDestroy(ready_);
    cudaGraphDestroy(graph_);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  void replay(int times = 1) const {
    for (int i = 0; i < times; ++i) check(cudaGraphLaunch(ready_, stream_), "launch the graph");
  }

 private:
  cudaStream_t stream_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t ready_ = nullptr;
};

class GpuTest : public testing::Test {
  void SetUp() override { REQUIRE_GPU(); }
};

}  // namespace gradstep::test
