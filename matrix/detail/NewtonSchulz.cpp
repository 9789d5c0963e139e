#include "gradstep/matrix/detail/NewtonSchulz.h"

#include <algorithm>

#include "gradstep/matrix/detail/Builtin.h"
#include "gradstep/matrix/detail/Ops.h"
#include "gradstep/matrix/detail/Reduce.h"
#include "gradstep/utils/detail/Memory.h"

namespace gradstep::detail {
namespace {

constexpr std::string_view kOrthogonalize = "orthogonalize";

/// With the paper's safety factor of 1.01, as NVIDIA's emerging-optimizers 0.3 has them.
constexpr Coefficients kPolarExpress[]{{8.2051, -22.9019, 16.4607}, {4.0664, -2.8612, 0.5184},
                                       {3.9096, -2.8234, 0.5250},   {3.2856, -2.4153, 0.4853},
                                       {2.2779, -1.6198, 0.3985},   {1.8726, -1.2307, 0.3585},
                                       {1.8564, -1.2132, 0.3568},   {1.875, -1.25, 0.375}};

Coefficients coefficientsOf(const OrthogonalizeOptions& options, size_t iteration) {
  const std::span<const Coefficients> list =
      options.polarExpress ? kPolarExpress : listedCoefficients(options);
  return list.empty() ? Coefficients{options.a, options.b, options.c}
                      : list[atMost(iteration, list.size() - 1)];
}

/// The Gram form trades products with X for more products of squares. Counted in whole products, it
/// does less from this ratio of the sides on, and counted in symmetric halves, sooner.
bool suitsGramForm(size_t height, size_t width) {
  return 2 * std::max(height, width) > 3 * std::min(height, width);
}

/// The Gram form lets rounding errors grow from one iteration to the next. In TF32, Muon's own
/// polynomial has room for them, but Polar Express's would send a singular value past a million.
bool toleratesGramForm(const View& x, const OrthogonalizeOptions& options) {
  const bool inTf32 = x.device.isGpu() && x.type == ElementType::kFloat && options.tensorCores;
  const Coefficients usual = coefficientsOf({}, 0);
  return !inTf32 || (coefficientsOf(options, 0) == usual && listedCoefficients(options).empty());
}

/// Several iterations are one product with a polynomial Q in R = XX'. Rounding gives R small
/// negative eigenvalues, which each iteration multiplies by a squared, 12 or more. So after a few,
/// Q is applied and R is made afresh.
size_t iterationsInRound(size_t round, bool gram) { return !gram ? 1 : round == 0 ? 2 : 3; }

size_t squaresFor(bool gram) { return gram ? 4 : 2; }

size_t roundsOf(size_t iterations, bool gram) {
  size_t rounds = 0;
  for (size_t done = 0; done < iterations; ++rounds) done += iterationsInRound(rounds, gram);
  return rounds;
}

/// The norms are doubles, so that a float matrix's cannot overflow.
void normalize(const Stack& to, const Stack& from, const View& factors, double epsilon,
               double scale) {
  const size_t count = factors.size();
  const auto rows = [count](const Stack& stack) {
    View view = stack.first;
    if (count > 1) view = {view.data, count, view.size(), stack.pitch, view.device, view.type};
    return AnyMatrix(view, nullptr);
  };
  const AnyMatrix x = rows(from);
  reduceNorm(2, {count, from.first.size(), 1}, viewOf(x), factors);
  applyMethod(kOrthogonalize, ops::BoundedInverse{scale, atLeast(epsilon, kAboveZero)},
              {{{"norms", AnyMatrix(factors, nullptr)}}});
  visitArithmetic(to.first.type, [&]<class T>(T) {
    const ops::Normalize<T> op{static_cast<const double*>(factors.data), count > 1 ? 1U : 0U};
    applyMethod(kOrthogonalize, op, {{{"out", rows(to)}, {"x", x}}});
  });
}

/// The iterations on some normalized matrices. Each round takes them from `now` to `next`, and the
/// two then change places.
struct Iteration {
  const OrthogonalizeOptions& options;
  size_t count;
  Stack now;
  Stack next;
  std::array<Stack, 4> squares;

  Iteration part(Range matrices) const {
    Iteration some{
        options, matrices.size(), now.from(matrices.begin), next.from(matrices.begin), {}};
    for (size_t i = 0; i < squares.size(); ++i) some.squares[i] = squares[i].from(matrices.begin);
    return some;
  }

  void run(bool gram, double scale) {
    const auto all = static_cast<size_t>(options.iterations);
    Range iterations;
    for (size_t round = 0; iterations.end < all; ++round) {
      iterations = {iterations.end, atMost(iterations.end + iterationsInRound(round, gram), all)};
      const Stack q = polynomial(iterations);
      const MulOptions how{.transposeB = isTall(), .scaleAB = iterations.end == all ? scale : 1};
      backend().multiply(isTall() ? products(next, now, q, how) : products(next, q, now, how));
      std::swap(now, next);
    }
  }

