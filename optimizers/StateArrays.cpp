#include "gradstep/optimizers/StateArrays.h"

#include "gradstep/matrix/detail/Checks.h"
#include "gradstep/optimizers/model/EvalWeights.h"
#include "gradstep/optimizers/storage/Numbers.h"

namespace gradstep {

using namespace detail;

namespace {

constexpr std::string_view kConvert = "convertNumbers";

Operand checkedOperand(std::string_view argument, const StoredNumbers& numbers) {
  const View& array = viewOf(numbers.array);
  if (!numbers.side) {
    checkFloating(kConvert, reads(argument, numbers.array));
    return {array};
  }
  const bool isCoded = array.type == ElementType::kUint8;
  if (!isCoded && !is16Bit(array.type))
    fail(kConvert, {argument, " is ", nameOf(array.type), ", which has no scales or remainders"});
  const BlockGrid blocks = isCoded && array.width > 0 ? BlockGrid{array.width} : BlockGrid{};
  const View& side = viewOf(*numbers.side);
  const size_t count = isCoded ? blocks.blocksOf({0, array.size()}).size() : array.size();
  if (side.type != ElementType::kInt16 || side.size() != count || !side.contiguous() ||
      side.device != array.device) {
    fail(kConvert, {argument, " needs ", count, " int16 ", isCoded ? "scales" : "remainders",
                    ", without gaps, on ", array.device.name()});
  }
  const Codec codec = !isCoded              ? Codec::kSplit
                      : numbers.nonNegative ? Codec::kUnsigned8Bit
                                            : Codec::kSigned8Bit;
  return {array, 0, codec, static_cast<int16_t*>(side.data), 0, blocks};
}

}  // namespace

void convertNumbers(const StoredNumbers& to, const StoredNumbers& from) {
  const Operand target = checkedOperand("to", to);
  const Operand source = checkedOperand("from", from);
  checkShape(kConvert, writes("to", to.array), source.view.height, source.view.width);
  for (const AnyMatrix& written : {to.array, to.side.value_or(to.array)}) {
    checkWritable(kConvert, writes("to", written));
    if (overlap(viewOf(written), source.view) ||
        (from.side && overlap(viewOf(written), viewOf(*from.side))))
      fail(kConvert, {"to overlaps from"});
  }
  if (to.side && overlap(target.view, viewOf(*to.side))) fail(kConvert, {"to overlaps its side"});
  const Range all{0, source.view.size()};
  const bool joinsOnDevice = source.codec == Codec::kSplit && target.view.contiguous() &&
                             target.view.type == ElementType::kFloat &&
                             target.view.device == source.view.device;
  joinsOnDevice ? copyWeights(target.view, source, all) : copyNumbers(target, 0, source, all);
}

}  // namespace gradstep
