// libtorch at its best: fused kernels where one fits, and otherwise operators that work in place
// on buffers made beforehand.

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adamw.h>
#include <torch/version.h>

#include <cstdlib>

#include "Peer.h"

namespace gradstep::bench {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

Tensor borrow(const detail::AnyMatrix& matrix) {
  const detail::View& view = viewOf(matrix);
  const auto type = view.type == ElementType::kInt64 ? at::kLong
                    : detail::is16Bit(view.type)     ? at::kBFloat16
                                                     : at::kFloat;
  return at::from_blob(view.data, {static_cast<int64_t>(view.size())}, type);
}

Tensors copies(const std::vector<detail::AnyMatrix>& matrices, at::ScalarType type) {
  Tensors result;
  for (const detail::AnyMatrix& matrix : matrices)
    result.push_back(borrow(matrix).to(type, false, true));
  return result;
}

Tensors zerosLike(const Tensors& tensors) {
  Tensors result;
  for (const Tensor& tensor : tensors) result.push_back(at::zeros_like(tensor));
  return result;
}

/// Objects if two results lie further apart than `tolerance` times the way they have both come.
std::function<std::string()> comparison(const std::vector<detail::AnyMatrix>& ours,
                                        const Tensors& theirs, double tolerance) {
  constexpr int64_t kEvery = 61;  // a sample, to spare a third copy of the model
  const auto sample = [](const Tensors& tensors) {
    Tensors parts;
    for (const Tensor& tensor : tensors)
      parts.push_back(tensor.flatten().slice(0, 0, std::nullopt, kEvery).to(at::kDouble));
    return at::cat(parts);
  };
  return [=, start = sample(theirs)] {
    Tensors borrowed;
    for (const detail::AnyMatrix& matrix : ours) borrowed.push_back(borrow(matrix));
    const Tensor mine = sample(borrowed);
    const auto apart = ((sample(theirs) - mine).norm() / (mine - start).norm()).item<double>();
    return apart <= tolerance ? "" : detail::concat({"apart by ", apart, " of the way"});
  };
}

/// The peer's copy of a model.
struct Copy {
  Copy(const Workload& work, at::ScalarType type)
      : w(copies(work.values, type)), g(copies(work.grads, type)) {}

  /// All tensors share one step counter, which spares the peer an addition for each.
  void fusedAdamW(const Tensors& values, const AdamW& s, const std::optional<Tensor>& divisor = {},
                  const std::optional<Tensor>& overflowed = {}) const {
    step.add_(1);
    at::_fused_adamw_(values, g, m, v, {}, steps, s.learningRate, s.beta1, s.beta2, s.weightDecay,
                      s.epsilon, false, false, divisor, overflowed);
  }

