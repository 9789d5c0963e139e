#include "gradstep/optimizers/step/WholeMatrix.h"

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/step/Backend.h"

namespace gradstep::detail {
namespace {

/// The workspace holds the matrix, the scratch memory, and then a copy of each state per line.
/// Calls body(its extent, its first element) on each, and returns the length of all.
template <class Body>
size_t forEachPart(const Declaration& algorithm, Extent matrix, const Body& body) {
  constexpr size_t kAlignment = 64;  // in elements; enough for any vector
  size_t end = 0;
  const auto place = [&](Extent part) {
    body(part, end);
    end += ceilDiv(part.height * part.width, kAlignment) * kAlignment;
  };
  place(matrix);
  place({1, algorithm.wholeMatrix->scratchFor(matrix.height, matrix.width)});
  for (const State& state : algorithm.states) {
    if (state.per == Per::kRow) place({matrix.height, 1});
    if (state.per == Per::kColumn) place({1, matrix.width});
  }
  return end;
}

}  // namespace

size_t workBytesFor(const TensorEntry& tensor) {
  if (tensor.algorithm->wholeMatrix == nullptr || tensor.range.size() == 0) return 0;
  const size_t elements = forEachPart(*tensor.algorithm, {tensor.value.height, tensor.value.width},
                                      [](Extent /*part*/, size_t /*first*/) {});
  return elements * sizeOf(arithmeticType(tensor.value.type));
}

void stepWholeMatrix(const Step& step, size_t index, const Algorithm& algorithm,
                     std::span<const View> lines) {
  const TensorEntry& tensor = step.hostTensors[index];
  if (!tensor.hasGrad || tensor.range.size() == 0) return;
  const StepBackend& backend = stepBackendOf(step.device);
  const View& workspace = tensor.state[tensor.algorithm->operands - 1];
  std::array<View, 2 + kMostStates> parts;
  size_t count = 0;
  forEachPart(*tensor.algorithm, {tensor.value.height, tensor.value.width},
              [&](Extent part, size_t first) {
                parts[count++] = {workspace.addressOf(first),
                                  part.height,
                                  part.width,
                                  part.width,
                                  step.device,
                                  workspace.type};
              });
  const std::span copies = std::span(parts).subspan(2, lines.size());

  // The host cannot ask a GPU whether the step is skipped. So the transform runs regardless, but
  // on the workspace alone, and the device decides whether to keep what it made.
  if (step.device.isGpu() || step.updates()) {
    Step opening = step;
    opening.purpose = Purpose::kOpening;
    opening.request.zeroGrad = false;
    backend.runRule(opening, index);
    for (size_t i = 0; i < lines.size(); ++i) packRange(copies[i], lines[i], {0, lines[i].size()});
    tensor.algorithm->wholeMatrix->transform(algorithm.data(), {parts.data(), count});
    for (size_t i = 0; i < lines.size(); ++i) backend.copyUnlessSkipped(step, lines[i], copies[i]);
  }
  backend.runRule(step, index);
}

}  // namespace gradstep::detail
