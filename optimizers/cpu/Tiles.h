#pragma once

#include "gradstep/optimizers/cpu/Stages.h"

namespace gradstep::detail::cpu {

/// Presents a tensor's operands as consecutive numbers of type T, a tile at a time, and stores what
/// has been made of them. An operand that already lies so is used in place. The others pass through
/// buffers that stay in L1, so no loop is compiled for a combination of rule and storage.
template <class T>
class Tiles {
 public:
  static constexpr size_t kMostElements = 1024;

  /// As masks, which operands are loaded, and which are stored again.
  struct Use {
    unsigned read;
    unsigned written;
    /// The most elements in a tile, if all operands are used in place.
    size_t longest = kMostElements;
    /// The tensor that is likely to follow, or null.
    const TensorEntry* next = nullptr;
    /// Cuts a tensor's last tile where a converted tensor's is cut, so that sums over the tiles
    /// round alike in every storage.
    bool forSums = false;
  };

  explicit Tiles(const Step& step) : step_(step) {}

  /// Calls body(tile, run) in order. The elements begin and end where blocks do.
  void forEach(const TensorEntry& tensor, Range elements, const Use& given,
               FunctionRef<void(Range, Run<T>&)> body);

  /// Points the run's operand at a buffer for the caller to fill, and returns that.
  T* lend(Run<T>& run, size_t operand) {
    if (run.count % kLanes != 0) std::fill_n(buffers_[operand] + run.count, kLanes, T{0});
    run.ahead[operand] = buffers_[operand];
    return run.operands[operand] = buffers_[operand];
  }

 private:
  /// Has the run use these operands where their cursors stand, and moves those past it.
  void point(unsigned operands);
  void useInPlace(Range stretch, const Use& use, bool endsTensor,
                  FunctionRef<void(Range, Run<T>&)> body);
  void convert(const TensorEntry& tensor, Range stretch, const Use& use, unsigned inPlace,
               FunctionRef<void(Range, Run<T>&)> body);

  const Step& step_;
  Cursor cursors_[kMostOperands];
  Run<T> run_{};
  /// The spare elements keep the buffers from lying a multiple of 4 KB apart, which stalls loads.
  alignas(64) T buffers_[kMostOperands][kMostElements + 272];
};

}  // namespace gradstep::detail::cpu
