#include "gradstep/matrix/detail/AnyMatrix.h"

#include "gradstep/matrix/detail/Checks.h"
#include "gradstep/utils/detail/Memory.h"

namespace gradstep::detail {
namespace {

constexpr std::string_view kConstructor = "BaseMatrix";

void checkAddressable(std::string_view function, const View& view) {
  if (view.height == 0 || view.width == 0) return;
  const size_t most = PTRDIFF_MAX / sizeOf(view.type);
  if (view.width > most || view.height - 1 > (most - view.width) / view.stride) {
    fail(function, {"the byte count overflows for height ", view.height, ", width ", view.width,
                    " and stride ", view.stride});
  }
}

void checkRange(std::string_view function, const char* unit, Range range, size_t size) {
  if (range.begin > range.end || range.end > size) {
    fail(function, {"start", unit, " ", range.begin, " and end", unit, " ", range.end,
                    " are not a range within 0 to ", size});
  }
}

}  // namespace

AnyMatrix allocateMatrix(std::string_view function, size_t height, size_t width, ElementType type,
                         Device device) {
  View view{nullptr, height, width, width, device, type};
  checkAddressable(function, view);
  std::shared_ptr<void> storage = allocate(function, device, view.size(), sizeOf(type));
  view.data = storage.get();
  return {view, std::move(storage)};
}

AnyMatrix borrowMatrix(const View& view) {
  checkDevice(kConstructor, view.device);
  if (view.stride < view.width) {
    fail(kConstructor, {"stride ", view.stride, " is below width ", view.width});
  }
  checkAddressable(kConstructor, view);
  if (view.size() == 0) return {view, nullptr};
  if (view.data == nullptr) fail(kConstructor, {"data is null for a ", shapeOf(view), " matrix"});
  if (reinterpret_cast<uintptr_t>(view.data) % sizeOf(view.type) != 0) {
    fail(kConstructor, {"data is not aligned to its ", sizeOf(view.type), "-byte elements"});
  }
  if (!memoryOf(view.device).reaches(view.device, view.data)) {
    fail(kConstructor, {"data does not point to memory of ", view.device.name()});
  }
  return {view, nullptr};
}

AnyMatrix sliceMatrix(std::string_view function, const AnyMatrix& matrix, Range rows, Range cols) {
  View view = viewOf(matrix);
  checkRange(function, "Row", rows, view.height);
  checkRange(function, "Col", cols, view.width);
  if (rows.size() > 0 && cols.size() > 0) {
    view.data = view.addressOf(rows.begin * view.width + cols.begin);
  }
  view.height = rows.size();
  view.width = cols.size();
  return withView(matrix, view);
}

AnyMatrix reshapeMatrix(const AnyMatrix& matrix, size_t height, size_t width) {
  View view = viewOf(matrix);
  if (height == view.height && width == view.width) return matrix;
  size_t size = 0;
  if (__builtin_mul_overflow(height, width, &size) || size != view.size()) {
    fail("reshaped", {"height ", height, " and width ", width, " do not hold the elements of a ",
                      shapeOf(view), " matrix"});
  }
  if (size > 0 && !view.contiguous()) {
    fail("reshaped", {"the matrix has gaps between its rows (width ", view.width, ", stride ",
                      view.stride, "); clone() it first"});
  }
  view.height = height;
  view.width = view.stride = width;
  return withView(matrix, view);
}

void checkType(const AnyMatrix& matrix, ElementType wanted) {
  if (viewOf(matrix).type == wanted) return;
  fail(kConstructor, {"the elements are ", nameOf(viewOf(matrix).type), ", not ", nameOf(wanted),
                      "; convert them with cast()"});
}

const AnyMatrix& checkKind(const AnyMatrix& matrix, bool wantGpu) {
  if (matrix.useGpu() != wantGpu) {
    fail(wantGpu ? "GpuMatrix" : "CpuMatrix", {"the matrix is on ", matrix.device().name(),
                                               "; copy it with ", wantGpu ? "toGpu()" : "toCpu()"});
  }
  return matrix;
}

}  // namespace gradstep::detail
