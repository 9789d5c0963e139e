#include "gradstep/optimizers/sharding/Agreement.h"

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/model/Model.h"
#include "gradstep/utils/detail/Checksum.h"
#include "gradstep/utils/detail/Random.h"

namespace gradstep::detail {
namespace {

/// What the ranks must agree on, as a message names it.
constexpr std::array kTopics{
    "which function to call",
    "a group's algorithm, settings or schedule, the loss scaler, the adaptive clip or the "
    "averaging",
    "the tensors' names, order, shapes, types or options",
    "which tensors have gradients, or of what types",
    "the step counts or the loss scale",
    "the call's options or file",
    "the values that they start from; call broadcastValues() to give all those of rank 0"};
static_assert(2 * kTopics.size() <= Transport::kMostNumbers);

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

void mixGroup(uint64_t& hash, const Group& group, const Schedule& schedule) {
  mix(hash, checksum(group.name), checksum(group.algorithm.name()), group.schedule.has_value());
  for (const Field& field : group.algorithm.declaration().fields) {
    mix(hash, field.get(group.algorithm.data()));
  }
  const Curve& curve = schedule.curve();
  mix(hash, curve.kind, curve.warmupSteps, curve.steps, curve.finalFactor, curve.power, curve.gamma,
      schedule.tableChecksum());
}

template <class Options>
void mixLayout(uint64_t& hash, const AnyMatrix& matrix, const Options& options) {
  mix(hash, viewOf(matrix).type, matrix.getHeight(), matrix.getWidth(), options.scalar,
      options.order, options.shape.size());
  for (const size_t dim : options.shape) mix(hash, dim);
}

void mixParameter(uint64_t& hash, const Parameter& parameter, const Placement& placement) {
  const ParameterOptions& options = parameter.options();
  mix(hash, checksum(parameter.name()), parameter.group().index, placement.firstRank,
      parameter.states().all().size(), options.rateScale, options.weightDecay.value_or(-1),
      options.trustRatio, options.matrices.value_or(1), parameter.states().outline().storage);
  mixLayout(hash, parameter.value(), options);
}

uint32_t checksumOf(const View& value) {
  constexpr size_t kPiece = size_t{1} << 18;
  std::vector<std::byte> bytes(atMost(value.size(), kPiece) * sizeOf(value.type));
  uint32_t sum = 0;
  forEachTile({0, value.size()}, kPiece, [&](Range piece) {
    const View row = rowView(bytes.data(), piece.size(), value.type);
    packRange(row, value, piece);
    sum = checksum({bytes.data(), row.bytes()}, sum);
  });
  return sum;
}

std::array<uint64_t, kTopics.size()> hashesOf(const Model& model, std::span<const Shard> shards,
                                              std::string_view function, const Call& call) {
  uint64_t settings = 0;
  uint64_t tensors = 0;
  uint64_t gradients = 0;
  uint64_t counts = 0;
  uint64_t arguments = 0;
  uint64_t values = 0;
  const Clock clock = model.tables.clock();
  const LossScaler& scaler = clock.loss.scaler;
  mix(settings, model.options.rounding, clock.seed, model.tables.hasScaler(), scaler.growthFactor,
      scaler.backoffFactor, scaler.growthInterval, scaler.minScale,
      model.averaging.decay().value_or(-1), model.averaging.isEvaluating());
  mix(settings, model.stepping.clip().has_value(), clock.clip.ratio, clock.clip.decay,
      clock.clip.warmupSteps, clock.clip.warmupNorm);
  for (const Group& group : model.groups) mixGroup(settings, group, model.groups.scheduleOf(group));
  mix(counts, clock.steps, clock.startingSteps, clock.loss.goodSteps, clock.loss.scale);
  const std::span records = model.tables.readRecords();
  for (const Parameter& parameter : model.parameters) {
    const Shard& shard = shards[parameter.slot()];
    mixParameter(tensors, parameter, shard.placement);
    mix(counts, records[parameter.slot()].steps);
    if (!call.steps || !parameter.hasGrad()) continue;
    mix(gradients, checksum(parameter.name()), viewOf(parameter.grad()).type);
    if (!shard.sameOnAllRanks) mix(values, checksumOf(viewOf(parameter.value())));
  }
  for (const auto& [name, buffer] : model.parameters.buffers().entries()) {
    mix(tensors, checksum(name));
    mixLayout(tensors, buffer.matrix, buffer.options);
  }
  for (const double argument : call.arguments) mix(arguments, argument);
  return {checksum(function), settings, tensors, gradients, counts, arguments, values};
}

}  // namespace

void agree(Transport& transport, const Model& model, std::span<const Shard> shards,
           std::string_view function, FunctionRef<void(Call&)> prepare) {
  Call call;
  // A number is the same everywhere if its largest is the complement of its complement's largest.
  std::array<uint64_t, 2 * kTopics.size()> largest{};
  const auto describe = [&] {
    prepare(call);
    const auto mine = hashesOf(model, shards, function, call);
    for (size_t i = 0; i < mine.size(); ++i) {
      largest[2 * i] = mine[i];
      largest[2 * i + 1] = ~mine[i];
    }
  };
  transport.together(describe, largest);
  for (size_t i = 0; i < kTopics.size(); ++i) {
    if (largest[2 * i] != ~largest[2 * i + 1])
      fail(function, {"the ranks disagree on ", kTopics[i]});
  }
}

}  // namespace gradstep::detail
