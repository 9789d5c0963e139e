#include "gradstep/optimizers/step/WholeMatrix.h"

#include "gradstep/matrix/detail/Backend.h"
#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/matrix/detail/NewtonSchulz.h"
#include "gradstep/optimizers/step/Backend.h"
#include "gradstep/optimizers/step/Peers.h"

namespace gradstep::detail {
namespace {

Extent wholeExtentOf(const TensorEntry& tensor) {
  return tensor.isCut() ? Extent{tensor.cut.height, tensor.cut.width}
                        : Extent{tensor.value().height, tensor.value().width};
}

/// The workspace holds the matrices, the scratch memory, and then a copy of each state per line. If
/// they are cut, this process's parts and room for an exchange come first.
/// Calls body(its extent, its first element) on each, and returns the length of all.
template <class Body>
size_t forEachPart(const TensorEntry& tensor, size_t count, const Body& body) {
  const Extent matrix = wholeExtentOf(tensor);
  size_t end = 0;
  const auto place = [&](Extent part) {
    body(part, end);
    end += paddedForProducts(part.height * part.width);
  };
  if (tensor.isCut()) {
    place({1, count * tensor.range.size()});
    count = evenPart(count, tensor.cut.parts, tensor.cut.rank).size();
    place({1, count * tensor.wholeCount()});
  }
  place({count * matrix.height, matrix.width});
  place({1, count * tensor.algorithm->wholeMatrix->scratchFor(matrix.height, matrix.width)});
  for (const State& state : tensor.algorithm->states) {
    if (state.per == Per::kRow) place({matrix.height, 1});
    if (state.per == Per::kColumn) place({1, matrix.width});
  }
  return end;
}

/// `parts` are those of a WholeMatrix.
void transformWhole(const Step& step, const TensorEntry& first, std::span<const View> parts) {
  const auto forEachLine = [&](const auto& body) {
    for (size_t i = 2; i < parts.size(); ++i) {
      View state = parts[i];
      state.data = first.lines[i - 2];
      body(state, parts[i]);
    }
  };
  const size_t count = parts[0].size() / first.wholeCount();
  if (count == 0) return;
  forEachLine([](const View& state, const View& copy) { copyElements(copy, state); });
  first.algorithm->wholeMatrix->transform(step.hostGroups[first.group].bytes, parts, count);
  forEachLine([&](const View& state, const View& copy) {
    stepBackendOf(step.device)
        .copyUnlessSkipped(step, static_cast<size_t>(&first - step.hostTensors.data()), state,
                           copy);
  });
}

}  // namespace

void transform(const Step& step, const Batch& stack) {
  const TensorEntry& first = step.hostTensors[stack.tensors.begin];
  const View& workspace = first.operands[first.algorithm->operands - 1].view;
  std::array<View, 4 + kMostStates> views;
  size_t count = 0;
  forEachPart(first, stack.count, [&](Extent part, size_t offset) {
    views[count++] = {static_cast<char*>(workspace.data) + offset * sizeOf(workspace.type),
                      part.height,
                      part.width,
                      part.width,
                      step.device,
                      workspace.type};
  });
  const std::span parts(views.data(), count);
  if (!first.isCut()) return transformWhole(step, first, parts);
  step.peers->whileWhole({first.cut, stack.count, parts[0], parts[2], parts[1]},
                         [&] { transformWhole(step, first, parts.subspan(2)); });
}

bool isTransformed(const TensorEntry& tensor) {
  return tensor.algorithm->wholeMatrix != nullptr &&
         (tensor.isCut() ? tensor.wholeCount() : tensor.range.size()) > 0;
}

size_t mostStacked(const TensorEntry& tensor) {
  // This many elements keep a GPU's products busy, and bound the workspace.
  constexpr size_t kMostElements = size_t{1} << 25;
  constexpr size_t kMostOnGpu = 1024;
  // The processes of a Team must stack alike, however many threads each has.
  constexpr size_t kMostInTeam = 8;
  const size_t processes = atLeast<size_t>(tensor.cut.parts, 1);
  if (!tensor.algorithm->wholeMatrix->stacks) return processes;
  const Device device = tensor.value().device;
  const size_t most = device.isGpu()   ? kMostOnGpu
                      : tensor.isCut() ? kMostInTeam
                                       : backendOf(device).productThreads();
  return processes * std::clamp<size_t>(kMostElements / tensor.wholeCount(), 1, most);
}

bool stackTogether(const TensorEntry& a, const TensorEntry& b) {
  return a.group == b.group && a.isDouble() == b.isDouble() && a.range.size() == b.range.size() &&
         a.wholeCount() == b.wholeCount() && a.cut.partSize == b.cut.partSize &&
         wholeExtentOf(a).width == wholeExtentOf(b).width;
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
              tensor.value().device),
      tensor.range.begin};
}

bool needsTransform(const Step& step, const Batch& stack) {
  // The host cannot ask a GPU whether the step is skipped. So there the transform runs regardless,
  // but on the workspace alone, and the device decides whether to keep what it made.
  const auto hasGrad = [&](const TensorEntry& each) {
    return stack.holds(each) && each.hasGrad && (step.device.isGpu() || step.updates(each));
  };
  return countIf(step.hostTensors.subspan(stack.tensors.begin, stack.tensors.size()), hasGrad) > 0;
}

}  // namespace gradstep::detail
