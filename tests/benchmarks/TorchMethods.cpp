// libtorch's counterparts of the matrix's methods. Each writes to a tensor made beforehand.

#include <ATen/ATen.h>

#include <map>

#include "Peer.h"

namespace gradstep::bench {
namespace {

using at::Tensor;

Tensor copyOf(const AnyMatrix& matrix) {
  const auto type = matrix.elementType() == ElementType::kInt64 ? at::kLong : at::kFloat;
  const std::array sizes{static_cast<int64_t>(matrix.getHeight()),
                         static_cast<int64_t>(matrix.getWidth())};
  // In memory of our making, so that both have huge pages.
  const AnyMatrix own = detail::allocateMatrix("peer", matrix.getHeight(), matrix.getWidth(),
                                               matrix.elementType(), Device::cpu());
  return at::from_blob(
             viewOf(own).data, sizes, [own](void* /*data*/) {}, type)
      .copy_(at::from_blob(viewOf(matrix).data, sizes, type));
}

struct Tensors {
  explicit Tensors(const MethodOperands& m)
      : a(copyOf(m.a)),
        b(copyOf(m.b)),
        c(copyOf(m.c)),
        state(copyOf(m.state)),
        spare(copyOf(m.state)),
        row(copyOf(m.row)),
        column(copyOf(m.column)),
        indices(copyOf(m.indices).flatten()),
        largest(copyOf(m.largest)),
        number(at::scalar_tensor(m.number)) {}

  /// Everything that a method may have written. Its fused SGD keeps another state than ours.
  std::vector<Tensor> results() const { return {a, row, column, largest, number}; }

  Tensor a, b, c, state, spare, row, column, indices, largest, number;
};

#define PEER(name, ...)                   \
  {                                       \
    name, [](Tensors& t) { __VA_ARGS__; } \
  }

const std::map<std::string, void (*)(Tensors&)> kPeers {
  PEER("sign", at::sign_out(t.a, t.b)), PEER("max", at::maximum_out(t.a, t.b, t.c)),
      PEER("min", at::minimum_out(t.a, t.b, t.c)), PEER("pow2", at::pow_out(t.a, t.b, 2)),
      PEER("pow-0.5", at::pow_out(t.a, t.c, -0.5)), PEER("pow2.7", at::pow_out(t.a, t.c, 2.7)),
      PEER("pow5", at::pow_out(t.a, t.b, 5)), PEER("relu", at::clamp_min_out(t.a, t.b, 0)),
      PEER("sigmoid", at::sigmoid_out(t.a, t.b)), PEER("tanh", at::tanh_out(t.a, t.b)),
      PEER("reluDerivative", at::threshold_backward_out(t.a, t.a, t.b, 0)),
      PEER("sigmoidDerivative", at::sigmoid_backward_out(t.a, t.a, t.c)),
      PEER("tanhDerivative", at::tanh_backward_out(t.a, t.a, t.c)),
      PEER("sgdUpdate",
           at::_fused_sgd_({t.a}, {t.b}, {t.state}, 0.1, 0.9, 0.01, 0, false, false, false)),
      PEER("applyL1", at::abs_out(t.spare, t.a).sub_(t.c, 0.01).relu_();
           at::copysign_out(t.a, t.spare, t.a)),
      PEER("applyL2", t.a.div_(at::add_out(t.spare, at::ones({}), t.c, 0.01))),
      PEER("getMax", t.number = t.b.amax()), PEER("getMin", t.number = t.b.amin()),
      PEER("fold", t.number = t.b.flatten().dot(t.c.flatten())),
      PEER("divRowVector", t.a.div_(t.row)), PEER("divColVector", t.a.div_(t.column)),
      PEER("rowMax", at::amax_out(t.column, t.b, 1, true)),
      PEER("rowMin", at::amin_out(t.column, t.b, 1, true)),
      PEER("colMax", at::amax_out(t.row, t.b, 0, true)),
      PEER("colMin", at::amin_out(t.row, t.b, 0, true)),
      PEER("rowArgMax", at::argmax_out(t.largest, t.b, 1, true)),
      PEER("applyRow", at::sum_out(t.column, at::mul_out(t.spare, t.b, t.c), 1, true)),
      PEER("applyCol", at::sum_out(t.row, at::mul_out(t.spare, t.b, t.c), 0, true)),
      PEER("softmax", at::_softmax_out(t.a, t.b, 1, false)),
      PEER("logSoftmax", at::_log_softmax_out(t.a, t.b, 1, false)),
      PEER("transpose", t.a.view({t.b.size(1), t.b.size(0)}).copy_(t.b.t())),
      PEER("selectRows", at::index_select_out(t.a, t.b, 0, t.indices)),
      PEER("addToRows", t.a.index_add_(0, t.indices, t.b)),
};

}  // namespace

void addPeerMethod(Contest& contest, const std::string& name, const MethodOperands& operands) {
  const auto theirs = std::make_shared<Tensors>(operands);
  const auto objection = [theirs, &operands]() -> std::string {
    const std::vector<Tensor> expected = theirs->results(), ours = Tensors(operands).results();
    for (size_t i = 0; i < ours.size(); ++i) {
      const auto apart = (ours[i] - expected[i]).abs().max().item<double>();
      if (!(apart <= 1e-3 * expected[i].abs().max().item<double>()))
        return detail::concat({"apart by ", apart});
    }
    return "";
  };
  contest.contenders.push_back(
      {"torch", [theirs, call = kPeers.at(name)] { call(*theirs); }, {}, objection});
}

}  // namespace gradstep::bench
