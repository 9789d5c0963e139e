// A trainer in the plain legacy style, with only the matrix and the *Apply functions. It learns to
// add two numbers modulo 7 from an embedding of each.

#include <gradstep/gradstep.h>

#include <cstdio>

template <class T = float>
using Matrix = gradstep::CpuMatrixT<T>;  // with GpuMatrixT it trains on a GPU

constexpr size_t kTokens = 7, kPairs = kTokens * kTokens, kEmbedding = 8, kHidden = 32;

struct Weights {
  Weights(size_t height, size_t width, double bound, uint64_t seed)
      : value(height, width), grad(height, width), m(height, width), v(height, width) {
    value.randomizeUniform(-bound, bound, seed);
  }
  Matrix<> value, grad, m, v;
};

int main() try {
  Matrix<int32_t> pairs(kPairs, 2), answers(kPairs, 1), guesses(kPairs, 1);
  for (size_t i = 0; i < kPairs; ++i) {
    const auto left = int32_t(i / kTokens), right = int32_t(i % kTokens);
    pairs.setElement(i, 0, left);
    pairs.setElement(i, 1, right);
    answers.setElement(i, 0, (left + right) % int32_t{kTokens});
  }
  Matrix<> identity(kTokens, kTokens), targets(kPairs, kTokens);
  for (size_t i = 0; i < kTokens; ++i) identity.setElement(i, i, 1);
  targets.selectRows(identity, answers);

  Weights table(kTokens, kEmbedding, 1, 1);
  Weights hidden(2 * kEmbedding, kHidden, 0.25, 2), output(kHidden, kTokens, 0.25, 3);
  Matrix<> x(kPairs, 2 * kEmbedding), h(kPairs, kHidden), y(kPairs, kTokens);
  Matrix<> dx = x.clone(), dh = h.clone(), dy = y.clone();

  for (int64_t step = 1; step <= 60; ++step) {
    // Each row of x holds the embeddings of a pair, side by side.
    x.reshaped(2 * kPairs, kEmbedding).selectRows(table.value, pairs);
    h.mul(x, hidden.value);
    h.tanh(h);
    y.mul(h, output.value);
    y.logSoftmax(y);
    if (step % 20 == 0) std::printf("loss %.4f\n", -y.dot(targets) / kPairs);

    dy.exp(y);
    dy.add(dy, 1.0 / kPairs, targets, -1.0 / kPairs);
    output.grad.mul(h, dy, {.transposeA = true});
    dh.mul(dy, output.value, {.transposeB = true});
    dh.tanhDerivative(h);
    hidden.grad.mul(x, dh, {.transposeA = true});
    dx.mul(dh, hidden.value, {.transposeB = true});
    table.grad.zero();
    table.grad.addToRows(dx.reshaped(2 * kPairs, kEmbedding), pairs);

    table.value.sgdUpdate(table.grad, table.m, /*learningRate=*/0.5, /*momentum=*/0.9,
                          /*decayRate=*/0);
    for (const Weights* w : {&hidden, &output})
      gradstep::adamwApply(w->value, w->grad, w->m, w->v, {.learningRate = 0.02}, step);
  }

  guesses.rowArgMax(y);
  y.selectRows(identity, guesses);
  std::printf("%.0f of %zu sums are right\n", y.dot(targets), kPairs);
} catch (const gradstep::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
