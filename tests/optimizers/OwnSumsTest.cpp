// An algorithm of the user's that takes sums of its own, and keeps state for the whole model.

#include "support/OwnAlgorithms.h"
#include "support/Specs.h"

namespace gradstep::test {
namespace {

void centred(std::vector<Plain>& tensors, Values& spread) {
  if (spread.empty()) spread = {1};
  double count = 0, total = 0, squares = 0;
  Values own;
  for (Plain& p : tensors) {
    own.push_back(0);
    for (size_t i = 0; i < p.w.size(); ++i) {
      p.state[0][i] = p.state[0][i] / 2 + p.g[i];
      own.back() += p.state[0][i] / static_cast<double>(p.w.size());
      total += p.state[0][i];
      squares += p.w[i] * p.w[i] + p.g[i] * p.g[i];
      ++count;
    }
  }
  spread[0] += squares / count;
  for (size_t k = 0; k < tensors.size(); ++k) {
    Plain& p = tensors[k];
    for (size_t i = 0; i < p.w.size(); ++i)
      p.w[i] -= p.rate / spread[0] * (p.state[0][i] - (total / count + own[k]) / 2);
  }
}

const AlgorithmSpec kAlgorithm{.settings = withKernels(Centred{0.5}),
                               .name = "centred",
                               .rate = 0.5,
                               .decay = 0,
                               .states = {"m", "spread"},
                               .formula = {},
                               .acceptsSparse = false,
                               .defaults = withKernels(Centred{}),
                               .modelFormula = centred};
TEST_ALGORITHM(OwnSums, kAlgorithm);

}  // namespace
}  // namespace gradstep::test
