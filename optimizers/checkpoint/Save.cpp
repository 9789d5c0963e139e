#include <algorithm>

#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/Optimizer.h"
#include "gradstep/optimizers/checkpoint/Items.h"
#include "gradstep/optimizers/checkpoint/Manifest.h"
#include "gradstep/optimizers/registry/Registry.h"
#include "gradstep/utils/detail/Checksum.h"

namespace gradstep {

using namespace detail;

namespace {

constexpr std::string_view kName = "Optimizer::save";

Manifest::Group describe(const Group& group) {
  Manifest::Group result{std::string(group.algorithm.name()), {}, {}};
  for (const Field& field : group.algorithm.declaration().fields) {
    const double value = field.get(group.algorithm.data());
    auto& stored = result.settings[std::string(field.name)] = value;
    if (field.kind == Field::Kind::kFlag) stored = value != 0;
  }
  if (group.schedule) result.schedule = group.schedule->curve();
  return result;
}

Manifest manifestOf(const Registry& registry) {
  Manifest manifest{
      registry.rounding,         registry.tables.clock(),         registry.hasScaler,
      registry.schedule.curve(), freePrefix(registry.parameters), registry.averageDecay};
  for (const Group& group : registry.groups) manifest.groups[group.name] = describe(group);
  const std::span records = registry.tables.readRecords(registry.room.slots);
  for (const Parameter& parameter : registry.parameters) {
    Manifest::Parameter& stored = manifest.parameters[parameter.name];
    stored = {parameter.options, parameter.table != nullptr, records[parameter.slot]};
    stored.options.group = registry.groups[parameter.group].name;
  }
  return manifest;
}

std::vector<Item> itemsOf(const Registry& registry, const std::string& prefix) {
  std::vector<Item> items;
  for (const Parameter& parameter : registry.parameters) {
    items.push_back(valueItem(parameter, prefix));
    for (const KeptState& state : parameter.states)
      items.push_back(stateItem(parameter, state, prefix));
    if (parameter.training) items.push_back(stateItem(parameter, *parameter.training, prefix));
  }
  const auto addFactors = [&](std::string_view group, const Schedule& schedule) {
    if (schedule.table().empty()) return;
    items.push_back(scheduleItem(scheduleKey(group, prefix), schedule.table()));
  };
  addFactors("", registry.schedule);
  for (const Group& group : registry.groups) {
    if (group.schedule) addFactors(group.name, *group.schedule);
  }
  return items;
}

/// Every process walks the tensors, and the first alone has a file.
class Writer {
 public:
  Writer(const Registry& registry, const std::filesystem::path& path)
      : registry_(registry),
        context_(contextOf(kName, path)),
        manifest_(manifestOf(registry)),
        items_(itemsOf(registry, manifest_.prefix)) {
    for (const Parameter& parameter : registry.parameters) {
      if (parameter.master != Master::kTaken) parameter.syncMaster();
    }
    layOut();
    if (!registry.transport || registry.transport->rank() == 0) file_.emplace(context_, path);
  }

  void writeAll() {
    for (const Item& item : items_) {
      forEachTile({0, item.count}, kPieceBytes / sizeOf(item.view.type),
                  [&](Range piece) { writePiece(item, piece); });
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
    std::stable_sort(items_.begin(), items_.end(), [](const Item& a, const Item& b) {
      return sizeOf(a.view.type) > sizeOf(b.view.type);
    });
    Range bytes;
    for (const Item& item : items_) {
      bytes = {bytes.end, bytes.end + item.count * sizeOf(item.view.type)};
      header_.tensors[item.key] = {std::string(dtypeOf(item.view.type)), item.shape, bytes};
      manifest_.checksums[item.key] = 0;
    }
    offset_ = encodedHeader().size();
  }

  std::string encodedHeader() {
    header_.metadata = encodeManifest(manifest_);
    return encodeHeader(context_, header_);
  }

  void writePiece(const Item& item, Range piece) {
    const size_t unit = sizeOf(item.view.type);
    const std::span bytes(buffer_.data(), piece.size() * unit);
    const Range mine{std::clamp(item.held.begin, piece.begin, piece.end),
                     std::clamp(item.held.end, piece.begin, piece.end)};
    const Range place{(mine.begin - piece.begin) * unit, (mine.end - piece.begin) * unit};
    registry_.together([&] {
      if (mine.size() == 0) return;
      packRange(rowView(&bytes[place.begin], mine.size(), item.view.type), item.view,
                {mine.begin - item.held.begin, mine.end - item.held.begin});
    });
    if (item.shared) registry_.transport->collect(bytes, place);
    onLeader([&] {
      uint32_t& sum = manifest_.checksums[item.key];
      sum = checksum(bytes, sum);
      file_->write(offset_, bytes);
      offset_ += bytes.size();
    });
  }

  void onLeader(FunctionRef<void()> work) {
    registry_.together([&] {
      if (file_) work();
    });
  }

  const Registry& registry_;
  std::string context_;
  Manifest manifest_;
  std::vector<Item> items_;
  Header header_;
  size_t offset_ = 0;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(kPieceBytes);
  std::optional<ReplacementFile> file_;
};

}  // namespace

void Optimizer::save(const std::filesystem::path& path) const {
  std::optional<Writer> writer;
  registry().agree(kName, [&](Call& /*call*/) { writer.emplace(registry(), path); });
  writer->writeAll();
}

}  // namespace gradstep
