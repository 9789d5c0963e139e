#include "gradstep/optimizers/mpi/Bucket.h"

#include <utility>

namespace gradstep::detail::mpi {

Bucket::Bucket(std::span<const SharedView> views, size_t owner, size_t ranks)
    : views_(views), owner_(owner), ranks_(ranks) {
  advance();
}

void Bucket::advance() {
  // From this size on, a message of its own costs a piece less than being packed.
  constexpr size_t kFewestToGoAlone = 16384;
  done_ += std::exchange(size_, 0);
  for (; view_ < views_.size() && done_ >= partOf(view_).size(); ++view_)
    done_ -= partOf(view_).size();
  if (view_ == views_.size()) return;

  const SharedView& first = views_[view_];
  const size_t most = kBytes / atLeast(sizeOf(first.whole.type), sizeOf(first.mean.type));
  size_ = atMost(partOf(view_).size() - done_, most);
  if (size_ >= kFewestToGoAlone) return;
  for (size_t next = view_ + 1; next < views_.size(); ++next) {
    const size_t count = partOf(next).size();
    const bool alike =
        views_[next].whole.type == first.whole.type && views_[next].mean.type == first.mean.type;
    if (count > 0 && (!alike || count >= kFewestToGoAlone || size_ + count > most)) return;
    size_ += count;
  }
}

Bucket::Piece Bucket::front() const {
  const Range part = partOf(view_);
  const size_t begin = part.begin + done_;
  return {views_[view_], {begin, atMost(begin + size_, part.end)}, done_, 0};
}

void Bucket::forEachPiece(FunctionRef<void(const Piece&)> body) const {
  body(front());
  for (size_t view = view_ + 1, filled = front().elements.size(); filled < size_; ++view) {
    const Range part = partOf(view);
    if (part.size() > 0) body({views_[view], part, 0, filled});
    filled += part.size();
  }
}

}  // namespace gradstep::detail::mpi
