#include "gradstep/optimizers/mpi/Fingerprints.h"

#include "gradstep/utils/detail/Checksum.h"

namespace gradstep::detail::mpi {
namespace {

template <class... Numbers>
void mix(uint64_t& hash, Numbers... numbers) {
  const auto bitsOf = []<class Number>(Number number) {
    if constexpr (std::is_floating_point_v<Number>) {
      return bitCast<uint64_t>(double{number});
    } else {
      return static_cast<uint64_t>(number);
    }
  };
  ((hash = randomBits(hash, bitsOf(numbers))), ...);
}

uint64_t hashOf(const Setup& setup) {
  uint64_t hash = 0;
  mix(hash, setup.settings.index(), setup.options.rounding, setup.options.seed);
  AlgorithmSettings settings = setup.settings;
  for (const Field& field : fieldsOf(settings)) {
    field.number != nullptr ? mix(hash, *field.number) : mix(hash, *field.flag);
  }
  const Curve& curve = setup.schedule.curve();
  mix(hash, curve.kind, curve.warmupSteps, curve.steps, curve.finalFactor, curve.power, curve.gamma,
      setup.schedule.tableChecksum());
  if (const std::optional<LossScaler>& scaler = setup.scaler) {
    mix(hash, scaler->growthFactor, scaler->backoffFactor, scaler->growthInterval,
        scaler->minScale);
  }
  return hash;
}

uint64_t hashOf(const std::vector<Parameter>& parameters) {
  uint64_t hash = 0;
  for (const Parameter& parameter : parameters) {
    const ParameterOptions& options = parameter.options;
    mix(hash, parameter.nameHash, parameter.stepsBefore, parameter.type(),
        parameter.value.getHeight(), parameter.value.getWidth(), options.rateScale,
        options.weightDecay.value_or(-1), options.trustRatio, options.shape.size());
    for (const size_t dim : options.shape) mix(hash, dim);
  }
  return hash;
}

}  // namespace

Fingerprints fingerprintsOf(std::string_view function, const Model& model,
                            std::initializer_list<double> arguments) {
  const Progress progress = model.engine().progress();
  uint64_t ofProgress = 0;
  mix(ofProgress, progress.steps, progress.goodSteps, progress.lossScale);
  uint64_t ofArguments = 0;
  for (const double argument : arguments) mix(ofArguments, argument);
  return {checksum(function), hashOf(model.setup()), hashOf(model.parameters()), ofProgress,
          ofArguments};
}

}  // namespace gradstep::detail::mpi