  Tensors w;
  Tensors g;
  Tensors m = zerosLike(w);
  Tensors v = zerosLike(w);
  Tensor step = at::zeros({});
  Tensors steps = Tensors(w.size(), step);
  /// For a model of one tensor.
  Tensor spare = at::zeros_like(w.back());
  Tensor other = at::zeros_like(w.back());
  double t = 0;
};

/// Faster than x.norm(). A float sum of 64M terms drifts, so it is taken in pieces.
double lengthOf(const Tensor& x) {
  double sum = 0;
  for (const Tensor& piece : x.split(1 << 20)) sum += piece.dot(piece).item<double>();
  return std::sqrt(sum);
}

void adamax(Copy& c, const Adamax& s) {
  c.m[0].lerp_(c.g[0], 1 - s.beta1);
  at::maximum_out(c.v[0], c.v[0].mul_(s.beta2), at::abs_out(c.spare, c.g[0]));
  c.w[0].addcdiv_(c.m[0], c.v[0], -s.learningRate / (1 - std::pow(s.beta1, ++c.t)));
}

void adadelta(Copy& c, const Adadelta& s) {
  c.m[0].mul_(s.rou).addcmul_(c.g[0], c.g[0], 1 - s.rou);
  const Tensor epsilon = at::full({}, s.epsilon);
  at::add_out(c.spare, c.v[0], epsilon)
      .div_(at::add_out(c.other, c.m[0], epsilon))
      .sqrt_()
      .mul_(c.g[0]);
  c.v[0].mul_(s.rou).addcmul_(c.spare, c.spare, 1 - s.rou);
  c.w[0].add_(c.spare, -s.learningRate);
}

void rmsprop(Copy& c, const Rmsprop& s) {
  c.v[0].mul_(s.rou).addcmul_(c.g[0], c.g[0], ++c.t == 1 ? 1 : 1 - s.rou);
  c.m[0].lerp_(c.g[0], 1 - s.rou);
  at::addcmul_out(c.spare, c.v[0], c.m[0], c.m[0], -1).add_(s.epsilon).sqrt_();
  c.w[0].addcdiv_(c.g[0], c.spare, -s.learningRate);
}

/// SGD's fused kernel is LARS if its dampening is 1 less the local rate.
void lars(Copy& c, const Lars& s, bool fused) {
  const double size = lengthOf(c.w[0]);
  const double local =
      s.learningRate * s.larsCoeff * size / (lengthOf(c.g[0]) + s.weightDecay * size);
  if (fused)
    return at::_fused_sgd_(c.w, c.g, c.m, s.weightDecay, s.momentum, 1.0, 1 - local, false, false,
                           false);
  c.w[0].sub_(c.m[0].mul_(s.momentum).add_(c.g[0], local).add_(c.w[0], local * s.weightDecay));
}

/// Adam's fused kernel, run on zeros, gives LAMB's direction when there is no decay.
void lamb(Copy& c, const Lamb& s, bool fused) {
  if (fused) {
    c.fusedAdamW({c.spare.zero_()}, {-1, s.beta1, s.beta2, s.epsilon, 0});
  } else {
    c.m[0].lerp_(c.g[0], 1 - s.beta1);
    c.v[0].mul_(s.beta2).addcmul_(c.g[0], c.g[0], 1 - s.beta2);
    // The bias corrections scale the whole direction, so the ratio cancels them.
    at::sqrt_out(c.spare, c.v[0]).add_(s.epsilon * std::sqrt(1 - std::pow(s.beta2, ++c.t)));
    at::div_out(c.spare, c.m[0], c.spare);
  }
  c.w[0].add_(c.spare, -s.learningRate * lengthOf(c.w[0]) / lengthOf(c.spare));
}

/// Judges both sides against LAMB's operators in double. Its ratio comes from sums over the whole
/// tensor, so two float results that differ do not say which is wrong.
void addLamb(Contest& contest, const Workload& work) {
  const auto exact = std::make_shared<Copy>(work, at::kDouble);
  for (const bool fused : {false, true}) {
    const auto copy = std::make_shared<Copy>(work, at::kFloat);
    const auto judge = [=, &work, ours = comparison(work.values, exact->w, 2e-3),
                        theirs = comparison({CpuMatrix(copy->w[0].data_ptr<float>(), 1,
                                                       work.values[0].getElementCnt())},
                                            exact->w, 2e-3)] {
      while (exact->t < static_cast<double>(work.optimizer.stepCount())) lamb(*exact, {}, false);
      const std::string objection = ours();
      return objection.empty() ? theirs() : "gradstep is " + objection;
    };
    contest.contenders.push_back({fused ? "torch fused Adam, norms" : "torch operators",
                                  [=] { lamb(*copy, {}, fused); },
                                  {},
                                  judge});
  }
}

/// The operators of torch.optim.Muon. The iteration runs in `room`, four rows of its type that are
/// made beforehand.
void muon(const Tensor& w, const Tensor& g, const Tensor& m, const Tensor& room, const Muon& s) {
  const bool tall = w.size(0) > w.size(1);
  const int64_t side = std::min(w.size(0), w.size(1));
  const auto part = [&](int64_t row, int64_t height, int64_t width) {
    return room[row].narrow(0, 0, height * width).view({height, width});
  };
  Tensor x = part(0, w.size(0), w.size(1)), next = part(1, w.size(0), w.size(1));
  Tensor gram = part(2, side, side), polynomial = part(3, side, side);
  m.lerp_(g, 1 - s.momentum);
  room.scalar_type() == at::kFloat ? at::lerp_out(x, g, m, s.momentum)
                                   : x.copy_(g.lerp(m, s.momentum));
  x.div_(x.norm().clamp_min(s.epsilon));
  for (int i = 0; i < s.iterations; ++i) {
    tall ? at::mm_out(gram, x.t(), x) : at::mm_out(gram, x, x.t());
    at::addmm_out(polynomial, gram, gram, gram, s.b, s.c);
    at::addmm_out(next, x, tall ? x : polynomial, tall ? polynomial : x, s.a);
    std::swap(x, next);
  }
  const double scale = std::sqrt(static_cast<double>(w.size(0)) / static_cast<double>(side));
  w.mul_(1 - s.learningRate * s.weightDecay).add_(x, -s.learningRate * scale);
}

/// With `tuned`, the matrix-sized temporary is made beforehand and the sums of squares are taken
/// the fastest way. Without, these are the operators of torch.optim.Adafactor.
void adafactor(Copy& c, const Tensor& rows, const Tensor& columns, const Adafactor& s, bool tuned) {
  constexpr double kEpsilon = std::numeric_limits<float>::epsilon();
  const Tensor w = c.w[0].view({rows.size(0), -1});
  const Tensor g = c.g[0].view_as(w);
  const auto length = [tuned](const Tensor& x) {
    return tuned ? lengthOf(x.flatten()) : x.norm().item<double>();
  };
  const double root = std::sqrt(w.numel());
  const double take = std::pow(++c.t, s.beta2Decay);
  const double size =
      std::max(s.epsilon2, length(w) / root) * std::min(s.learningRate, 1 / std::sqrt(c.t));
  Tensor u = c.spare.view_as(w);
  if (tuned) {
    at::mul_out(u, g, g);
    rows.lerp_(u.mean(1, true), take);
    columns.lerp_(u.mean(0, true), take);
    at::mul_out(u, rows / rows.mean().clamp_min(kEpsilon), columns);
  } else {
    rows.lerp_(g.norm(2, 1, true).square_().div_(g.size(1)), take);
    columns.lerp_(g.norm(2, 0, true).square_().div_(g.size(0)), take);
    u = rows.mm(columns).div_(rows.mean().clamp_min(kEpsilon));
  }
  u.clamp_min_(kEpsilon * kEpsilon).rsqrt_().mul_(g);
  w.add_(u, -size / std::max(1.0, length(u) / (root * s.d)));
}

/// The fused kernel divides by one number, which can unscale and clip at once.
void fullSequence(const Copy& c, const StepOptions& options, bool byDot) {
  Tensors norms = byDot ? Tensors() : at::_foreach_norm(c.g, 2);
  for (size_t i = 0; byDot && i < c.g.size(); ++i) norms.push_back(c.g[i].dot(c.g[i]).sqrt());
  const Tensor total = at::stack(norms).norm();
  c.fusedAdamW(c.w, {}, (total / *options.maxGradNorm).clamp_min(*options.lossScale),
               total.isfinite().logical_not().to(at::kFloat));
  at::_foreach_zero_(c.g);
}

}  // namespace

