#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "gradstep/matrix/detail/View.h"

namespace gradstep::detail {

/// The part of a matrix handle that does not depend on the element type: a view, and a share in
/// the storage under it.
class AnyMatrix {
 public:
  explicit AnyMatrix(ElementType type = ElementType::kFloat) { view_.type = type; }
  AnyMatrix(const View& view, std::shared_ptr<void> storage)
      : view_(view), storage_(std::move(storage)) {}

  AnyMatrix(const AnyMatrix&) = default;
  AnyMatrix& operator=(const AnyMatrix&) = default;
  // A moved-from handle is empty, not a view of storage that it no longer keeps alive.
  AnyMatrix(AnyMatrix&& other) noexcept : AnyMatrix(other.view_.type) { swap(other); }
  AnyMatrix& operator=(AnyMatrix&& other) noexcept {
    AnyMatrix(std::move(other)).swap(*this);
    return *this;
  }
  ~AnyMatrix() = default;

  size_t getHeight() const { return view_.height; }
  size_t getWidth() const { return view_.width; }
  /// Elements from the start of one row to the start of the next.
  size_t getStride() const { return view_.stride; }
  size_t getElementCnt() const { return view_.size(); }
  ElementType elementType() const { return view_.type; }
  Device device() const { return view_.device; }
  bool useGpu() const { return view_.device.isGpu(); }
  bool isContiguous() const { return view_.contiguous(); }
  bool isReadOnly() const { return view_.readOnly; }

  friend const View& viewOf(const AnyMatrix& matrix) { return matrix.view_; }
  /// Another view of the same storage.
  friend AnyMatrix withView(const AnyMatrix& matrix, const View& view) {
    return {view, matrix.storage_};
  }

 private:
  void swap(AnyMatrix& other) noexcept {
    std::swap(view_, other.view_);
    storage_.swap(other.storage_);
  }

  View view_;
  std::shared_ptr<void> storage_;
};

template <class Matrix, class T>
concept MatrixOfOtherThan =
    !std::same_as<typename Matrix::value_type, T> && std::derived_from<Matrix, AnyMatrix>;

AnyMatrix allocateMatrix(std::string_view function, size_t height, size_t width, ElementType type,
                         Device device);
AnyMatrix borrowMatrix(const View& view);
AnyMatrix sliceMatrix(std::string_view function, const AnyMatrix& matrix, Range rows, Range cols);
AnyMatrix reshapeMatrix(const AnyMatrix& matrix, size_t height, size_t width);
void checkType(const AnyMatrix& matrix, ElementType wanted);
/// Throws unless `matrix` is on a GPU exactly when `wantGpu`.
const AnyMatrix& checkKind(const AnyMatrix& matrix, bool wantGpu);

}  // namespace gradstep::detail
