#pragma once

#include "gradstep/matrix/PNorm.h"
#include "gradstep/optimizers/rules/Muon.h"

namespace gradstep {

template <>
struct Definition<NorMuon> : detail::MuonDefinition<NorMuon> {
  static constexpr std::string_view kName = "normuon";
  static constexpr Setting<NorMuon> kOwnSettings[]{{"beta2", &NorMuon::beta2, kFraction},
                                                   {"rowEpsilon", &NorMuon::rowEpsilon, kPositive}};
  static constexpr State kOwnStates[]{{.name = "rowVar",
                                       .per = Per::kRow,
                                       .nonNegative = true,
                                       .torchName = "second_momentum_buffer"}};
  static constexpr auto kSettings = joined(MuonDefinition::kSettings, kOwnSettings);
  static constexpr auto kStates = joined(MuonDefinition::kStates, kOwnStates);

  static size_t scratchFor(size_t height, size_t width) {
    return std::max(orthogonalizeScratch(height, width), 2 * height + 2);
  }

  /// Everything after the orthogonalization is computed from the row norms, so it takes only two
  /// more passes over the matrices.
  template <class T>
  static void transform(const NorMuon& s, WholeMatrix<T> matrix) {
    orthogonalizeEach(matrix.work, matrix.count, matrix.scratch, iterationOf(s));

    const size_t rows = matrix.work.getHeight();
    size_t used = 0;
    const auto column = [&](size_t height) {
      used += height;
      return matrix.scratch.subMatrix(0, 1, used - height, used).reshaped(height, 1);
    };
    const auto byMatrix = [&](const BaseMatrixT<T>& ofRows) {
      return ofRows.reshaped(matrix.count, rows / matrix.count);
    };
    auto norms = column(rows), roots = column(rows), before = column(matrix.count),
         after = column(matrix.count);
    BaseMatrixT<T>& rowVar = matrix.lines[0];

    pNorm(norms, matrix.work);
    roots.square(norms);
    rowVar.add(rowVar, s.beta2, roots, (1 - s.beta2) / static_cast<double>(matrix.work.getWidth()));
    roots.sqrt(rowVar);
    roots.addScalar(s.rowEpsilon);

    // Rescale each matrix to the norm that it had before its rows were divided. A zero matrix stays
    // zero.
    pNorm(before, byMatrix(norms));
    norms.dotDiv(roots);
    pNorm(after, byMatrix(norms));
    after.clip(std::numeric_limits<T>::min(), std::numeric_limits<double>::infinity());
    before.dotDiv(after);

    BaseMatrixT<T>& factors = norms;
    factors.assign(T(scaleFor(s, matrix)));
    byMatrix(factors).mulColVector(before);
    factors.dotDiv(roots);
    matrix.work.mulColVector(factors);
  }
};

}  // namespace gradstep
