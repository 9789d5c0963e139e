#include "gradstep/optimizers/registry/OverlapIndex.h"

#include "gradstep/matrix/detail/Checks.h"
#include "gradstep/utils/detail/Buffer.h"

namespace gradstep::detail {
namespace {

size_t rootOf(Range run) { return run.begin + run.size() / 2; }
size_t lowestBit(size_t number) { return number & (~number + 1); }

}  // namespace

OverlapIndex::Hull OverlapIndex::Hull::of(const View& view) {
  const Range addresses = addressesOf(view);
  if (view.contiguous()) return {addresses, 0, {}};
  const size_t pitch = view.stride * sizeOf(view.type);
  return {addresses, pitch,
          Range{0, view.width * sizeOf(view.type)}.shifted(addresses.begin % pitch)};
}

void OverlapIndex::Hull::include(const Hull& other) {
  addresses = hullOf(addresses, other.addresses);
  columns = hullOf(columns, other.columns);
  if (pitch != other.pitch) pitch = 0;
}

bool OverlapIndex::Hull::mayMeet(const Hull& query) const {
  if (!meet(addresses, query.addresses)) return false;
  if (pitch == 0 || (query.pitch != 0 && query.pitch != pitch)) return true;
  const Range asked = query.pitch != 0
                          ? query.columns
                          : Range{0, query.addresses.size()}.shifted(query.addresses.begin % pitch);
  // Either may run past the end of a row, into the start of the next.
  return meet(columns, asked) || meet(columns.shifted(pitch), asked) ||
         meet(columns, asked.shifted(pitch));
}

void OverlapIndex::reserve(size_t count) { makeRoom(nodes_, count); }

void OverlapIndex::insert(const View& view, size_t owner) {
  if (view.size() == 0) return;
  nodes_.push_back({Hull::of(view), {}, owner});
  // Runs merge as a binary counter carries, so a view is sorted about log2(n) times in all.
  sort({size() - lowestBit(size() - rebuilt_), size()});
}

void OverlapIndex::rebuild(FunctionRef<void(FunctionRef<void(const View&, size_t)>)> list) {
  nodes_.clear();
  list([this](const View& view, size_t owner) {
    if (view.size() > 0) nodes_.push_back({Hull::of(view), {}, owner});
  });
  rebuilt_ = size();
  if (size() > 0) sort({0, size()});
}

void OverlapIndex::sort(Range run) {
  std::sort(nodes_.data() + run.begin, nodes_.data() + run.end, [](const Node& a, const Node& b) {
    return a.own.addresses.begin < b.own.addresses.begin;
  });
  summarise(run);
}

const OverlapIndex::Hull& OverlapIndex::summarise(Range run) {
  const size_t root = rootOf(run);
  Node& node = nodes_[root];
  node.subtree = node.own;
  for (const Range side : {Range{run.begin, root}, Range{root + 1, run.end}}) {
    if (side.size() > 0) node.subtree.include(summarise(side));
  }
  return node.subtree;
}

std::optional<size_t> OverlapIndex::find(const View& view, Confirm confirm) const {
  if (view.size() == 0) return std::nullopt;
  const Hull query = Hull::of(view);
  for (size_t end = size(); end > 0;) {
    const size_t begin = end > rebuilt_ ? end - lowestBit(end - rebuilt_) : 0;
    if (const auto owner = search({begin, end}, query, confirm)) return owner;
    end = begin;
  }
  return std::nullopt;
}

std::optional<size_t> OverlapIndex::search(Range run, const Hull& query, Confirm confirm) const {
  while (run.size() > 0) {
    const size_t root = rootOf(run);
    const Node& node = nodes_[root];
    if (!node.subtree.mayMeet(query)) break;
    if (node.own.mayMeet(query) && confirm(node.owner)) return node.owner;
    if (const auto owner = search({run.begin, root}, query, confirm)) return owner;
    run.begin = root + 1;
  }
  return std::nullopt;
}

void OverlapIndex::forEachSuspect(FunctionRef<void(size_t)> visit) const {
  size_t reach = 0;
  for (const Node& node : nodes_) {
    if (node.own.addresses.begin < reach) visit(node.owner);
    reach = atLeast(reach, node.own.addresses.end);
  }
}

}  // namespace gradstep::detail