std::string startPeer(int threads) {
  // gradstep asks for huge pages for its large matrices. This makes libtorch do the same.
  setenv("THP_MEM_ALLOC_ENABLE", "1", 0);
  at::set_num_threads(threads);
  return detail::concat({"libtorch ", TORCH_VERSION, ", ", at::get_cpu_capability(), ", ",
                         at::get_num_threads(), " threads"});
}

void addPeerNorm(Contest& contest, const BaseMatrix& x, const BaseMatrix& out,
                 const PNormOptions& options) {
  const Tensor input =
      borrow(x).clone().view(std::vector<int64_t>(options.dims.begin(), options.dims.end()));
  const auto normOf = [options](const Tensor& of) {
    return at::linalg_vector_norm(of, options.porder, {options.axis});
  };
  // The peer's own float sum drifts on a long axis, so its double one is the judge.
  contest.contenders.push_back({"torch linalg_vector_norm",
                                [=] { normOf(input); },
                                {},
                                [=] {
                                  return at::allclose(borrow(out).to(at::kDouble),
                                                      normOf(input.to(at::kDouble)), 1e-6)
                                             ? ""
                                             : "norms differ";
                                }});
}

void addPeerStep(Contest& contest, const Workload& work, const StepOptions& options) {
  const auto add = [&](const std::string& name, const std::function<void(Copy&)>& step,
                       double tolerance = 2e-3, at::ScalarType type = at::kFloat) {
    const auto copy = std::make_shared<Copy>(work, type);
    Contender contender{
        "torch " + name, [=] { step(*copy); }, {}, comparison(work.values, copy->w, tolerance)};
    if (options.zeroGrad)
      contender.prepare = [copy, saved = copies(work.grads, type)] {
        at::_foreach_copy_(copy->g, saved);
      };
    contest.contenders.push_back(contender);
  };
  const auto adamW = [](Copy& c) { c.fusedAdamW(c.w, {}); };
  const std::string_view name = work.optimizer.algorithm().name();
  if (options.zeroGrad) {
    add("_foreach_norm, fused", [=](Copy& c) { fullSequence(c, options, false); });
    add("dot, fused", [=](Copy& c) { fullSequence(c, options, true); });
  } else if (detail::is16Bit(viewOf(work.values[0]).type)) {
    add("fused float", adamW, 0.05);  // bfloat16's rounding is a few percent of these steps
    add("fused bfloat16", adamW, 0.1, at::kBFloat16);
  } else if (name == "adamw") {
    add("fused", adamW);
  }
  if (name == "adamax") add("operators", [](Copy& c) { adamax(c, {}); });
  if (name == "adadelta") add("operators", [](Copy& c) { adadelta(c, {}); });
  if (name == "rmsprop") add("operators", [](Copy& c) { rmsprop(c, {}); });
  for (const bool fused : {false, true}) {
    if (name == "lars")
      add(fused ? "norms, fused SGD" : "operators", [=](Copy& c) { lars(c, {}, fused); });
  }
  if (name == "lamb") addLamb(contest, work);
}

