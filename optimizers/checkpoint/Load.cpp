#include <algorithm>

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/checkpoint/Checkpoint.h"
#include "gradstep/optimizers/checkpoint/Manifest.h"
#include "gradstep/optimizers/checkpoint/Slots.h"
#include "gradstep/utils/detail/Checksum.h"

namespace gradstep::detail {
namespace {

/// Moves a file's tensors through one small buffer.
class Reader : public SafetensorsFile {
 public:
  using SafetensorsFile::SafetensorsFile;

  /// Given a manifest, it must be the one listed there.
  uint32_t checksumOf(const Slot& slot, const Manifest* manifest) {
    const StoredTensor& stored = tensor(slot.key);
    uint32_t sum = 0;
    forEachTile({0, stored.bytes.size()}, kPieceBytes,
                [&](Range piece) { sum = checksum(fetch(stored, piece), sum); });
    if (manifest == nullptr) return sum;
    const auto listed = manifest->checksums.find(slot.key);
    if (listed == manifest->checksums.end() || listed->second != sum) {
      fail(context(), {"corrupt: tensor ", inQuotes(slot.key), " fails its checksum"});
    }
    return sum;
  }

  /// The slot's tensor must have a type that we know.
  void copyInto(const Slot& slot) {
    const StoredTensor& stored = tensor(slot.key);
    const ElementType type = typeOfDtype(stored.dtype).value();
    const size_t unit = sizeOf(type);
    forEachTile(slot.held, kPieceBytes / unit, [&](Range piece) {
      const std::span bytes = fetch(stored, {piece.begin * unit, piece.end * unit});
      unpackRange(slot.view, {piece.begin - slot.held.begin, piece.end - slot.held.begin},
                  rowView(bytes.data(), piece.size(), type));
    });
  }

  [[noreturn]] void refuse(const Slot& slot) const {
    const StoredTensor& stored = tensor(slot.key);
    fail(context(), {"tensor ", inQuotes(slot.key), " is ", inQuotes(stored.dtype), " ",
                     textOf(stored.shape), " in the file, but \"", dtypeOf(slot.view.type), "\" ",
                     textOf(slot.shape), " in the optimizer"});
  }

 private:
  std::span<std::byte> fetch(const StoredTensor& stored, Range bytes) {
    const std::span piece(buffer_.data(), bytes.size());
    read(stored, bytes.begin, piece);
    return piece;
  }

  std::vector<std::byte> buffer_ = std::vector<std::byte>(kPieceBytes);
};

/// Making one checks the whole file against the model and changes nothing; apply() then reads the
/// file again.
class Restoration {
 public:
  static constexpr std::string_view kName = "Optimizer::load";

  Restoration(Model& model, const std::filesystem::path& path)
      : model_(model),
        file_(kName, path),
        manifest_(decodeManifest(file_.context(), file_.header().metadata)),
        parameters_(model.parameters()) {
    checkAlgorithm();
    fitParameters();
    slots_ = slotsOf(parameters_, manifest_.prefix);
    for (const Slot& slot : slots_) checkForm(slot);
    const size_t tables = readSchedule() ? 1 : 0;
    if (slots_.size() + tables != file_.header().tensors.size()) {
      fail(file_.context(), {"it has tensors that its metadata does not explain"});
    }
    for (const Slot& slot : slots_) file_.checksumOf(slot, &manifest_);
  }

  /// Tells this file from another.
  uint32_t identity() const {
    Metadata metadata = file_.header().metadata;
    return seal(metadata);
  }

  void apply() {
    model_.engine().wait();
    model_.restore(kName, std::move(manifest_.setup), manifest_.progress, std::move(parameters_));
    for (const Slot& slot : slots_) file_.copyInto(slot);
  }

 private:
  void checkAlgorithm() const {
    const Setup& theirs = manifest_.setup;
    const Setup& ours = model_.setup();
    if (theirs.settings.index() != ours.settings.index()) {
      fail(file_.context(), {"its algorithm is ", factsOf(theirs.settings).name,
                             ", but the optimizer's is ", factsOf(ours.settings).name});
    }
    if (theirs.options.rounding != ours.options.rounding) {
      const bool stochastic = theirs.options.rounding == Rounding::kStochastic;
      fail(file_.context(), {"it was saved ", stochastic ? "with" : "without",
                             " stochastic rounding, unlike this optimizer"});
    }
  }

