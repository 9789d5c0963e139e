#include "support/Specs.h"

#include "gradstep/optimizers/algorithm/Declaration.h"
#include "support/TestModel.h"

namespace gradstep::test {

UpdateFormula perElement(const std::function<void(Values&, const Values&)>& formula) {
  return [formula](std::vector<Values>& operands, const Values& scalars) {
    Values x(operands.size());
    for (size_t i = 0; i < operands.front().size(); ++i) {
      for (size_t k = 0; k < x.size(); ++k) x[k] = operands[k][i];
      formula(x, scalars);
      for (size_t k = 0; k < x.size(); ++k) operands[k][i] = x[k];
    }
  };
}

StepFormula perElementStep(
    const std::function<void(const Plain&, double&, double, std::array<double, 3>&)>& formula) {
  return [formula](Plain& p) {
    for (size_t i = 0; i < p.w.size(); ++i) {
      std::array<double, 3> s{p.state[0][i], p.state[1][i], p.state[2][i]};
      formula(p, p.w[i], p.g[i], s);
      for (size_t k = 0; k < s.size(); ++k) p.state[k][i] = s[k];
    }
  };
}

bool isElementwise(std::string_view name) {
  const std::array others{"lars",      "lamb",    "wngrad",  "muon",
                          "adafactor", "rowwise", "normuon", "prodigy"};
  return std::none_of(others.begin(), others.end(),
                      [name](const char* each) { return name.starts_with(each); });
}

bool isElementwise(const Algorithm& settings) {
  return isElementwise(settings.name()) && !detail::passesOf(settings).has(detail::Pass::kSumTerms);
}

double norm2(const Values& values) {
  long double sum = 0;
  for (const long double x : values) sum += x * x;
  return static_cast<double>(std::sqrt(sum));
}

Algorithm algorithmOf(const std::string& name, const ReferenceCase& reference) {
  Algorithm algorithm(algorithmNamed(name));
  if (algorithm.takesMatrices()) algorithm.set("tensorCores", 0);
  for (const auto& [setting, value] : reference.settings)
    algorithm.declaration().find(setting)->set(algorithm.data(), value);
  return algorithm;
}

AnyMatrix follow(const ReferenceCase& reference, Optimizer& optimizer, Place place) {
  const Values& start = reference.in[0];
  const size_t height = reference.dims.size() > 1 ? reference.dims[0] : 1;
  AnyMatrix value = place.matrix(height, start.size() / height, start, {1, 2});
  const AnyMatrix grad = place.matrix(height, start.size() / height, start, {3, 1});
  optimizer.add("w", value, grad, {.shape = reference.dims});
  for (size_t step = 1; step < reference.in.size(); ++step) {
    setValues(grad, reference.in[step]);
    optimizer.step();
  }
  return value;
}

void expectReferenceTrajectory(const std::string& algorithm, Place place, double tolerance,
                               const std::string& name) {
  const std::vector<ReferenceCase> cases = referenceCases(name.empty() ? algorithm : name);
  ASSERT_FALSE(cases.empty());
  for (size_t i = 0; i < cases.size(); ++i) {
    Optimizer optimizer(algorithmOf(algorithm, cases[i]));
    if (!cases[i].scalars.empty()) optimizer.setLearningRate(cases[i].scalars[0]);
    EXPECT_TRUE(near(follow(cases[i], optimizer, place), cases[i].out[0],
                     std::max(tolerance, place.tolerance())))
        << "case " << i;
  }
}

}  // namespace gradstep::test