 private:
  const MatrixBackend& backend() const { return backendOf(now.first.device); }
  /// A tall matrix is not transposed: R is then X'X, and Q multiplies from the right.
  bool isTall() const { return now.first.height > now.first.width; }

  Products products(const Stack& c, const Stack& a, const Stack& b, const MulOptions& how) const {
    return {c, a, b, how, count, options.tensorCores};
  }

  /// c = ab, for symmetric factors that commute, so that half of it need be computed.
  void multiplySymmetric(const Stack& c, const Stack& a, const Stack& b) const {
    backend().multiplyLower(products(c, a, b, {.transposeB = true}));
    backend().mirror({c, c, count});
  }

  /// The Q whose product with X is X after those iterations.
  Stack polynomial(Range iterations) const {
    auto [r, p, q, spare] = squares;
    backend().multiplyLower(
        products(r, now, now, {.transposeA = isTall(), .transposeB = !isTall()}));
    backend().mirror({r, r, count});
    if (iterations.size() == 1) q = p;
    for (size_t i = 0; i < iterations.size(); ++i) {
      const auto [a, b, c] = coefficientsOf(options, iterations.begin + i);
      const Stack factor = i == 0 ? q : p;
      backend().multiplyLower(products(factor, r, r, {.transposeB = true, .scaleAB = c}));
      backend().mirror({factor, r, count, b, a});
      if (i > 0) {
        multiplySymmetric(spare, q, factor);
        std::swap(q, spare);
      }
      if (i + 1 == iterations.size()) break;
      multiplySymmetric(spare, r, factor);
      multiplySymmetric(r, factor, spare);
    }
    return q;
  }
};

}  // namespace

std::span<const Coefficients> listedCoefficients(const OrthogonalizeOptions& options) {
  const std::span all = options.coefficients;
  return {all.begin(), std::find(all.begin(), all.end(), Coefficients{})};
}

void newtonSchulz(const View& out, const View& x, size_t count, const View& scratch,
                  const OrthogonalizeOptions& options, double scale) {
  const size_t height = x.height / count;
  const size_t side = std::min(height, x.width);
  const bool gram = suitsGramForm(height, x.width) && toleratesGramForm(x, options);
  const auto stackOf = [height](View all) {
    all.height = height;
    return Stack{all, height * all.stride};
  };
  size_t used = 0;
  const auto take = [&](size_t rows, size_t columns) {
    const size_t pitch = paddedForProducts(rows * columns);
    void* const first = scratch.addressOf(std::exchange(used, used + count * pitch));
    return Stack{{first, rows, columns, columns, scratch.device, scratch.type}, pitch};
  };
  const View factors = rowView(take(1, 2).first.data, count, ElementType::kDouble, x.device);
  Iteration all{options, count, stackOf(out), take(height, x.width), {}};
  for (size_t i = 0; i < squaresFor(gram); ++i) all.squares[i] = take(side, side);
  // So as to end in `out`.
  if (roundsOf(static_cast<size_t>(options.iterations), gram) % 2 != 0)
    std::swap(all.now, all.next);
  normalize(all.now, stackOf(x), factors, options.epsilon, options.iterations == 0 ? scale : 1);

  // Threads that each have a matrix never wait for one another, which is worth a few idle ones.
  const size_t threads = backendOf(x.device).productThreads();
  parallel(4 * count >= 3 * threads ? atMost(count, threads) : 1, Subnormals::kKeep,
           [&](Worker worker) { all.part(worker.share(count)).run(gram, scale); });
}

AnyMatrix takeWorkspace(std::string_view function, AnyMatrix* kept, size_t count,
                        std::span<const Argument> others) {
  const View& like = *others.front().view;
  memoryOf(like.device).scratch(like.device);
  backendOf(like.device).prepareProducts(like.device);
  const bool willDo = kept != nullptr && kept->device() == like.device && kept->isContiguous() &&
                      kept->getElementCnt() >= count &&
                      addressesOf(viewOf(*kept)).begin % sizeof(double) == 0;
  if (!willDo) {
    const AnyMatrix made = allocateMatrix(function, 1, count, like.type, like.device);
    return kept != nullptr ? *kept = made : made;
  }
  for (const Argument& other : others) checkAccess(function, {writes("workspace", *kept), other});
  return withView(*kept, rowView(viewOf(*kept).data, count, like.type, like.device));
}

}  // namespace gradstep::detail

size_t gradstep::orthogonalizeScratch(size_t height, size_t width) {
  using namespace detail;
  const size_t side = std::min(height, width);
  return paddedForProducts(2) + paddedForProducts(height * width) +
         squaresFor(suitsGramForm(height, width)) * paddedForProducts(side * side);
}
