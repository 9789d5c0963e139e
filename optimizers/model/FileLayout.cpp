#include "gradstep/optimizers/model/FileLayout.h"

#include <algorithm>
#include <numeric>

namespace gradstep::detail {
namespace {

bool leadingSizesMake(const Shape& shape, size_t height) {
  size_t rows = 1;
  for (size_t i = 0; i < shape.size() && rows != height; ++i) rows *= shape[i];
  return rows == height;
}

}  // namespace

void FileLayout::check(std::string_view function, std::string_view name) const {
  const auto refuse = [&](std::string_view complaint) {
    fail(function, {"shape ", textOf(inFile()), complaint, inQuotes(name), ", which is ", height_,
                    " x ", width_});
  };
  if (scalar_ && !given_->empty()) fail(function, {inQuotes(name), " is a scalar with a shape"});
  if (!holds(inFile(), height_ * width_)) refuse(" does not hold the elements of ");
  if (order_ == Order::kRowMajor) return;
  if (inFile().size() < (order_ == Order::kTransposed ? 2U : 3U))
    refuse(" has too few axes for the order of ");
  if (!leadingSizesMake(inMemory(), height_))
    refuse(" is the file's, and in that order does not make the rows of ");
}

Shape FileLayout::inFile() const {
  if (scalar_ || !given_->empty()) return *given_;
  return order_ == Order::kTransposed ? Shape{width_, height_} : Shape{height_, width_};
}

Shape FileLayout::inMemory() const {
  Shape shape = inFile();
  if (order_ == Order::kTransposed) std::swap(shape.end()[-2], shape.back());
  if (order_ == Order::kChannelsLast)
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

Transposition FileLayout::transposition() const {
  if (order_ == Order::kRowMajor) return {};
  const Shape shape = inFile();
  if (order_ == Order::kTransposed) return {shape.end()[-2], shape.back()};
  return {shape[1], std::reduce(shape.begin() + 2, shape.end(), size_t{1}, std::multiplies())};
}

// Equal numbers of elements are not enough: they would let the transpose in.
bool FileLayout::fits(Shape stored) const {
  if (!holds(stored, height_ * width_)) return false;
  if (given_->empty() && order_ == Order::kRowMajor) return leadingSizesMake(stored, height_);
  Shape given = inFile();
  std::erase(given, 1);
  std::erase(stored, 1);
  return given == stored;
}

}  // namespace gradstep::detail
