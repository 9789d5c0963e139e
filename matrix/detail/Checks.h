#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "gradstep/matrix/detail/AnyMatrix.h"
#include "gradstep/utils/Error.h"

namespace gradstep::detail {

/// What messages call the matrix whose method was called.
inline constexpr std::string_view kThis = "this matrix";

/// Whether an operand is one row that stands for every row, or one column for every column.
enum class Broadcast : uint8_t { kNone, kRow, kColumn };

/// A matrix argument as the checks see it.
struct Argument {
  std::string_view name;
  const View* view;
  bool written;
  Broadcast broadcast = Broadcast::kNone;
};

inline Argument reads(std::string_view name, const AnyMatrix& matrix) {
  return {name, &viewOf(matrix), false};
}

inline Argument writes(std::string_view name, const AnyMatrix& matrix) {
  return {name, &viewOf(matrix), true};
}

/// Whether two arguments may be the very same elements, as in a.add(a).
enum class Aliases { kRefuse, kAccept };

/// "3 x 4".
std::string shapeOf(const View& view);
/// Whether the views share a byte. Exact: interleaved views that share none do not overlap.
bool overlap(const View& a, const View& b);
/// Whether the views are the same elements in the same places.
bool coincide(const View& a, const View& b);
/// The addresses from a view's first byte to just past its last.
inline Range addressesOf(const View& view) {
  const auto first = reinterpret_cast<uintptr_t>(view.data);
  const size_t span = view.size() == 0 ? 0 : (view.height - 1) * view.stride + view.width;
  return {first, first + span * sizeOf(view.type)};
}

void checkWritable(std::string_view function, const Argument& argument);
void checkFloating(std::string_view function, const Argument& argument);
/// Refuses a type that row indices cannot have.
void checkIndices(std::string_view function, ElementType type);
/// Row indices may be on the host, or on their table's device.
void checkIndexDevice(std::string_view function, const Argument& indices, Device table);
/// Refuses an index, of those on the host, that a table of that height does not have.
void checkRowsExist(std::string_view function, const Argument& indices, size_t height);
void checkShape(std::string_view function, const Argument& argument, size_t height, size_t width);
/// Refuses sizes that a product cannot have.
void checkFitsBlas(std::string_view function, const Argument& argument);
/// Each must have the shape of the first, or if it is broadcast, that of one row or column of it.
void checkSameShape(std::string_view function, std::span<const Argument> arguments);

/// Checks that the arguments are on one device, and that each written one is writable and shares
/// no element with another.
void checkAccess(std::string_view function, std::span<const Argument> arguments,
                 Aliases aliases = Aliases::kRefuse);

inline void checkAccess(std::string_view function, std::initializer_list<Argument> arguments) {
  checkAccess(function, std::span(arguments.begin(), arguments.size()));
}

/// Checks all that an element-wise loop relies on.
inline void checkElementwise(std::string_view function, std::span<const Argument> arguments,
                             Aliases aliases) {
  checkSameShape(function, arguments);
  checkAccess(function, arguments, aliases);
}

}  // namespace gradstep::detail
