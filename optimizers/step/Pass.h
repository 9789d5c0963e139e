#pragma once

#include <cstdint>
#include <initializer_list>

#include "gradstep/utils/HostDevice.h"

namespace gradstep::detail {

/// The passes that algorithms are made of, in the order in which they run. A *reduce* sums terms, a
/// *scalar* pass runs once for each tensor, a *map* once for each element or line, and a
/// *transform* works on whole matrices.
enum class Pass : uint8_t {
  kSumGradients,  ///< reduce: the gradients' norm, for the clip; the step asks for it, no algorithm
  kSumLines,      ///< reduce: the squared gradient along rows and columns
  kAdvanceLines,  ///< map: the state of the lines that were too long to finish in that pass
  kSumRows,       ///< reduce: each matrix's state per row
  kSumCrossing,   ///< reduce: this process's terms of the lines that cross a Team's parts
  kAdvanceCrossing,  ///< map: their state, once all processes' terms are added up
  kSumNorms,         ///< reduce: the norms that the algorithm declares
  kSumTerms,         ///< map and reduce: the algorithm's own terms
  kModelFactor,      ///< scalar, but once for all of the algorithm's tensors
  kFactor,           ///< scalar
  kOpening,          ///< map: fills the workspace
  kTransform,        ///< transform
  kUpdate,           ///< map: the rule
};

/// Some of the passes, in that order.
class PassList {
 public:
  constexpr PassList() = default;
  constexpr PassList(std::initializer_list<Pass> passes) {
    for (const Pass pass : passes) bits_ |= 1U << static_cast<unsigned>(pass);
  }

  GRADSTEP_HD constexpr bool has(Pass pass) const {
    return (bits_ >> static_cast<unsigned>(pass) & 1U) != 0;
  }

  constexpr void add(PassList more) { bits_ |= more.bits_; }

  friend bool operator==(PassList, PassList) = default;

  /// Calls body(pass) on those from `first` on.
  template <class Body>
  void forEach(Pass first, const Body& body) const {
    for (auto pass = static_cast<unsigned>(first); bits_ >> pass != 0; ++pass) {
      if (has(static_cast<Pass>(pass))) body(static_cast<Pass>(pass));
    }
  }

 private:
  unsigned bits_ = 0;
};

}  // namespace gradstep::detail