void addPeerMixedPrecision(Contest& contest, const Workload& work, double maxGradNorm,
                           double tolerance) {
  const auto c = std::make_shared<Copy>(work, at::kFloat);
  const Tensors values = copies(work.values, at::kBFloat16);
  const auto step = [=, grads = copies(work.grads, at::kBFloat16)] {
    // Each norm follows its widening, while some of the tensor is still in cache.
    Tensors norms;
    for (size_t i = 0; i < grads.size(); ++i) {
      c->g[i].copy_(grads[i]);
      norms.push_back(c->g[i].dot(c->g[i]).sqrt());
    }
    c->fusedAdamW(c->w, {}, (at::stack(norms).norm() / maxGradNorm).clamp_min(1));
    at::_foreach_copy_(values, c->w);
  };
  contest.contenders.push_back(
      {"torch widen, dot, fused, narrow", step, {}, comparison(work.values, values, tolerance)});
}

void addPeerFrontEnd(Contest& contest, const Workload& work) {
  const Tensors values = copies(work.values, at::kFloat);
  for (size_t i = 0; i < values.size(); ++i)
    values[i].mutable_grad() = borrow(work.grads[i]).clone();
  const auto optimizer = std::make_shared<torch::optim::AdamW>(values);
  contest.contenders.push_back({"torch::optim",
                                [optimizer] { optimizer->step(); },
                                {},
                                comparison(work.values, values, 2e-3)});
}

void addPeerOnMatrices(Contest& contest, const Workload& work, bool asShipped) {
  const auto add = [&](const std::string& name, double tolerance,
                       const std::function<void(Copy&)>& step) {
    const auto copy = std::make_shared<Copy>(work, at::kFloat);
    contest.contenders.push_back(
        {name, [=] { step(*copy); }, {}, comparison(work.values, copy->w, tolerance)});
  };
  const auto sizesOf = [&work](size_t i) {
    return std::array{static_cast<int64_t>(work.values[i].getHeight()),
                      static_cast<int64_t>(work.values[i].getWidth())};
  };
  if (work.optimizer.algorithm().name() == "adafactor") {
    for (const bool tuned : {false, true}) {
      // Its float norm of 64M numbers is some percent short, and so then are its steps.
      add(tuned ? "torch operators, in place" : "torch.optim's operators", tuned ? 2e-3 : 0.1,
          [tuned, rows = at::zeros({sizesOf(0)[0], 1}), columns = at::zeros({1, sizesOf(0)[1]})](
              Copy& c) { adafactor(c, rows, columns, {}, tuned); });
    }
    return;
  }
  int64_t largest = 0;
  for (const detail::AnyMatrix& value : work.values)
    largest = std::max(largest, borrow(value).numel());
  const auto muonIn = [=](at::ScalarType type) {
    return [=, room = at::zeros({4, largest}, type)](Copy& c) {
      for (size_t i = 0; i < c.w.size(); ++i)
        muon(c.w[i].view(sizesOf(i)), c.g[i].view(sizesOf(i)), c.m[i].view(sizesOf(i)), room, {});
    };
  };
  add("torch operators, float", 2e-3, muonIn(at::kFloat));
  if (asShipped) add("torch operators, bfloat16", 0.05, muonIn(at::kBFloat16));
}

void addPeerSparse(Contest& contest, const SparseWorkload& work) {
  const Tensor table = borrow(work.table).clone().view({-1, 64});
  const Tensor gradRows = borrow(work.gradRows).clone().view({-1, 64});
  const auto optimizer =
      std::make_shared<torch::optim::Adagrad>(Tensors{table}, work.optimizer.learningRate());
  const auto step = [=, &work, steps = size_t{0}]() mutable {
    table.mutable_grad() =
        at::_sparse_coo_tensor_unsafe(borrow(work.rowsOf(steps++)).view({1, -1}), gradRows,
                                      table.sizes(), table.options().layout(at::kSparse));
    optimizer->step();
  };
  contest.contenders.push_back(
      {"torch::optim, sparse", step, {}, comparison({work.table}, {table}, 2e-3)});
}

}  // namespace gradstep::bench
