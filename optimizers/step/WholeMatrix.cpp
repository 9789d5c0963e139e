#include "gradstep/optimizers/step/WholeMatrix.h"

#include "gradstep/matrix/detail/Backend.h"
#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/matrix/detail/NewtonSchulz.h"
#include "gradstep/optimizers/step/Backend.h"

namespace gradstep::detail {
namespace {

/// The workspace holds the matrices, the scratch memory, and then a copy of each state per line.
/// Calls body(its extent, its first element) on each, and returns the length of all.
template <class Body>
size_t forEachPart(const TensorEntry& tensor, size_t count, const Body& body) {
  const View& matrix = tensor.value;
  size_t end = 0;
  const auto place = [&](Extent part) {
    body(part, end);
    end += paddedForProducts(part.height * part.width);
  };
  place({count * matrix.height, matrix.width});
  place({1, count * tensor.algorithm->wholeMatrix->scratchFor(matrix.height, matrix.width)});
  for (const State& state : tensor.algorithm->states) {
    if (state.per == Per::kRow) place({matrix.height, 1});
    if (state.per == Per::kColumn) place({1, matrix.width});
  }
  return end;
}

void transform(const Step& step, const Batch& stack, const Algorithm& algorithm) {
  const TensorEntry& first = step.hostTensors[stack.tensors.begin];
  const View& workspace = first.state[first.algorithm->operands - 1];
  std::array<View, 2 + kMostStates> parts;
  size_t count = 0;
  forEachPart(first, stack.count, [&](Extent part, size_t offset) {
    parts[count++] = {workspace.addressOf(offset),
                      part.height,
                      part.width,
                      part.width,
                      step.device,
                      workspace.type};
  });
  const auto forEachLine = [&](const auto& body) {
    for (size_t i = 2; i < count; ++i) {
      View state = parts[i];
      state.data = first.lines[i - 2];
      body(state, parts[i]);
    }
  };
  forEachLine([](const View& state, const View& copy) { copyElements(copy, state); });
  first.algorithm->wholeMatrix->transform(algorithm.data(), {parts.data(), count}, stack.count);
  forEachLine([&](const View& state, const View& copy) {
    stepBackendOf(step.device).copyUnlessSkipped(step, state, copy);
  });
}

}  // namespace

size_t mostStacked(const TensorEntry& tensor) {
  // This many elements keep a GPU's products busy, and bound the workspace.
  constexpr size_t kMostElements = size_t{1} << 25;
  constexpr size_t kMostMatrices = 1024;
  if (!tensor.algorithm->wholeMatrix->stacks) return 1;
  const Device device = tensor.value.device;
  return std::clamp<size_t>(kMostElements / tensor.range.size(), 1,
                            device.isGpu() ? kMostMatrices : backendOf(device).productThreads());
}

bool stackTogether(const TensorEntry& a, const TensorEntry& b) {
  return a.group == b.group && a.isDouble() == b.isDouble() && a.mixed == b.mixed &&
         a.range.size() == b.range.size() && a.value.width == b.value.width;
}

size_t wholeMatrixBytes(const TensorEntry& tensor, size_t count) {
  return forEachPart(tensor, count, [](Extent /*part*/, size_t /*first*/) {}) *
         sizeOf(arithmeticType(tensor.value.type));
}

void stepStack(const Step& step, const Batch& stack, const Algorithm& algorithm) {
  const std::span among = step.hostTensors.subspan(stack.tensors.begin, stack.tensors.size());
  const bool anyGrad = countIf(among, [&](const TensorEntry& each) {
                         return stack.holds(each) && each.hasGrad;
                       }) > 0;
  const StepBackend& backend = stepBackendOf(step.device);
  // The host cannot ask a GPU whether the step is skipped. So the transform runs regardless, but
  // on the workspace alone, and the device decides whether to keep what it made.
  if (anyGrad && (step.device.isGpu() || step.updates())) {
    Step opening = step;
    opening.purpose = Purpose::kOpening;
    opening.request.zeroGrad = false;
    backend.runRule(opening, stack);
    transform(step, stack, algorithm);
  }
  if (anyGrad || step.averages(among.front())) backend.runRule(step, stack);
}

}  // namespace gradstep::detail
