// The manual's fragments on GPUs. tests/manual/snippets.py copies what lies between the markers.

#include "gpu/Graph.cuh"

namespace gradstep::test {

// [functor]
struct Axpy {
  static constexpr bool kRunsOnGpu = true;
  float scale;
  GRADSTEP_HD void operator()(float& a, float b) const { a += scale * b; }
};

void addTwice(BaseMatrix a, BaseMatrix b) { a.applyBinary(Axpy{2}, b); }
// [functor]

namespace {

using P = On<float, true>;
using GpuManual = GpuTest;

TEST_F(GpuManual, Streams) {
  const BaseMatrix owner = P::filled(2, 2, 1);
  float* const devicePointer = owner.getData();
  const size_t height = 2, width = 2;
  const Stream ownStream;
  const cudaStream_t stream = ownStream.get();
  cudaDeviceSynchronize();  // the work above went on the default stream
  // [streams]
  GpuMatrix borrowed(devicePointer, height, width);  // memory of GPU 0
  const StreamScope scope(stream);  // this thread's work goes on `stream` until the scope ends
  borrowed.mulScalar(3);
  // [streams]
  EXPECT_TRUE(equals(owner, {3, 3, 3, 3}));
}

TEST_F(GpuManual, Functor) {
  const BaseMatrix a = P::row({1, 2});
  addTwice(a, P::row({10, 20}));
  EXPECT_TRUE(equals(a, {21, 42}));
}

TEST_F(GpuManual, Graphs) {
  const BaseMatrix w = P::row({0});
  Optimizer optimizer(Sgd{.learningRate = 1});
  optimizer.add("w", w, P::row({4}));
  optimizer.setSchedule(Schedule::exponential(0.5));
  const Stream ownStream;
  const cudaStream_t stream = ownStream.get();
  cudaDeviceSynchronize();  // the work above went on the default stream
  // [graphs]
  const StreamScope scope(stream);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t ready = nullptr;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  optimizer.step({.maxGradNorm = 1.0});
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&ready, graph, 0);

  for (int step = 0; step < 3; ++step) cudaGraphLaunch(ready, stream);  // three ordinary steps
  // [graphs]
  EXPECT_TRUE(near(w, {-1.75}, 1e-5));
  cudaGraphExecDestroy(ready);
  cudaGraphDestroy(graph);
}

}  // namespace
}  // namespace gradstep::test
