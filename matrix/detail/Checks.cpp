#include "gradstep/matrix/detail/Checks.h"

#include <climits>

namespace gradstep::detail {
namespace {

/// A view as `count` runs of `length` bytes that start `pitch` bytes apart.
struct Runs {
  size_t start;
  size_t length;
  size_t pitch;
  size_t count;

  explicit Runs(const View& view)
      : start(reinterpret_cast<uintptr_t>(view.data)),
        length(view.contiguous() ? view.bytes() : view.width * sizeOf(view.type)),
        pitch(view.contiguous() ? length : view.stride * sizeOf(view.type)),
        count(view.contiguous() ? 1 : view.height) {}

  Range run(size_t i) const { return {start + i * pitch, start + i * pitch + length}; }

  bool meets(Range bytes) const {
    // Only the first run that ends after the bytes begin can start before they end.
    const size_t first = bytes.begin < start + length ? 0 : (bytes.begin - run(0).end) / pitch + 1;
    return first < count && run(first).begin < bytes.end;
  }
};

}  // namespace

std::string shapeOf(const View& view) { return concat({view.height, " x ", view.width}); }

bool overlap(const View& a, const View& b) {
  const Range inA = addressesOf(a);
  const Range inB = addressesOf(b);
  if (!meet(inA, inB) || a.size() == 0 || b.size() == 0 || a.device != b.device) return false;

  const Runs early(inA.begin <= inB.begin ? a : b);
  const Runs late(inA.begin <= inB.begin ? b : a);
  // With equal pitches each later run repeats the first one's position.
  const size_t distinct = early.pitch == late.pitch ? 1 : late.count;
  for (size_t i = 0; i < distinct; ++i) {
    if (early.meets(late.run(i))) return true;
  }
  return false;
}

bool coincide(const View& a, const View& b) {
  return a.data == b.data && a.device == b.device && a.type == b.type && a.height == b.height &&
         a.width == b.width && (a.stride == b.stride || a.height <= 1);
}

void checkWritable(std::string_view function, const Argument& argument) {
  if (argument.written && argument.view->readOnly) {
    fail(function, {argument.name, " is read-only, and would be written"});
  }
}

void checkFloating(std::string_view function, const Argument& argument) {
  if (isFloating(argument.view->type)) return;
  fail(function,
       {argument.name, " is ", nameOf(argument.view->type), ", but must be floating-point"});
}

void checkIndices(std::string_view function, ElementType type) {
  if (type == ElementType::kInt32 || type == ElementType::kInt64) return;
  fail(function, {"rows is ", nameOf(type), ", but must be int32 or int64"});
}

void checkIndexDevice(std::string_view function, const Argument& indices, Device table) {
  const Device device = indices.view->device;
  if (device.isGpu() && device != table)
    fail(function,
         {indices.name, " is on ", device.name(), ", but the table is on ", table.name()});
}

void checkRowsExist(std::string_view function, const Argument& indices, size_t height) {
  const View view = *indices.view;
  for (size_t i = 0; i < view.size(); ++i) {
    const int64_t row = indexAt(view, i);
    if (row < 0 || static_cast<size_t>(row) >= height)
      fail(function, {indices.name, "[", i, "] is ", row, ", but the table has ", height, " rows"});
  }
}

void checkShape(std::string_view function, const Argument& argument, size_t height, size_t width) {
  if (argument.view->height != height || argument.view->width != width) {
    fail(function,
         {argument.name, " is ", shapeOf(*argument.view), ", but must be ", height, " x ", width});
  }
}

void checkFitsBlas(std::string_view function, const Argument& argument) {
  const View& view = *argument.view;
  if (atLeast(view.height, view.stride) <= INT_MAX) return;
  fail(function, {argument.name, " has height ", view.height, " and stride ", view.stride,
                  ", but BLAS takes at most ", INT_MAX});
}

void checkSameShape(std::string_view function, std::span<const Argument> arguments) {
  const Argument& first = arguments.front();
  for (const Argument& other : arguments) {
    if (other.broadcast == Broadcast::kRow) {
      checkShape(function, other, 1, first.view->width);
    } else if (other.broadcast == Broadcast::kColumn) {
      checkShape(function, other, first.view->height, 1);
    } else if (other.view->height != first.view->height || other.view->width != first.view->width) {
      fail(function, {other.name, " is ", shapeOf(*other.view), ", but ", first.name, " is ",
                      shapeOf(*first.view)});
    }
  }
}

void checkAccess(std::string_view function, std::span<const Argument> arguments, Aliases aliases) {
  const Argument& first = arguments.front();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& a = arguments[i];
    if (a.view->device != first.view->device) {
      fail(function, {a.name, " is on ", a.view->device.name(), ", but ", first.name, " is on ",
                      first.view->device.name()});
    }
    checkWritable(function, a);
    const Range addresses = addressesOf(*a.view);
    for (const Argument& b : arguments.first(i)) {
      if (!meet(addresses, addressesOf(*b.view))) continue;  // the usual case, without a call
      if (!(a.written || b.written) || !overlap(*a.view, *b.view)) continue;
      if (aliases == Aliases::kAccept && coincide(*a.view, *b.view)) continue;
      fail(function, {a.name, " (", shapeOf(*a.view), ") overlaps ", b.name, " (", shapeOf(*b.view),
                      "), and ", a.written ? a.name : b.name, " is written"});
    }
  }
}

}  // namespace gradstep::detail
