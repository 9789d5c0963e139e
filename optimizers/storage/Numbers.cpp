#include "gradstep/optimizers/storage/Numbers.h"

#include "gradstep/matrix/BaseMatrix.h"
#include "gradstep/matrix/detail/Copy.h"
#include "gradstep/optimizers/cpu/Codecs.h"
#include "gradstep/optimizers/storage/Noise.h"

namespace gradstep::detail {
namespace {

/// How many elements are converted at a time.
constexpr size_t kBatch = 4096;

View rowFrom(const View& view, size_t first, size_t count) {
  return rowView(view.addressOf(first), count, view.type, view.device);
}

View sideRow(const Operand& operand, Range elements) {
  const Range sides = operand.sidesOf(elements);
  return rowView(operand.side + (sides.begin - operand.firstOfSide), sides.size(),
                 ElementType::kInt16, operand.view.device);
}

/// Both have the same codec and blocks.
void copyBits(const Operand& to, size_t first, const Operand& from, Range elements) {
  for (size_t done = 0; done < elements.size();) {
    // One side must have no gaps, so if both have, rows are filled one at a time.
    const size_t at = first + done - to.first;
    const size_t left = elements.size() - done;
    const bool byRows = !to.view.contiguous() && !from.view.contiguous();
    const Range run{0, byRows ? atMost(left, to.view.width - at % to.view.width) : left};
    const size_t source = elements.begin + done - from.first;
    if (to.view.contiguous() || byRows) {
      packRange(rowFrom(to.view, at, run.size()), from.view, run.shifted(source));
    } else {
      unpackRange(to.view, run.shifted(at), rowFrom(from.view, source, run.size()));
    }
    done += run.size();
  }
  if (to.side != nullptr)
    copyElements(sideRow(to, {first, first + elements.size()}), sideRow(from, elements));
}

/// Some elements of an operand, as they are stored, in memory on the host.
class HostCopy {
 public:
  HostCopy(const Operand& like, Range elements)
      : elements_(elements), operand_(onHostLike(like, elements, data_, sides_)) {}

  const Operand& operand() const { return operand_; }
  /// Whether its elements are the numbers, which copyElements() then converts.
  bool isPlain() const { return operand_.side == nullptr; }

  /// Calls body(cursor, count, how many came before) for each block's part of the elements.
  template <class Body>
  void forEachBlock(const Body& body) const {
    const BlockGrid& blocks = operand_.blocks;
    for (size_t i = elements_.begin, block = blocks.blockOf(i); i < elements_.end; ++block) {
      const size_t end = atMost(blocks.startOf(block + 1), elements_.end);
      body(operand_.at({i, 0, block}), end - i, i - elements_.begin);
      i = end;
    }
  }

 private:
  Range elements_;
  double data_[kBatch];
  int16_t sides_[kBatch];
  Operand operand_;
};

void convert(const HostCopy& to, const HostCopy& from) {
  static constexpr auto kNoNoise = [] {
    std::array<uint16_t, BlockGrid::kSize> noise{};
    noise.fill(kHalfway);
    return noise;
  }();
  if (to.isPlain() && from.isPlain()) return copyElements(to.operand().view, from.operand().view);
  float floats[kBatch];
  const View row = rowView(floats, from.operand().view.size(), ElementType::kFloat);
  const FloatMode mode(Subnormals::kFlush);  // as in a step
  from.forEachBlock([&](const Cursor& stored, size_t count, size_t done) {
    cpu::widen(floats + done, stored, count);
  });
  if (to.isPlain()) return copyElements(to.operand().view, row);
  to.forEachBlock([&](const Cursor& stored, size_t count, size_t done) {
    cpu::narrow(stored, floats + done, count, kNoNoise.data());
  });
}

}  // namespace

Operand onHostLike(const Operand& like, Range elements, void* data, int16_t* sides) {
  const bool hasSides = like.codec == Codec::kSplit || is8Bit(like.codec);
  return {rowView(data, elements.size(), like.view.type),
          elements.begin,
          like.codec,
          hasSides ? sides : nullptr,
          like.sidesOf(elements).begin,
          like.blocks};
}

void copyNumbers(const Operand& to, size_t first, const Operand& from, Range elements) {
  const auto codecOf = [](const Operand& each) {
    return each.codec == Codec::kStochastic ? Codec::kNearest : each.codec;
  };
  if (elements.size() == 0) return;
  const bool alike =
      to.view.type == from.view.type && codecOf(to) == codecOf(from) && to.blocks == from.blocks;
  const bool plain = codecOf(to) == Codec::kNearest && codecOf(from) == Codec::kNearest;
  if (alike || (plain && to.view.device == from.view.device))
    return copyBits(to, first, from, elements);
  to.blocks.forEachRun({first, first + elements.size()}, kBatch, [&](Range batch) {
    const Range source = batch.shifted(elements.begin - first);
    const HostCopy read(from, source);
    const HostCopy written(to, batch);
    copyBits(read.operand(), source.begin, from, source);
    convert(written, read);
    copyBits(to, batch.begin, written.operand(), batch);
  });
}

void fillNumbers(const Operand& to, Range elements, double x) {
  if (isFloating(to.view.type)) {
    return visitFloating(to.view.type, [&]<class T>(T) {
      BaseMatrixT<T>(AnyMatrix(to.view, nullptr)).assign(roundTo<T>(x));
    });
  }
  std::array<double, kBatch> numbers{};
  numbers.fill(x);
  // Whole numbers only ever start at 0, whose bits are those of the double.
  const ElementType type = is8Bit(to.codec) ? ElementType::kDouble : to.view.type;
  to.blocks.forEachRun(elements, kBatch, [&](Range batch) {
    copyNumbers(to, batch.begin, {rowView(numbers.data(), kBatch, type)}, {0, batch.size()});
  });
}

}  // namespace gradstep::detail
