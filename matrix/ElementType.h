#pragma once

/// @file
/// The types that matrix elements may have.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gradstep/utils/Float16.h"

namespace gradstep {

/// The types that arithmetic is done in: float and double.
template <class T>
concept Real = std::same_as<T, float> || std::same_as<T, double>;

/// The floating-point element types: float, double, bfloat16 and float16.
template <class T>
concept Floating = Real<T> || std::same_as<T, bfloat16> || std::same_as<T, float16>;

/// The types of row indices: int32_t and int64_t.
template <class T>
concept RowIndex = std::same_as<T, int32_t> || std::same_as<T, int64_t>;

/// The integer element types. int32_t and int64_t hold indices. uint8_t holds the codes of 8-bit
/// optimizer state, and int16_t its scales and the low bits of master weights.
template <class T>
concept Whole = RowIndex<T> || std::same_as<T, int16_t> || std::same_as<T, uint8_t>;

/// A matrix's element type, as a run-time value.
enum class ElementType : uint8_t {
  kFloat,     ///< float
  kDouble,    ///< double
  kBfloat16,  ///< gradstep::bfloat16
  kFloat16,   ///< gradstep::float16
  kInt32,     ///< int32_t
  kInt64,     ///< int64_t
  kInt16,     ///< int16_t
  kUint8      ///< uint8_t
};

namespace detail {

template <class T>
inline constexpr ElementType kTypeOf = std::same_as<T, float>      ? ElementType::kFloat
                                       : std::same_as<T, double>   ? ElementType::kDouble
                                       : std::same_as<T, bfloat16> ? ElementType::kBfloat16
                                       : std::same_as<T, float16>  ? ElementType::kFloat16
                                       : std::same_as<T, int32_t>  ? ElementType::kInt32
                                       : std::same_as<T, int16_t>  ? ElementType::kInt16
                                       : std::same_as<T, uint8_t>  ? ElementType::kUint8
                                                                   : ElementType::kInt64;

GRADSTEP_HD constexpr bool is16Bit(ElementType type) {
  return type == ElementType::kBfloat16 || type == ElementType::kFloat16;
}

GRADSTEP_HD constexpr bool isFloating(ElementType type) { return type < ElementType::kInt32; }

GRADSTEP_HD constexpr size_t sizeOf(ElementType type) {
  if (is16Bit(type) || type == ElementType::kInt16) return 2;
  if (type == ElementType::kUint8) return 1;
  return type == ElementType::kDouble || type == ElementType::kInt64 ? 8 : 4;
}

/// The type in which arithmetic on stored numbers of `type` is done.
GRADSTEP_HD constexpr ElementType arithmeticType(ElementType type) {
  return is16Bit(type) ? ElementType::kFloat : type;
}

constexpr const char* nameOf(ElementType type) {
  constexpr const char* kNames[] = {"float", "double", "bfloat16", "float16",
                                    "int32", "int64",  "int16",    "uint8"};
  return kNames[static_cast<size_t>(type)];
}

/// Calls visitor(T{}), where T is the arithmetic type for `type`.
template <class Visitor>
auto visitArithmetic(ElementType type, const Visitor& visitor) {
  return type == ElementType::kDouble ? visitor(double{}) : visitor(float{});
}

/// Calls visitor(T{}), where T is the floating-point `type` itself.
template <class Visitor>
GRADSTEP_HD auto visitFloating(ElementType type, const Visitor& visitor) {
  if (type == ElementType::kFloat) return visitor(float{});
  if (type == ElementType::kDouble) return visitor(double{});
  return type == ElementType::kBfloat16 ? visitor(bfloat16{}) : visitor(float16{});
}

/// Calls visitor(Word{}), where Word is the unsigned integer of the same size as `type`. Code that
/// only moves elements is compiled for these.
template <class Visitor>
void visitWord(ElementType type, const Visitor& visitor) {
  if (sizeOf(type) == 4) return visitor(uint32_t{});
  if (sizeOf(type) == 8) return visitor(uint64_t{});
  sizeOf(type) == 2 ? visitor(uint16_t{}) : visitor(uint8_t{});
}

}  // namespace detail
}  // namespace gradstep
