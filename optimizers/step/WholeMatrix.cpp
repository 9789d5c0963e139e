#include "gradstep/optimizers/step/WholeMatrix.h"

#include "gradstep/matrix/detail/Backend.h"
#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/matrix/detail/NewtonSchulz.h"
#include "gradstep/optimizers/step/Backend.h"
#include "gradstep/optimizers/step/Peers.h"

namespace gradstep::detail {
namespace {

/// This many elements keep a GPU's products busy, and bound the workspace.
constexpr size_t kMostElements = size_t{1} << 25;
constexpr size_t kMostAtOnce = 1024;

/// How many of the tensor's matrices one call of the algorithm's transform may take.
size_t mostAtOnce(const TensorEntry& tensor) {
  if (!tensor.algorithm->wholeMatrix->stacks) return 1;
  const size_t elements = tensor.matrices.height * tensor.matrices.width;
  return std::clamp<size_t>(kMostElements / elements, 1, kMostAtOnce);
}

/// Where everything lies in the workspace of a stack.
class Workspace {
 public:
  /// The matrices, or a copy of one state per line. If nothing is cut, the parts are the wholes.
  struct Array : CutMatrices {
    Extent ofMatrix;
  };

  /// For `count` tensors like that one. With a null `start` it only measures.
  Workspace(const TensorEntry& tensor, size_t count, void* start)
      : tensor_(tensor), count_(count), start_(static_cast<std::byte*>(start)) {
    const auto [matrices, height, width] = tensor.matrices;
    add({height, width});
    const size_t owned = arrays_[0].wholes.size() / (height * width);
    scratchForOne_ = tensor.algorithm->wholeMatrix->scratchFor(height, width);
    scratch_ = take(atMost(owned, mostAtOnce(tensor)) * scratchForOne_);
    for (const State& state : tensor.algorithm->states) {
      if (isPerLine(state)) add(state.per == Per::kRow ? Extent{height, 1} : Extent{1, width});
    }
  }

  size_t bytes() const { return bytes_; }
  std::span<const Array> arrays() const { return {arrays_.data(), arrayCount_}; }

  /// Runs the algorithm's transform on all matrices that this process has whole.
  void transform(const void* settings) const {
    const size_t owned = arrays_[0].wholes.size() / sizeOf(arrays_[0].ofMatrix);
    forEachTile({0, owned}, mostAtOnce(tensor_), [&](Range some) {
      std::array<View, 2 + kMostStates> views;
      for (size_t i = 0; i < arrayCount_; ++i) {
        const auto [height, width] = arrays_[i].ofMatrix;
        const View& all = arrays_[i].wholes;
        views[i == 0 ? 0 : i + 1] = {all.addressOf(some.begin * height * width),
                                     some.size() * height,
                                     width,
                                     width,
                                     all.device,
                                     all.type};
      }
      views[1] =
          rowView(scratch_.data, some.size() * scratchForOne_, scratch_.type, scratch_.device);
      tensor_.algorithm->wholeMatrix->transform(settings, {views.data(), arrayCount_ + 1},
                                                some.size());
    });
  }

 private:
  static size_t sizeOf(Extent extent) { return extent.height * extent.width; }

  View take(size_t count) {
    const ElementType type = arithmeticType(tensor_.value().type);
    const size_t first =
        std::exchange(bytes_, bytes_ + paddedForProducts(count) * detail::sizeOf(type));
    return rowView(start_ != nullptr ? start_ + first : nullptr, count, type,
                   tensor_.value().device);
  }

  void add(Extent ofMatrix) {
    const size_t ofTensor = tensor_.matrices.count * sizeOf(ofMatrix);
    Array& array = arrays_[arrayCount_++] = {{tensor_.cut, count_, {}, {}, {}}, ofMatrix};
    if (!tensor_.isCut()) {
      array.parts = array.wholes = take(count_ * ofTensor);
      return;
    }
    // A state per row is cut as its rows are.
    Cut& cut = array.cut;
    cut = {cut.parts, cut.rank, 1, ofTensor, cut.partSize / (cut.count() / ofTensor)};
    array.parts = take(count_ * cut.partOf(cut.rank).size());
    array.staging = take(array.ownedBy(cut.rank).size() * ofTensor);
    array.wholes = take(array.staging.size());
  }

  const TensorEntry& tensor_;
  size_t count_;
  std::byte* start_;
  size_t bytes_ = 0;
  std::array<Array, 1 + kMostStates> arrays_{};
  size_t arrayCount_ = 0;
  size_t scratchForOne_ = 0;
  View scratch_;
};

void whileAllWhole(Peers& peers, std::span<const Workspace::Array> arrays,
                   FunctionRef<void()> work) {
  if (arrays.empty()) return work();
  peers.whileWhole(arrays.front(), [&] { whileAllWhole(peers, arrays.subspan(1), work); });
}

}  // namespace

void transform(const Step& step, const Batch& stack) {
  const TensorEntry& first = step.hostTensors[stack.tensors.begin];
  const Workspace workspace(first, stack.count,
                            first.operands[first.algorithm->operands - 1].view.data);
  // The transform works on copies of the state, since on a GPU it runs even in a skipped step.
  const auto forEachLineState = [&](const auto& body) {
    for (size_t line = 0; line + 1 < workspace.arrays().size(); ++line) {
      const View& copies = workspace.arrays()[line + 1].parts;
      const size_t size = copies.size() / stack.count;
      size_t place = 0;
      for (size_t i = stack.tensors.begin; i < stack.tensors.end && size > 0; ++i) {
        if (!stack.holds(step.hostTensors[i])) continue;
        body(i, rowView(step.hostTensors[i].lines[line], size, copies.type, step.device),
             rowView(copies.addressOf(size * place++), size, copies.type, step.device));
      }
    }
  };
  forEachLineState(
      [](size_t /*tensor*/, const View& state, const View& copy) { copyElements(copy, state); });
  const auto work = [&] { workspace.transform(step.hostGroups[first.group].bytes); };
  first.isCut() ? whileAllWhole(*step.peers, workspace.arrays(), work) : work();
  forEachLineState([&](size_t tensor, const View& state, const View& copy) {
    stepBackendOf(step.device).copyUnlessSkipped(step, tensor, state, copy);
  });
}

bool isTransformed(const TensorEntry& tensor) {
  return tensor.algorithm->wholeMatrix != nullptr &&
         (tensor.isCut() ? tensor.wholeCount() : tensor.range.size()) > 0;
}

size_t mostStacked(const TensorEntry& tensor) {
  // The processes of a Team must stack alike, however many threads each has.
  constexpr size_t kMostInTeam = 8;
  const size_t processes = atLeast<size_t>(tensor.cut.parts, 1);
  if (!tensor.algorithm->wholeMatrix->stacks) return processes;
  const Device device = tensor.value().device;
  const size_t most = device.isGpu()   ? kMostAtOnce
                      : tensor.isCut() ? kMostInTeam
                                       : backendOf(device).productThreads();
  return processes * std::clamp<size_t>(kMostElements / tensor.wholeCount(), 1, most);
}

bool stackTogether(const TensorEntry& a, const TensorEntry& b) {
  return a.group == b.group && a.isDouble() == b.isDouble() && a.range.size() == b.range.size() &&
         a.cut.partSize == b.cut.partSize && a.matrices == b.matrices;
}

size_t wholeMatrixBytes(const TensorEntry& tensor, size_t count) {
  return Workspace(tensor, count, nullptr).bytes();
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
