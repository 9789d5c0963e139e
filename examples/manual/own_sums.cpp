#include <gradstep/Rule.h>

#include <cstdio>

struct CentredSgd {
  double rate = 0.1;
};

// [definition]
template <>
struct gradstep::Definition<CentredSgd> : DefinitionBase {
  static constexpr std::string_view kName = "centred_sgd";
  static constexpr Setting<CentredSgd> kSettings[]{
      {"rate", &CentredSgd::rate, kNonNegative, Role::kRate}};
  static constexpr size_t kSums = 1;

  template <class T>
  GRADSTEP_HD static auto terms(const CentredSgd&, const StepContext&) {
    return [](Unused /*w*/, T g) { return Terms{g}; };
  }

  GRADSTEP_HD static double factor(const CentredSgd&, const StepContext&,
                                   const TensorNorms& norms) {
    return norms.sums[0] / norms.count;  // the rule finds this in c.factor
  }

  template <class T>
  GRADSTEP_HD static auto rule(const CentredSgd&, const StepContext& c) {
    return [mean = T(c.factor), rate = T(c.rate)](T& w, T g) { w -= rate * (g - mean); };
  }
};
// [definition]

int main() {
  const float gradient[] = {1, 5};
  const gradstep::CpuMatrix w(1, 2);
  gradstep::Optimizer optimizer(CentredSgd{});
  optimizer.add("w", w, gradstep::CpuMatrix(gradient, 1, 2));
  optimizer.step();
  std::printf("%.1f %.1f\n", w.getElement(0, 0), w.getElement(0, 1));  // prints 0.2 -0.2
}
