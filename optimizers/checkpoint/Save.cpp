#include <algorithm>

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/checkpoint/Checkpoint.h"
#include "gradstep/optimizers/checkpoint/Manifest.h"
#include "gradstep/optimizers/checkpoint/Slots.h"
#include "gradstep/utils/detail/Checksum.h"

namespace gradstep::detail {
namespace {

constexpr std::string_view kName = "Optimizer::save";

Manifest manifestOf(const Model& model) {
  const Setup& setup = model.setup();
  Manifest manifest{{setup.settings, setup.options, {}, setup.scaler},
                    setup.schedule.curve(),
                    model.engine().progress(),
                    freePrefix(model.parameters())};
  for (const Parameter& parameter : model.parameters()) {
    manifest.parameters[parameter.name] = {parameter.options, parameter.rows != nullptr,
                                           parameter.stepsBefore};
  }
  return manifest;
}

/// Every process walks the tensors, and the leader alone has a file.
class Writer {
 public:
  Writer(const Model& model, const std::filesystem::path& path)
      : team_(model.team()),
        context_(contextOf(kName, path)),
        manifest_(manifestOf(model)),
        slots_(slotsOf(model.parameters(), manifest_.prefix)) {
    for (const Parameter& parameter : model.parameters()) {
      if (parameter.masterIsDue) parameter.takeMaster();
    }
    const std::span table = model.setup().schedule.table();
    if (!table.empty()) slots_.push_back(scheduleSlot(table, manifest_.prefix));
    layOut();
    if (team_.leads()) file_.emplace(context_, path);
  }

  void writeAll() {
    for (const Slot& slot : slots_) {
      forEachTile({0, slot.count}, kPieceBytes / sizeOf(slot.view.type),
                  [&](Range piece) { writePiece(slot, piece); });
    }
    // The header comes last, since it holds the checksums.
    onLeader([&] {
      const std::string header = encodedHeader();
      file_->write(0, std::as_bytes(std::span(header)));
      file_->commit();
    });
  }

 private:
  /// Wider types come first, which aligns every tensor to its elements.
  void layOut() {
    std::stable_sort(slots_.begin(), slots_.end(), [](const Slot& a, const Slot& b) {
      return sizeOf(a.view.type) > sizeOf(b.view.type);
    });
    Range bytes;
    for (const Slot& slot : slots_) {
      bytes = {bytes.end, bytes.end + slot.count * sizeOf(slot.view.type)};
      header_.tensors[slot.key] = {std::string(dtypeOf(slot.view.type)), slot.shape, bytes};
      manifest_.checksums[slot.key] = 0;
    }
    offset_ = encodedHeader().size();
  }

  std::string encodedHeader() {
    header_.metadata = encodeManifest(manifest_);
    return encodeHeader(context_, header_);
  }

  void writePiece(const Slot& slot, Range piece) {
    const size_t unit = sizeOf(slot.view.type);
    const std::span bytes(buffer_.data(), piece.size() * unit);
    const Range mine{std::clamp(slot.held.begin, piece.begin, piece.end),
                     std::clamp(slot.held.end, piece.begin, piece.end)};
    const Range place{(mine.begin - piece.begin) * unit, (mine.end - piece.begin) * unit};
    team_.together([&] {
      if (mine.size() == 0) return;
      packRange(rowView(&bytes[place.begin], mine.size(), slot.view.type), slot.view,
                {mine.begin - slot.held.begin, mine.end - slot.held.begin});
    });
    if (slot.shared) team_.collect(bytes, place);
    onLeader([&] {
      uint32_t& sum = manifest_.checksums[slot.key];
      sum = checksum(bytes, sum);
      file_->write(offset_, bytes);
      offset_ += bytes.size();
    });
  }

  void onLeader(FunctionRef<void()> work) {
    team_.together([&] {
      if (file_) work();
    });
  }

  Team& team_;
  std::string context_;
  Manifest manifest_;
  std::vector<Slot> slots_;
  Header header_;
  size_t offset_ = 0;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(kPieceBytes);
  std::optional<ReplacementFile> file_;
};

}  // namespace

void saveCheckpoint(const Model& model, const std::filesystem::path& path) {
  std::optional<Writer> writer;
  model.team().together([&] { writer.emplace(model, path); });
  model.team().agree(kName, model, {});
  writer->writeAll();
}

}  // namespace gradstep::detail
