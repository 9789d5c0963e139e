#include "gradstep/utils/Device.h"

#include <utility>

#include "gradstep/utils/detail/Memory.h"

namespace gradstep {
namespace {

thread_local CUstream_st* threadStream = nullptr;

}  // namespace

std::string Device::name() const { return gpu_ ? "gpu:" + std::to_string(id_) : "cpu"; }

bool gpuAvailable() { return detail::whyUnusable(Device::gpu()).empty(); }

StreamScope::StreamScope(CUstream_st* stream) : previous_(std::exchange(threadStream, stream)) {}

StreamScope::~StreamScope() { threadStream = previous_; }

CUstream_st* detail::scopedStream() { return threadStream; }

}  // namespace gradstep
