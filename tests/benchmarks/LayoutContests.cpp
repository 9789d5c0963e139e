// Operands that are unaligned, strided or of another type, against a copy of as many bytes.

#include "Floor.h"

namespace gradstep::bench {
namespace {

constexpr size_t kWidth = 1024;

struct Layout {
  const char* name;
  size_t offset;
  size_t gap;
};

constexpr Layout kAligned{"aligned", 0, 0};
constexpr Layout kUnaligned{"unaligned", 1, 0};
constexpr Layout kStrided{"strided", 0, 32};

template <class T = float>
BaseMatrixT<T> matrixOf(size_t count, const Layout& layout, Device device, uint64_t seed) {
  const size_t height = count / kWidth;
  const size_t size = height * (kWidth + layout.gap);
  return noise(1, size + layout.offset, device, seed, 0.5, 1)
      .cast<T>()
      .subMatrix(0, 1, layout.offset, size + layout.offset)
      .reshaped(height, kWidth + layout.gap)
      .subMatrix(0, height, 0, kWidth);
}

/// Its values have the layout. The gradients are of type G.
template <class T, class G>
std::function<void()> adamwStep(size_t count, const Layout& layout, Device device,
                                Rounding rounding) {
  const auto optimizer = std::make_shared<Optimizer>(AdamW{}, OptimizerOptions{rounding});
  optimizer->add("w", matrixOf<T>(count, layout, device, 1),
                 matrixOf<G>(count, kAligned, device, 2));
  return [optimizer] { optimizer->step(); };
}

}  // namespace

void addLayoutContests(const Setting& setting) {
  const Device device = setting.device;
  const size_t count = setting.large();
  const auto add = [&](const std::string& name, size_t bytesEach,
                       const std::function<std::function<void()>()>& make) {
    addContest(setting, "layout/" + name + "/" + sizeName(count), [=] {
      return Contest{{{"gradstep", make()}, deviceCopy(bytesEach * count, device)}};
    });
  };
  const auto aligned = [=](uint64_t seed) { return matrixOf(count, kAligned, device, seed); };
  constexpr Rounding kMaster = Rounding::kMasterCopy;

  for (const Layout& layout : {kAligned, kUnaligned, kStrided}) {
    const std::string suffix = std::string("/") + layout.name;
    const auto laidOut = [=] { return matrixOf(count, layout, device, 1); };
    add("adamApply" + suffix, 28, [=] {
      return [w = laidOut(), g = aligned(2), m = aligned(3), v = aligned(4)] {
        adamApply(w, g, m, v, 0.9, 0.999, 0.5, 0.9, 1e-8, 1e-6);
      };
    });
    add("adamw" + suffix, 28,
        [=] { return adamwStep<float, float>(count, layout, device, kMaster); });
    add("adamw-split" + suffix, 26,
        [=] { return adamwStep<bfloat16, bfloat16>(count, layout, device, kMaster); });
    add("adamw-stochastic" + suffix, 14, [=] {
      return adamwStep<bfloat16, bfloat16>(count, layout, device, Rounding::kStochastic);
    });
    add("dot" + suffix, 8, [=] { return [a = laidOut(), b = aligned(2)] { a.dot(b); }; });
    add("to-bfloat16" + suffix, 6, [=] {
      return [from = laidOut(), to = matrixOf<bfloat16>(count, kAligned, device, 2)]() mutable {
        to.copyFrom(from);
      };
    });
    for (const int axis : {0, 1}) {
      const std::string along = "/axis" + std::to_string(axis) + suffix;
      const auto norms = [=] {
        return noise(1, axis == 0 ? kWidth : count / kWidth, device, 3, 1, 2);
      };
      add("pNorm" + along, 4,
          [=] { return [axis, x = laidOut(), y = norms()] { pNorm(y, x, {.axis = axis}); }; });
      add("pNormGrad" + along, 8, [=] {
        return [axis, x = laidOut(), dx = aligned(2), y = norms()] {
          pNormGrad(dx, x, y, y, {.axis = axis});
        };
      });
    }
  }
  add("adamw-split-float16", 26,
      [=] { return adamwStep<float16, float16>(count, kAligned, device, kMaster); });
  add("adamw-split-float-grad", 28,
      [=] { return adamwStep<bfloat16, float>(count, kAligned, device, kMaster); });
  add("pNorm-bfloat16", 2, [=] {
    return [x = matrixOf<bfloat16>(count, kAligned, device, 1),
            y = BaseMatrixT<bfloat16>(1, kWidth, device)] { pNorm(y, x, {.axis = 0}); };
  });
  add("from-bfloat16", 6, [=] {
    return [from = matrixOf<bfloat16>(count, kAligned, device, 1), to = aligned(2)]() mutable {
      to.copyFrom(from);
    };
  });
}

}  // namespace gradstep::bench
