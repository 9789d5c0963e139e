#include "gradstep/optimizers/model/OverlapIndex.h"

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

void OverlapIndex::reserve(size_t count) {
  makeRoom(nodes_, count);
  makeRoom(subtrees_, count);
  makeRoom(reach_, count);
}

void OverlapIndex::insert(const View& view, size_t owner) {
  if (view.size() == 0) return;
  nodes_.push_back({Hull::of(view), owner});
  // Runs merge as a binary counter carries, so a view is sorted about log2(n) times in all.
  sort({size() - lowestBit(size() - reach_.size()), size()});
}

void OverlapIndex::rebuild(FunctionRef<void(FunctionRef<void(const View&, size_t)>)> list) {
  nodes_.clear();
  list([this](const View& view, size_t owner) {
    if (view.size() > 0) nodes_.push_back({Hull::of(view), owner});
  });
  if (size() > 0) sort({0, size()});
  reach_.clear();
  size_t furthest = 0;
  for (const Node& node : nodes_) {
    furthest = atLeast(furthest, node.hull.addresses.end);
    reach_.push_back({node.hull.addresses.begin, furthest});
  }
}

void OverlapIndex::sort(Range run) {
  std::sort(nodes_.data() + run.begin, nodes_.data() + run.end, [](const Node& a, const Node& b) {
    return a.hull.addresses.begin < b.hull.addresses.begin;
  });
  subtrees_.resize(size());
  summarise(run);
}

const OverlapIndex::Hull& OverlapIndex::summarise(Range run) {
  const size_t root = rootOf(run);
  Hull& subtree = subtrees_[root] = nodes_[root].hull;
  for (const Range side : {Range{run.begin, root}, Range{root + 1, run.end}}) {
    if (side.size() > 0) subtree.include(summarise(side));
  }
  return subtree;
}

/// The usual answer, several times as fast as the tree gives it: this search has no branch to
/// mispredict.
bool OverlapIndex::missesFirstRun(Range addresses) const {
  size_t last = 0;  // of those that begin before the addresses end
  for (size_t left = reach_.size(); left > 1; left -= left / 2) {
    last += reach_[last + left / 2].begin < addresses.end ? left / 2 : 0;
  }
  return reach_[last].end <= addresses.begin;
}

std::optional<size_t> OverlapIndex::find(const View& view, Confirm confirm) const {
  if (view.size() == 0) return std::nullopt;
  const Hull query = Hull::of(view);
  for (size_t end = size(); end > 0;) {
    const size_t begin = end > reach_.size() ? end - lowestBit(end - reach_.size()) : 0;
    if (end == reach_.size() && missesFirstRun(query.addresses)) break;
    if (const auto owner = search({begin, end}, query, confirm)) return owner;
    end = begin;
  }
  return std::nullopt;
}

std::optional<size_t> OverlapIndex::search(Range run, const Hull& query, Confirm confirm) const {
  while (run.size() > 0) {
    const size_t root = rootOf(run);
    const Node& node = nodes_[root];
    if (!subtrees_[root].mayMeet(query)) break;
    if (node.hull.mayMeet(query) && confirm(node.owner)) return node.owner;
    if (const auto owner = search({run.begin, root}, query, confirm)) return owner;
    run.begin = root + 1;
  }
  return std::nullopt;
}

void OverlapIndex::forEachSuspect(FunctionRef<void(size_t)> visit) const {
  for (size_t i = 1; i < reach_.size(); ++i) {
    if (reach_[i].begin < reach_[i - 1].end) visit(nodes_[i].owner);
  }
}

}  // namespace gradstep::detail
