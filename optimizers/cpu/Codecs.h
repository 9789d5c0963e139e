#pragma once

#include "gradstep/optimizers/step/Storage.h"

// The vector loops of the codecs that round stochastically. No rule is part of them.
namespace gradstep::detail::cpu {

/// LapNoise for one tensor. The places' part is tabulated in the form that a loop wants, when
/// it is first asked for.
class NoiseTables {
 public:
  static constexpr size_t kLap = LapNoise::kLap;

  explicit NoiseTables(LapNoise noise) : noise_(noise) {}

  uint32_t ofLap(size_t element, unsigned operand) const {
    return noise_.ofLapAt(element, operand);
  }

  // Each runs from that element to the end of its lap.
  const uint32_t* places(size_t element) { return table(kPlaces) + element % kLap; }
  const uint32_t* nudges(size_t element) { return table(kNudges) + element % kLap; }

 private:
  enum Form : uint8_t { kPlaces, kNudges };

  const uint32_t* table(Form form) {
    if (!filled_[form]) fill(form);
    return tables_[form];
  }
  void fill(Form form);

  LapNoise noise_;
  bool filled_[2]{};
  alignas(64) uint32_t tables_[2][kLap];
};

/// Calls body(piece) for each lap's part of `elements`.
template <class Body>
void forEachLap(Range elements, const Body& body) {
  for (size_t begin = elements.begin; begin < elements.end;) {
    const size_t end = atMost((begin / NoiseTables::kLap + 1) * NoiseTables::kLap, elements.end);
    body(Range{begin, end});
    begin = end;
  }
}

/// Of the elements from `first` on.
void narrowStochastically(bfloat16* to, const float* from, size_t count, RoundingNoise noise,
                          size_t first, unsigned operand);

// These take the noise of one lap: each element's own part, and the part that all share.

void narrowStochastically(bfloat16* to, const float* from, size_t count, const uint32_t* places,
                          uint32_t ofLap);
void narrowBlocks(Block* to, const float* from, size_t blocks, bool isSigned,
                  const uint32_t* nudges, uint32_t ofLap);

void widenBlocks(float* to, const Block* from, size_t blocks);

}  // namespace gradstep::detail::cpu
