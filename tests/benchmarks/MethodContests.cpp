// The matrix's methods and apply templates, against their memory traffic and against the peer.

#include "Floor.h"
#include "Peer.h"

namespace gradstep::bench {
namespace {

/// The matrices that a method reads, updates in place, and writes.
enum class Traffic { kRead, kReadTwo, kUpdate, kReadUpdate, kReadWrite, kReadTwoWrite, kSgd };

Contender floorOf(Traffic traffic, const MethodOperands& m) {
  constexpr size_t kMatrices[]{1, 2, 2, 3, 2, 3, 5};
  const size_t count = m.a.getElementCnt();
  if (m.a.useGpu())
    return deviceCopy(kMatrices[static_cast<size_t>(traffic)] * count * sizeof(float),
                      m.a.device());
  // It writes a matrix of its own, and leaves the method's result to be compared.
  const auto run = [=, own = m.a.clone(), b = wordsOf(m.b), c = wordsOf(m.c),
                    state = wordsOf(m.state)] {
    uint32_t* const a = wordsOf(own);
    if (traffic == Traffic::kRead) return readWords<1>(count, {b});
    if (traffic == Traffic::kReadTwo) return readWords<2>(count, {b, c});
    bareLoop(
        count, [&](size_t begin, size_t end) __attribute__((always_inline)) {
          const uint32_t zero = kOpaqueZero;
          if (traffic == Traffic::kUpdate) {
            for (size_t i = begin; i < end; ++i) a[i] |= zero;
          }
          if (traffic == Traffic::kReadUpdate) moveWords<1, 1>(begin, end, {b}, {a});
          if (traffic == Traffic::kReadWrite) {
            for (size_t i = begin; i < end; ++i) a[i] = b[i] | zero;
          }
          if (traffic == Traffic::kReadTwoWrite) moveWords<2, 0, 1>(begin, end, {b, c}, {}, {a});
          if (traffic == Traffic::kSgd) moveWords<1, 2>(begin, end, {b}, {a, state});
        });
  };
  return {"floor", run};
}

struct Method {
  const char* name;
  Traffic traffic;
  void (*call)(MethodOperands&);
};

#define METHOD(name, traffic, ...)                                 \
  Method {                                                         \
    name, Traffic::traffic, [](MethodOperands& m) { __VA_ARGS__; } \
  }

constexpr auto kProduct = [](float x, float y) { return x * y; };

const Method kElementwise[]{
    METHOD("sign", kReadWrite, m.a.sign(m.b)),
    METHOD("max", kReadTwoWrite, m.a.max(m.b, m.c)),
    METHOD("min", kReadTwoWrite, m.a.min(m.b, m.c)),
    METHOD("pow2", kReadWrite, m.a.pow(m.b, 2)),
    METHOD("pow-0.5", kReadWrite, m.a.pow(m.c, -0.5)),
    METHOD("pow2.7", kReadWrite, m.a.pow(m.c, 2.7)),
    METHOD("pow5", kReadWrite, m.a.pow(m.b, 5)),
    METHOD("relu", kReadWrite, m.a.relu(m.b)),
    METHOD("sigmoid", kReadWrite, m.a.sigmoid(m.b)),
    METHOD("tanh", kReadWrite, m.a.tanh(m.b)),
    METHOD("reluDerivative", kReadUpdate, m.a.reluDerivative(m.b)),
    METHOD("sigmoidDerivative", kReadUpdate, m.a.sigmoidDerivative(m.c)),
    METHOD("tanhDerivative", kReadUpdate, m.a.tanhDerivative(m.c)),
    METHOD("sgdUpdate", kSgd, m.a.sgdUpdate(m.b, m.state, 0.01, 0.9, 0.1)),
    METHOD("applyL1", kReadUpdate, m.a.applyL1(m.c, 0.1, 0.1)),
    METHOD("applyL2", kReadUpdate, m.a.applyL2(m.c, 0.1, 0.1)),
    METHOD("getMax", kRead, m.number = m.b.getMax()),
    METHOD("getMin", kRead, m.number = m.b.getMin()),
    METHOD("fold", kReadTwo, m.number = m.b.fold(aggregate::Sum{}, kProduct, m.c)),
};

/// Those whose speed depends on the shape.
const Method kByRows[]{
    METHOD("divRowVector", kUpdate, m.a.divRowVector(m.row)),
    METHOD("divColVector", kUpdate, m.a.divColVector(m.column)),
    METHOD("rowMax", kRead, m.column.rowMax(m.b)),
    METHOD("rowMin", kRead, m.column.rowMin(m.b)),
    METHOD("colMax", kRead, m.row.colMax(m.b)),
    METHOD("colMin", kRead, m.row.colMin(m.b)),
    METHOD("rowArgMax", kRead, m.largest.rowArgMax(m.b)),
    METHOD("applyRow", kReadTwo, m.column.applyRow(aggregate::Sum{}, kProduct, m.b, m.c)),
    METHOD("applyCol", kReadTwo, m.row.applyCol(aggregate::Sum{}, kProduct, m.b, m.c)),
    METHOD("softmax", kReadWrite, m.a.softmax(m.b)),
    METHOD("logSoftmax", kReadWrite, m.a.logSoftmax(m.b)),
    METHOD("transpose", kReadWrite, m.transposed().transpose(m.b)),
    METHOD("selectRows", kReadWrite, m.a.selectRows(m.b, m.indices)),
    METHOD("addToRows", kReadUpdate, m.a.addToRows(m.b, m.indices)),
};

void addMethod(const Setting& setting, const Method& method, size_t width) {
  const std::string_view name = method.name;
  const bool takesLambda = name == "fold" || name == "applyRow" || name == "applyCol";
  if (takesLambda && setting.device.isGpu()) return;
  const size_t height = setting.large() / 4 / width;
  addContest(setting, detail::concat({"method/", name, "/", height, "x", width}), [=] {
    const auto operands = std::make_shared<MethodOperands>(height, width, setting.device);
    Contest contest{
        {{"gradstep", [=] { method.call(*operands); }}, floorOf(method.traffic, *operands)}};
    if (!setting.device.isGpu()) addPeerMethod(contest, method.name, *operands);
    return contest;
  });
}

}  // namespace

void addMethodContests(const Setting& setting) {
  for (const Method& method : kElementwise) addMethod(setting, method, 4096);
  for (const size_t width : Shape{4096, 128, 10}) {
    for (const Method& method : kByRows) addMethod(setting, method, width);
  }
}

}  // namespace gradstep::bench
