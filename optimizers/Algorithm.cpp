#include "gradstep/optimizers/Algorithm.h"

#include "gradstep/optimizers/algorithm/Declaration.h"

namespace gradstep {

using namespace detail;

namespace {

const Field& fieldNamed(std::string_view function, const Algorithm& algorithm,
                        std::string_view name) {
  if (const Field* field = algorithm.declaration().find(name)) return *field;
  fail(function, {algorithm.name(), " has no setting ", inQuotes(name), "; it has ",
                  listOf(algorithm.settingNames())});
}

}  // namespace

std::vector<std::string_view> algorithmNames() {
  std::vector<std::string_view> names(BuiltIns::kCount);
  for (size_t i = 0; i < names.size(); ++i) names[i] = builtInDeclaration(i).name;
  return names;
}

Algorithm algorithmNamed(std::string_view name) {
  for (size_t i = 0; i < BuiltIns::kCount; ++i) {
    const Declaration& declaration = builtInDeclaration(i);
    if (declaration.name == name) return {declaration, declaration.defaults};
  }
  fail("Optimizer",
       {"no algorithm is named ", inQuotes(name), "; there are ", listOf(algorithmNames())});
}

Algorithm::Algorithm(std::string_view name, double learningRate)
    : Algorithm(withLearningRate("Optimizer", algorithmNamed(name), learningRate)) {}

Algorithm::Algorithm(const Declaration& declaration, const void* settings)
    : declaration_(&declaration) {
  std::memcpy(settings_, settings, declaration.settingsBytes);
}

std::string_view Algorithm::name() const { return declaration_->name; }

double Algorithm::learningRate() const { return settingOf(*this, Role::kRate); }

void Algorithm::setLearningRate(double learningRate) {
  *this = withLearningRate("Algorithm::setLearningRate", *this, learningRate);
}

SparseRows Algorithm::sparseRows() const {
  return denseOnlySetting(*this).empty() ? declaration_->sparse : SparseRows::kRefused;
}

Neighbours Algorithm::neighbours() const {
  if (declaration_->lineOperands > 1) return Neighbours::kShape;
  const bool byRows = declaration_->lineOperands > 0 || declaration_->wholeMatrix != nullptr;
  return byRows ? Neighbours::kMatrix : Neighbours::kAnyOrder;
}

bool Algorithm::takesMatrices() const { return declaration_->wholeMatrix != nullptr; }

bool Algorithm::stepsTensorsAlone() const { return !declaration_->passes.has(Pass::kModelFactor); }

std::vector<std::string_view> Algorithm::settingNames() const {
  std::vector<std::string_view> names;
  for (const Field& field : declaration_->fields) names.push_back(field.name);
  return names;
}

double Algorithm::get(std::string_view setting) const {
  return fieldNamed("Algorithm::get", *this, setting).get(data());
}

void Algorithm::set(std::string_view setting, double value) {
  constexpr std::string_view kName = "Algorithm::set";
  const Field& field = fieldNamed(kName, *this, setting);
  checkField(kName, field, value);
  field.set(data(), value);
}

void Algorithm::checkIs(const std::type_info& type) const {
  if (type == *declaration_->type) return;
  fail("Algorithm::as", {"the algorithm is ", name(), ", whose settings are of another type"});
}

}  // namespace gradstep
