#pragma once

#include "support/NewtonSchulz.h"

namespace gradstep::test {

/// Muon with Nesterov's momentum, or with a beta2 NorMuon, on a tensor of matrices `height` rows
/// each.
struct MuonFormula {
  double momentum;
  std::optional<double> beta2{};
  bool cautiousDecay = false;
  OrthogonalizeOptions iteration{};
  /// 0 if the tensor is one matrix.
  size_t height = 0;

  void operator()(Plain& p) const {
    const size_t size = height > 0 ? height * p.width : p.w.size();
    for (size_t first = 0; first < p.w.size(); first += size) {
      Values x(size);
      for (size_t i = 0; i < size; ++i) {
        double& m = p.state[0][first + i];
        m = momentum * m + (1 - momentum) * p.g[first + i];
        x[i] = (1 - momentum) * p.g[first + i] + momentum * m;
      }
      x = plainNewtonSchulz(x, p.width, iteration);
      if (beta2) normalizeRows(x, p.width, &p.state[1][first / p.width], *beta2);
      const double k = std::sqrt(std::max(1.0, static_cast<double>(size) / std::pow(p.width, 2)));
      for (size_t i = 0; i < size; ++i) {
        double& w = p.w[first + i];
        w -= p.rate * (k * x[i] + (cautiousDecay && x[i] * w < 0 ? 0 : p.decay * w));
      }
    }
  }

  static void normalizeRows(Values& x, size_t width, double* r, double beta2) {
    const double before = norm2(x);
    for (size_t row = 0; row < x.size() / width; ++row) {
      const std::span elements(x.data() + row * width, width);
      const double norm = norm2({elements.begin(), elements.end()});
      r[row] = beta2 * r[row] + (1 - beta2) * norm * norm / static_cast<double>(width);
      for (double& each : elements) each /= std::sqrt(r[row]) + 1e-10;
    }
    const double after = norm2(x);
    for (double& each : x) each *= after > 0 ? before / after : 0;
  }
};

}  // namespace gradstep::test