  void fitParameters() {
    auto unmatched = manifest_.parameters;
    for (Parameter& parameter : parameters_) {
      const auto node = unmatched.extract(parameter.name);
      if (!node) fail(file_.context(), {"tensor ", inQuotes(parameter.name), " is missing"});
      if (node.mapped().sparse != (parameter.rows != nullptr)) {
        fail(file_.context(), {inQuotes(parameter.name), " is ",
                               parameter.rows ? "dense" : "sparse", " in the file, but not here"});
      }
      node.mapped().options.shape = parameter.options.shape;
      parameter.options = node.mapped().options;
      parameter.stepsBefore = node.mapped().stepsBefore;
      parameter.check(file_.context(), manifest_.setup);
      parameter.fitState(file_.context(), manifest_.setup);
    }
    if (!unmatched.empty()) {
      fail(file_.context(), {"it has the parameter ", inQuotes(unmatched.begin()->first),
                             ", which has not been added to the optimizer"});
    }
  }

  /// Returns whether the schedule has a tensor.
  bool readSchedule() {
    std::vector<double> table;
    if (manifest_.curve.kind == Curve::Kind::kTable) {
      const size_t stored = file_.tensor(scheduleKey(manifest_.prefix)).bytes.size();
      table.resize(std::min<size_t>(stored / sizeof(double), Schedule::kMostCustomSteps));
      const Slot slot = scheduleSlot(table, manifest_.prefix);
      checkForm(slot);
      file_.checksumOf(slot, &manifest_);
      file_.copyInto(slot);
    }
    manifest_.setup.schedule = Schedule(manifest_.curve, std::move(table), file_.context());
    return !manifest_.setup.schedule.table().empty();
  }

  void checkForm(const Slot& slot) const {
    const StoredTensor& stored = file_.tensor(slot.key);
    if (stored.dtype != dtypeOf(slot.view.type) || stored.shape != slot.shape) file_.refuse(slot);
  }

  Model& model_;
  Reader file_;
  Manifest manifest_;
  std::vector<Parameter> parameters_;
  std::vector<Slot> slots_;
};

/// Whether a stored tensor of any rank is this parameter. Equal sizes are not enough: they would
/// let a transposed matrix in.
bool fits(Shape stored, const Parameter& parameter) {
  if (!holds(stored, parameter.value.getElementCnt())) return false;
  if (Shape given = parameter.options.shape; !given.empty()) {
    std::erase(given, 1);
    std::erase(stored, 1);
    return given == stored;
  }
  size_t rows = 1;
  for (size_t i = 0; i < stored.size() && rows != parameter.value.getHeight(); ++i) {
    rows *= stored[i];
  }
  return rows == parameter.value.getHeight();
}

}  // namespace

void loadCheckpoint(Model& model, const std::filesystem::path& path) {
  std::optional<Restoration> restoration;
  model.team().together([&] { restoration.emplace(model, path); });
  model.team().agree(Restoration::kName, model, {static_cast<double>(restoration->identity())});
  model.team().together([&] { restoration->apply(); });
}

void loadValues(Model& model, const std::filesystem::path& path) {
  constexpr std::string_view kName = "Optimizer::loadWeights";
  std::optional<Reader> file;
  std::vector<Slot> slots;
  uint32_t identity = 0;
  model.team().together([&] {
    file.emplace(kName, path);
    const std::string prefix = freePrefix(model.parameters());
    for (const Parameter& parameter : model.parameters()) {
      const Slot& slot = slots.emplace_back(valueSlot(parameter, prefix));
      const StoredTensor& stored = file->tensor(slot.key);
      const std::optional<ElementType> type = typeOfDtype(stored.dtype);
      if (!type || !isFloating(*type) || !fits(stored.shape, parameter)) file->refuse(slot);
    }
    const Metadata& metadata = file->header().metadata;
    std::optional<Manifest> manifest;
    if (hasManifest(metadata)) manifest = decodeManifest(file->context(), metadata);
    for (const Slot& slot : slots) {
      const uint32_t sum = file->checksumOf(slot, manifest ? &*manifest : nullptr);
      identity = checksum(std::as_bytes(std::span(&sum, 1)), identity);
    }
  });
  model.team().agree(kName, model, {static_cast<double>(identity)});
  model.team().together([&] {
    model.engine().wait();
    model.catchUp();  // or idle steps from before would land on the new weights
    for (const Slot& slot : slots) file->copyInto(slot);
    model.syncFromValues();
    model.engine().wait();
  });
}

}  // namespace gradstep::detail
