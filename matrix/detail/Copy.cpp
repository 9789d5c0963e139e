#include "gradstep/matrix/detail/Copy.h"

#include <algorithm>

#include "gradstep/matrix/detail/Backend.h"

namespace gradstep::detail {

void forEachRectangle(const View& matrix, Range range, const View& packed,
                      FunctionRef<void(const View&, const View&)> body) {
  for (size_t i = range.begin; i < range.end;) {
    const size_t left = range.end - i;
    View part = matrix;
    part.data = matrix.addressOf(i);
    part.width = matrix.contiguous() ? left : std::min(left, matrix.width - i % matrix.width);
    part.height = part.width == matrix.width ? left / part.width : 1;
    body(part, View{packed.addressOf(i - range.begin), part.height, part.width, part.width,
                    packed.device, packed.type});
    i += part.size();
  }
}

Transfer transferOf(const View& to, const View& from) {
  if (to.contiguous() && from.contiguous()) return {to.data, from.data, to.bytes()};
  const size_t unit = sizeOf(to.type);
  return {to.data, from.data, to.width * unit, to.height, to.stride * unit, from.stride * unit};
}

void copyMatrix(const AnyMatrix& to, const AnyMatrix& from) {
  constexpr std::string_view kName = "copyFrom";
  const std::array arguments{writes(kThis, to), reads("other", from)};
  checkSameShape(kName, arguments);
  checkWritable(kName, arguments[0]);
  if (to.device() == from.device()) checkAccess(kName, arguments, Aliases::kAccept);
  if (!coincide(viewOf(to), viewOf(from))) copyElements(viewOf(to), viewOf(from));
}

void copyElements(const View& to, const View& from) {
  if (to.size() == 0) return;
  if (to.device == from.device) return backendOf(to.device).convert(to, from);
  if (to.type != from.type || (to.device.isGpu() && from.device.isGpu())) {
    // By way of the host, which orders the work of two GPUs and converts without their memory.
    const ElementType type = from.device.isGpu() ? from.type : to.type;
    const AnyMatrix host = allocateMatrix("copyFrom", to.height, to.width, type, Device::cpu());
    copyElements(viewOf(host), from);
    return copyElements(to, viewOf(host));
  }
  const Device gpu = to.device.isGpu() ? to.device : from.device;
  memoryOf(gpu).copyAndWait(gpu, transferOf(to, from));
}

void transposeMatrix(const AnyMatrix& to, const AnyMatrix& from) {
  checkShape("transpose", writes(kThis, to), from.getWidth(), from.getHeight());
  checkAccess("transpose", {writes(kThis, to), reads("b", from)});
  if (to.getElementCnt() > 0) backendOf(to.device()).transpose(viewOf(to), viewOf(from));
}

void packRange(const View& packed, const View& matrix, Range range) {
  forEachRectangle(matrix, range, packed,
                   [](const View& part, const View& flat) { copyElements(flat, part); });
}

void unpackRange(const View& matrix, Range range, const View& packed) {
  forEachRectangle(matrix, range, packed,
                   [](const View& part, const View& flat) { copyElements(part, flat); });
}

}  // namespace gradstep::detail
