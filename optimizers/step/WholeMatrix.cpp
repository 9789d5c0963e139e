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
  const View& matrix = tensor.value();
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

}  // namespace

void transform(const Step& step, const Batch& stack) {
  const TensorEntry& first = step.hostTensors[stack.tensors.begin];
  const View& workspace = first.operands[first.algorithm->operands - 1].view;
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
  first.algorithm->wholeMatrix->transform(step.hostGroups[first.group].bytes, {parts.data(), count},
                                          stack.count);
  forEachLine([&](const View& state, const View& copy) {
    stepBackendOf(step.device).copyUnlessSkipped(step, state, copy);
  });
}

size_t mostStacked(const TensorEntry& tensor) {
  // This many elements keep a GPU's products busy, and bound the workspace.
  constexpr size_t kMostElements = size_t{1} << 25;
  constexpr size_t kMostMatrices = 1024;
  if (!tensor.algorithm->wholeMatrix->stacks) return 1;
  const Device device = tensor.value().device;
  return std::clamp<size_t>(kMostElements / tensor.range.size(), 1,
                            device.isGpu() ? kMostMatrices : backendOf(device).productThreads());
}

bool stackTogether(const TensorEntry& a, const TensorEntry& b) {
  return a.group == b.group && a.isDouble() == b.isDouble() && a.range.size() == b.range.size() &&
         a.value().width == b.value().width;
}

size_t wholeMatrixBytes(const TensorEntry& tensor, size_t count) {
  return forEachPart(tensor, count, [](Extent /*part*/, size_t /*first*/) {}) *
         sizeOf(arithmeticType(tensor.value().type));
}

void bindWorkspace(TensorEntry& tensor, void* workspace, size_t place) {
  const ElementType type = arithmeticType(tensor.value().type);
  const size_t size = tensor.range.size();
  tensor.operands[tensor.algorithm->operands - 1] = {
      rowView(static_cast<char*>(workspace) + place * size * sizeOf(type), size, type,
              tensor.value().device)};
}

bool needsTransform(const Step& step, const Batch& stack) {
  // The host cannot ask a GPU whether the step is skipped. So there the transform runs regardless,
  // but on the workspace alone, and the device decides whether to keep what it made.
  const auto hasGrad = [&](const TensorEntry& each) { return stack.holds(each) && each.hasGrad; };
  return (step.device.isGpu() || step.updates()) &&
         countIf(step.hostTensors.subspan(stack.tensors.begin, stack.tensors.size()), hasGrad) > 0;
}

}  // namespace gradstep::detail
