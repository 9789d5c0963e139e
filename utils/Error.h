#pragma once

/// @file
/// The library's exception type.

#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>

namespace gradstep {

/// The exception that the library throws. Its message starts with the name of the function that
/// failed.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

/// One part of an error message: text or a number. It is formatted only after a check has failed.
class Piece {
 public:
  Piece(const char* text) : value_(std::string_view(text)) {}
  Piece(std::string_view text) : value_(text) {}
  Piece(const std::string& text) : value_(std::string_view(text)) {}
  Piece(double number) : value_(number) {}
  template <std::signed_integral I>
  Piece(I number) : value_(int64_t{number}) {}
  template <std::unsigned_integral I>
  Piece(I number) : value_(uint64_t{number}) {}

  void appendTo(std::string& text) const;

 private:
  std::variant<std::string_view, double, int64_t, uint64_t> value_;
};

std::string concat(std::initializer_list<Piece> pieces);

/// Quotes text that came from the user, and truncates it if it is very long.
std::string inQuotes(std::string_view text);

/// Joins names as "a, b, c". Returns "none" if there are no names.
template <class Names>
std::string listOf(const Names& names) {
  std::string list;
  for (const auto& name : names) list += concat({list.empty() ? "" : ", ", name});
  return list.empty() ? "none" : list;
}

/// Throws Error("function: pieces").
[[noreturn, gnu::cold]] void fail(std::string_view function, std::initializer_list<Piece> pieces);

/// The Error for a failed allocation.
class OutOfMemory final : public Error {
 public:
  /// Keeps its message in a fixed buffer, so that it needs no memory for it.
  explicit OutOfMemory(std::string_view function);
  OutOfMemory(std::string_view function, std::initializer_list<Piece> details);

  const char* what() const noexcept override {
    return text_[0] != 0 ? text_.data() : Error::what();
  }

 private:
  std::array<char, 64> text_{};
};

/// Runs `work`, and rethrows std::bad_alloc as OutOfMemory.
template <class Work>
auto reportingMemory(std::string_view function, const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(function);
  }
}

}  // namespace detail
}  // namespace gradstep
