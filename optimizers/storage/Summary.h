#pragma once

#include <span>

#include "gradstep/optimizers/storage/Operand.h"

// What the CPU chooses a tensor's loops by. It is worked out once, and not in every step.
namespace gradstep::detail {

enum class Stored : unsigned { kAbsent, kFloat, kBfloat16, kSplit, kSigned, kUnsigned, kOther };

/// How each of a rule's operands is stored.
using Mixture = unsigned;

constexpr Mixture mixtureOf(Stored stored, size_t operand) {
  return static_cast<unsigned>(stored) << 3 * operand;
}
constexpr Stored storedIn(Mixture mixture, size_t operand) {
  return static_cast<Stored>(mixture >> 3 * operand & 7);
}
constexpr bool isBlocks(Stored stored) {
  return stored == Stored::kSigned || stored == Stored::kUnsigned;
}

inline Stored storedAs(const Operand& operand) {
  using enum Stored;
  if (!operand.isKept()) return kAbsent;
  if (!operand.view.contiguous() || !operand.blocks.isRegular()) return kOther;
  if (is8Bit(operand.codec)) return operand.codec == Codec::kSigned8Bit ? kSigned : kUnsigned;
  if (operand.view.type == ElementType::kFloat) return kFloat;
  if (operand.view.type != ElementType::kBfloat16) return kOther;
  return operand.codec == Codec::kSplit ? kSplit : kBfloat16;
}

struct OperandSummary {
  Mixture mixture = 0;
  /// Bit i is set if operand i is kept, and if its elements are of the arithmetic type.
  unsigned kept = 0;
  unsigned plain = 0;
  bool hasGaps = false;

  static OperandSummary of(std::span<const Operand> operands) {
    OperandSummary summary;
    for (size_t i = 0; i < operands.size(); ++i) {
      const View& view = operands[i].view;
      if (!operands[i].isKept()) continue;
      summary.mixture |= mixtureOf(storedAs(operands[i]), i);
      summary.kept |= 1U << i;
      summary.plain |= view.type == arithmeticType(operands[0].view.type) ? 1U << i : 0;
      summary.hasGaps = summary.hasGaps || !view.contiguous();
    }
    return summary;
  }
};

}  // namespace gradstep::detail
