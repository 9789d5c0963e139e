#include <gradstep/Rule.h>

#include <cstdio>

struct NovoGrad {
  double rate = 0.1;
  double beta1 = 0.9;
  double beta2 = 0.5;
};

// [definition]
template <>
struct gradstep::Definition<NovoGrad> : DefinitionBase {
  static constexpr std::string_view kName = "novograd";
  static constexpr Setting<NovoGrad> kSettings[]{
      {"rate", &NovoGrad::rate, kNonNegative, Role::kRate},
      {"beta1", &NovoGrad::beta1, kFraction},
      {"beta2", &NovoGrad::beta2, kFraction}};
  static constexpr State kStates[]{{"m"}, {.name = "v", .per = Per::kTensor}};
  static constexpr NormSet kNorms = kGradientNorm;

  GRADSTEP_HD static double factor(const NovoGrad& s, const StepContext& c,
                                   const TensorNorms& norms, double& v) {
    const double square = norms.gradient * norms.gradient;
    v = c.firstTime ? square : s.beta2 * v + (1 - s.beta2) * square;
    return divideOrZero(1.0, std::sqrt(v));
  }

  template <class T>
  GRADSTEP_HD static auto rule(const NovoGrad& s, const StepContext& c) {
    return [keep = T(s.beta1), scale = T(c.factor), rate = T(c.rate)](T& w, T g, T& m) {
      m = keep * m + scale * g;
      w -= rate * m;
    };
  }
};
// [definition]

int main() {
  gradstep::CpuMatrix w(1, 1), g(1, 1);
  gradstep::Optimizer optimizer(NovoGrad{});
  optimizer.add("w", w, g);
  for (const float gradient : {1.0F, 7.0F}) {  // the root of v is 1, and then 5
    g.assign(gradient);
    optimizer.step();
  }
  std::printf("%.2f\n", w.getElement(0, 0));  // prints -0.33
}
