#pragma once

#include "support/Support.h"

// An optimizer's test file describes it here, with its formula written out again in plain double
// arithmetic, and so has it crossed with the properties that all must have.
namespace gradstep::test {

struct OperandSpec {
  std::string name;
  bool written = true;
  bool positive = false;
  bool single = false;  ///< 1 x 1
};

inline OperandSpec readOnly(const std::string& name) { return {name, false}; }
inline OperandSpec positive(const std::string& name) { return {name, true, true}; }

struct ScalarSpec {
  enum class Kind { kNumber, kRate, kWhole };
  std::string name;
  double typical;
  Values refused = {-1};  ///< beside NaN and the infinities
  Kind kind = Kind::kNumber;
};

inline ScalarSpec fraction(const std::string& name, double typical) {
  return {name, typical, {-0.1, 1}};
}
inline ScalarSpec momentum(const std::string& name) { return {name, 0.8, {-0.1, 1.5}}; }
inline ScalarSpec rate(const std::string& name = "learningRate") {
  return {name, 0.1, {-1}, ScalarSpec::Kind::kRate};
}
inline ScalarSpec whole(const std::string& name, double typical, const Values& refused) {
  return {name, typical, refused, ScalarSpec::Kind::kWhole};
}

using UpdateCall = std::function<void(const std::vector<AnyMatrix>&, const Values&)>;
/// The scalars are followed by the matrices' width.
using UpdateFormula = std::function<void(std::vector<Values>& operands, const Values& scalars)>;

/// `call` takes the matrices, as float or as double, and the scalars.
template <class Call>
UpdateCall calling(const Call& call) {
  return [call](const std::vector<AnyMatrix>& operands, const Values& scalars) {
    detail::visitArithmetic(viewOf(operands.front()).type, [&]<class T>(T) {
      std::vector<BaseMatrixT<T>> typed(operands.begin(), operands.end());
      call(typed, scalars);
    });
  };
}

/// `formula` takes one element of each operand, and the scalars.
UpdateFormula perElement(const std::function<void(Values& x, const Values& s)>& formula);

struct UpdateSpec {
  std::string function;
  std::vector<OperandSpec> operands;
  std::vector<ScalarSpec> scalars;
  UpdateCall call;
  UpdateFormula formula;
  /// Whether tests/data has cases under the function's name.
  bool hasReference = true;
};

/// One tensor under Optimizer, in plain double arithmetic.
struct Plain {
  Values w;
  Values g{};
  std::array<Values, 3> state{Values(w.size()), Values(w.size()), Values(w.size())};
  double b = 1;
  double t = 0;
  double rate = 0;
  double decay = 0;
  bool trustRatio = true;
  size_t width = w.size();
  /// As the parameter's options give it.
  Shape shape{};
  /// Its first weights, for a formula that keeps them.
  Values start{};
};

using StepFormula = std::function<void(Plain&)>;

/// `formula` takes the tensor and one element's value, gradient and three numbers of state.
StepFormula perElementStep(const std::function<void(const Plain&, double& w, double g,
                                                    std::array<double, 3>& s)>& formula);

struct AlgorithmSpec {
  Algorithm settings;
  /// What the test gave it, stated again so that they do not come from the code under test.
  std::string name;
  double rate;
  double decay;
  std::vector<std::string> states;
  StepFormula formula;
  bool acceptsSparse;
  /// For an algorithm that cannot be made by its name.
  std::optional<Algorithm> defaults{};
  /// In place of `formula`, for all tensors at once. The second argument is the model's state.
  std::function<void(std::vector<Plain>&, Values&)> modelFormula{};
  /// Whether an element's step jumps where a sign changes, so that a rounding may cost all of it.
  bool jumps = false;
};

/// Whether the algorithm or function takes no sums, so that its bits are promised.
bool isElementwise(std::string_view name);
bool isElementwise(const Algorithm& settings);

double norm2(const Values& values);
/// The legacy updates' common ending.
inline void tail(double& w, double g, double& m, double r, double eta, double mu, double lambda) {
  m = mu * m - eta * r * g - std::min(eta * r * lambda, 1.0) * w;
  w += m;
}

/// With the settings that the case names, and our defaults for those that the peer took by default.
Algorithm algorithmOf(const std::string& name, const ReferenceCase& reference);
/// Adds the case's start as "w", and steps it with each gradient. Returns the value.
AnyMatrix follow(const ReferenceCase& reference, Optimizer& optimizer, Place place);
/// Checks each case of that name, by default the algorithm's, against the final value that the peer
/// reached.
void expectReferenceTrajectory(const std::string& algorithm, Place place, double tolerance = 0,
                               const std::string& name = "");

template <class Spec>
struct Trial {
  Spec spec;
  Place place;
  friend std::ostream& operator<<(std::ostream& out, const Trial& trial) {
    return out << trial.place.name();
  }
};

template <class Spec>
class SpecTest : public testing::TestWithParam<Trial<Spec>> {
 protected:
  void SetUp() override {
    if (place.gpu) {
      REQUIRE_GPU();
    }
  }
  const Spec& spec = this->GetParam().spec;
  const Place place = this->GetParam().place;
};

using UpdateProperties = SpecTest<UpdateSpec>;
using AlgorithmProperties = SpecTest<AlgorithmSpec>;

template <class Spec>
auto everywhere(const Spec& spec) {
  return testing::ValuesIn(std::vector<Trial<Spec>>{{spec, {ElementType::kFloat, false}},
                                                    {spec, {ElementType::kDouble, false}},
                                                    {spec, {ElementType::kFloat, true}},
                                                    {spec, {ElementType::kDouble, true}}});
}

#define TEST_UPDATE(Name, spec)                                      \
  INSTANTIATE_TEST_SUITE_P(Name, UpdateProperties, everywhere(spec), \
                           testing::PrintToStringParamName())
#define TEST_ALGORITHM(Name, spec)                                      \
  INSTANTIATE_TEST_SUITE_P(Name, AlgorithmProperties, everywhere(spec), \
                           testing::PrintToStringParamName())

}  // namespace gradstep::test
