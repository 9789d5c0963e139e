#include "gradstep/matrix/cpu/Products.h"

#include <omp.h>

#include <cmath>
#include <mutex>

#include "gradstep/matrix/cpu/Elementwise.h"
#include "gradstep/matrix/cpu/OpenBlas.h"
#include "gradstep/matrix/cpu/Transpose.h"

namespace gradstep::detail::cpu {
namespace {

CBLAS_TRANSPOSE transposeIf(bool yes) { return yes ? CblasTrans : CblasNoTrans; }
int asInt(size_t n) { return static_cast<int>(n); }

/// OpenBLAS runs a product of up to this many multiplications on one thread, and so do we.
constexpr double kMostUnshared = 64 * 64 * 64;

double multiplicationsOf(const Products& products) {
  return double(products.c.first.size()) * double(products.depth());
}

/// Whether callers must run this product one at a time. OpenBLAS's serial build may hand one
/// buffer to two callers, whose products then come out wrong. Its OpenMP build shares out one
/// product at a time, and other callers would spin on the cores meanwhile.
bool needsTurn(const Products& products) {
  if (openblas_get_parallel() == OPENBLAS_SEQUENTIAL) return true;
  return openblas_get_parallel() == OPENBLAS_OPENMP && omp_in_parallel() == 0 &&
         omp_get_max_threads() > 1 && multiplicationsOf(products) > kMostUnshared;
}

std::mutex turnAtBlas;

/// Calls body(T{}, i, routine) for each product i, with the BLAS routine for the element type T.
template <class ForFloat, class ForDouble, class Body>
void forEachProduct(const Products& products, ForFloat forFloat, ForDouble forDouble,
                    const Body& body) {
  callThreadedLibrary([&] {
    const auto turn =
        needsTurn(products) ? std::unique_lock(turnAtBlas) : std::unique_lock<std::mutex>();
    for (size_t i = 0; i < products.count; ++i) {
      products.c.first.type == ElementType::kDouble ? body(double{}, i, forDouble)
                                                    : body(float{}, i, forFloat);
    }
  });
}

/// Works in bands of 16 rows, so that the transposed copy writes whole cache lines.
template <class T>
void mirrorOne(const Mirroring job, T* c, const T* addend) {
  constexpr size_t kBand = 16;
  const size_t side = job.c.first.width;
  const bool adds = job.ofAddend != 0 || job.ofIdentity != 0;
  forEachTile({0, side}, kBand, [&](Range rows) {
    for (size_t row = rows.begin; adds && row < rows.end; ++row) {
      const size_t first = row * side;
      applyRun([job](T& own, T added) { own = job.sum(own, added, false); }, {}, row, c + first,
               addend + first);
      c[first + row] = job.sum(c[first + row], addend[first + row], true);
    }
    const size_t inBlocks = rows.size() == kBand ? rows.begin : 0;
    for (size_t col = 0; col < inBlocks; col += 4) {
      for (size_t ahead = col + 16; ahead < col + 20; ++ahead)
        prefetchLine(c + ahead * side + rows.begin);
      for (size_t row = rows.begin; row < rows.end; row += 4)
        transposeFour(c + col * side + row, side, c + row * side + col, side);
    }
    for (size_t col = inBlocks; col < rows.end; ++col) {
      for (size_t row = atLeast(rows.begin, col + 1); row < rows.end; ++row)
        c[col * side + row] = c[row * side + col];
    }
  });
}

void multiplyInBlas(const Products& job) {
  forEachProduct(job, openBlas().sgemm, openBlas().dgemm, [&]<class T>(T, size_t i, auto gemm) {
    gemm(CblasRowMajor, transposeIf(job.options.transposeA), transposeIf(job.options.transposeB),
         asInt(job.c.first.height), asInt(job.c.first.width), asInt(job.depth()),
         T(job.options.scaleAB), job.a.matrix<T>(i), asInt(job.a.first.stride), job.b.matrix<T>(i),
         asInt(job.b.first.stride), T(job.options.scaleThis), job.c.matrix<T>(i),
         asInt(job.c.first.stride));
  });
}

void multiplyLowerInBlas(const Products& job) {
  const size_t side = job.c.first.height;
  if (job.a.first.data != job.b.first.data || job.options.transposeA == job.options.transposeB) {
    // BLAS has no routine for this. Thinner strips would waste less, but each packs its part of b
    // again.
    constexpr size_t kLowestStrip = 128;
    return forEachTile({0, side},
                       atLeast(kLowestStrip, ceilDiv(side, 8 * kLowestStrip) * kLowestStrip),
                       [&](Range rows) { multiplyInBlas(job.lowerStrip(rows)); });
  }
  forEachProduct(job, openBlas().ssyrk, openBlas().dsyrk, [&]<class T>(T, size_t i, auto syrk) {
    syrk(CblasRowMajor, CblasLower, transposeIf(job.options.transposeA), asInt(side),
         asInt(job.depth()), T(job.options.scaleAB), job.a.matrix<T>(i), asInt(job.a.first.stride),
         T(job.options.scaleThis), job.c.matrix<T>(i), asInt(job.c.first.stride));
  });
}

/// True for a pthread build that has been limited to one thread, as the Python package's is.
bool blasHasNoThreads() {
  return openblas_get_parallel() == OPENBLAS_THREAD && openblas_get_num_threads() == 1;
}

/// How many of our threads should each compute blocks of this product. It is 1 where OpenBLAS
/// shares the product out itself.
size_t blockThreads(const Products& job) {
  if (!blasHasNoThreads()) return 1;
  const double worthwhile = std::ceil(multiplicationsOf(job) / kMostUnshared);
  return size_t(atMost(atLeast(worthwhile, 1.0), double(productThreads())));
}

}  // namespace

size_t productThreads() {
  constexpr size_t kMostCallers = 64;  // as Debian builds it; with more it runs short of buffers
  // The OpenMP build sees that it is called from a parallel region, and stays on that thread.
  const bool staysOnCaller = openblas_get_parallel() == OPENBLAS_OPENMP || blasHasNoThreads();
  return staysOnCaller ? atMost(threadsFor(SIZE_MAX), kMostCallers) : 1;
}

void multiply(const Products& job) {
  const size_t threads = blockThreads(job);
  if (threads == 1) return multiplyInBlas(job);
  // One block for each thread. Each packs its own rows of a and columns of b, so squarer is better.
  const size_t height = job.c.first.height;
  const size_t width = job.c.first.width;
  size_t down = 1;
  for (size_t n = 2; n <= threads; ++n) {
    const auto packed = [&](size_t cuts) { return height * (threads / cuts) + width * cuts; };
    if (threads % n == 0 && packed(n) < packed(down)) down = n;
  }
  parallelFor(threads, SIZE_MAX, [&](size_t i) {
    const Range rows = evenPart(height, down, i % down);
    const Range columns = evenPart(width, threads / down, i / down);
    if (rows.size() > 0 && columns.size() > 0) multiplyInBlas(job.block(rows, columns));
  });
}

void multiplyLower(const Products& job) {
  const size_t threads = blockThreads(job);
  if (threads == 1) return multiplyLowerInBlas(job);
  // One band of rows for each thread. The area above a row grows with its square.
  const auto firstRow = [&](size_t band) {
    return size_t(double(job.c.first.height) * std::sqrt(double(band) / double(threads)));
  };
  parallelFor(threads, SIZE_MAX, [&](size_t band) {
    const Range rows{firstRow(band), firstRow(band + 1)};
    if (rows.size() == 0) return;
    if (rows.begin > 0) multiplyInBlas(job.block(rows, {0, rows.begin}));
    multiplyLowerInBlas(job.block(rows, rows));
  });
}

/// Runs on the calling thread. The other cores are busy with matrices of their own, or with
/// OpenBLAS's threads, which spin between products.
void mirror(const Mirroring& job) {
  visitArithmetic(job.c.first.type, [&]<class T>(T) {
    for (size_t i = 0; i < job.count; ++i)
      mirrorOne(job, job.c.matrix<T>(i), job.addend.matrix<T>(i));
  });
}

}  // namespace gradstep::detail::cpu
