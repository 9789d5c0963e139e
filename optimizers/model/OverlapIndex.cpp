#include "gradstep/optimizers/model/OverlapIndex.h"

#include "gradstep/matrix/detail/Checks.h"

namespace gradstep::detail {

std::optional<size_t> OverlapIndex::find(const View& view) const {
  const Range span = addressesOf(view);
  for (auto at = byEnd_.upper_bound(span.begin); at != byEnd_.end() && at->second.begin < span.end;
       ++at) {
    for (const Member& member : at->second.members) {
      if (overlap(member.view, view)) return member.owner;
    }
  }
  return std::nullopt;
}

void OverlapIndex::insert(const View& view, size_t owner) {
  if (view.size() == 0) return;
  Range span = addressesOf(view);
  std::vector<Member> members{{view, owner}};
  auto at = byEnd_.upper_bound(span.begin);
  for (; at != byEnd_.end() && at->second.begin < span.end; at = byEnd_.erase(at)) {
    span = {atMost(span.begin, at->second.begin), atLeast(span.end, at->first)};
    members.insert(members.end(), at->second.members.begin(), at->second.members.end());
  }
  byEnd_.emplace(span.end, Cluster{span.begin, std::move(members)});
}

}  // namespace gradstep::detail
