#include "gradstep/optimizers/Algorithms.h"

#include "gradstep/optimizers/algorithm/BuiltIn.h"

namespace gradstep {

using namespace detail;

namespace {

template <class... Settings>
auto defaultsOf(const std::variant<Settings...>& /*any*/) {
  return std::array{AlgorithmSettings(Settings{})...};
}

}  // namespace

std::vector<std::string_view> algorithmNames() {
  std::vector<std::string_view> names;
  for (const AlgorithmSettings& settings : defaultsOf(AlgorithmSettings{})) {
    names.push_back(Algorithm(settings).name());
  }
  return names;
}

AlgorithmSettings algorithmNamed(std::string_view name) {
  for (const AlgorithmSettings& settings : defaultsOf(AlgorithmSettings{})) {
    if (name == Algorithm(settings).name()) return settings;
  }
  fail("Optimizer",
       {"no algorithm is named ", inQuotes(name), "; there are ", listOf(algorithmNames())});
}

Algorithm::Algorithm(const AlgorithmSettings& settings)
    : declaration_(&builtInDeclaration(settings.index())), settings_(settings) {}

Algorithm::Algorithm(std::string_view name, double learningRate)
    : Algorithm(withLearningRate("Optimizer", algorithmNamed(name), learningRate)) {}

Algorithm::Algorithm(const Declaration& declaration, const void* settings)
    : declaration_(&declaration), settings_(Bytes{}) {
  std::memcpy(data(), settings, declaration.settingsBytes);
}

std::string_view Algorithm::name() const { return declaration_->name; }

double Algorithm::learningRate() const { return declaration_->find(Role::kRate)->get(data()); }

const void* Algorithm::data() const {
  if (builtIn() == nullptr) return std::get_if<Bytes>(&settings_)->bytes;
  return std::visit([](const auto& settings) -> const void* { return &settings; }, *builtIn());
}

void Algorithm::checkIs(const std::type_info& type) const {
  if (type == *declaration_->type) return;
  fail("Algorithm::as", {"the algorithm is ", name(), ", whose settings are of another type"});
}

}  // namespace gradstep
