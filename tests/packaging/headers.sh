#!/usr/bin/env bash
# headers.sh INCLUDE_DIRECTORY COMPILER: checks what the public headers bring in, and what they refuse.
set -euo pipefail
include=$1 compiler=$2
source=$(cd "$(dirname "$0")/../.." && pwd)
compile() { "$compiler" -std=c++20 -I "$include" -x c++ "$@" - 2>&1; }

brought=$(compile -MM <<<'#include <gradstep/gradstep.h>')
if grep -E 'gradstep/optimizers/[a-z]+/' <<<"$brought"; then
  echo "gradstep.h brings in the internal headers above"
  exit 1
fi

# Each of these paths is released, and so is the name that it gives.
{
  for name in Sgd SparseMomentum Adagrad DecayedAdagrad ProximalAdagrad Adadelta Rmsprop Adam AdamW \
    Adamax Lars Lamb Lion Wngrad; do
    echo "#include <gradstep/optimizers/rules/$name.h>"
    echo "gradstep::$name the$name;"
  done
  printf '#include <gradstep/%s.h>\n' optimizers/{Algorithm,LossScaler,Optimizer,Options,Schedule,StepReport,Updates,gradstep} \
    matrix/{BaseMatrix,ElementType,PNorm} utils/{Device,Error,Float16,HostDevice,Threads}
  echo 'auto* const function = gradstep::adamApply<float>;'
} | compile -fsyntax-only

# The manual's algorithm, which is spoilt in several ways below.
manual=$(cat "$source/examples/manual/own_algorithm.cpp")

# Every call and functor that Paddle's page gives for a method of the legacy matrix.
legacy=$(sed -n "/^## The matrix/,\$p" "$source/docs/paddle.md")
spans() { grep -o '`[^`]*`' | tr -d '`' | sed 's/$/;/'; }
compile -fsyntax-only <<<"#include <gradstep/gradstep.h>
using namespace gradstep;
using M = BaseMatrix;
void calls(M a, M b, M c, M d, M row, M column, float* data, size_t h, size_t w, size_t k, size_t n,
           float p, float q, float r) {
  $(sed "/functor's line/,\$d" <<<"$legacy" | grep '^|' | cut -d '|' -f 3 | spans | grep -v '^mul;')
  $(sed -n '/^These keep their names/,/^$/p' <<<"$legacy" | spans | sed 's/^/a./')
}
void lines(float& a, float& b, float& c, float d, float p, float q, float r) {
  $(sed -n "/functor's line/,\$p" <<<"$legacy" | grep '^|' | cut -d '|' -f 3 | spans | sed 's/.*/{&}/')
}"

# refused EDIT MESSAGE...: $code, edited by sed, must fail to compile with each of those messages.
refused() {
  local output message
  output=$(sed "$1" <<<"$code" | compile -fsyntax-only -w) && output=
  for message in "${@:2}"; do
    grep -qF "$message" <<<"$(grep 'static.assert.* failed' <<<"$output")" && continue
    echo "after '$1', the compiler did not say '$message': $output"
    exit 1
  done
}
code="$(cat "$source/examples/AdEMAMix.h") gradstep::Algorithm a = AdEMAMix{};"
refused 's/double alpha = 5;/& double more[42]{};/' "settings may take at most 384 bytes"
refused 's/{"m"}/&, {"o"}, {"p"}/' "at most 4 states per element"
refused 's/{"m"}, //' "a T& for each state per element"
refused 's/, Role::kRate//' "one setting must have Role::kRate"
refused 's/T& v,/T v,/' "write T& m"

code=$manual
refused 's/T& w/T w/' "write T& w"
refused 's/T& speed/T speed/' "write T& m"
refused 's/(T& w, T g, T& speed)/(auto w, auto g, auto speed)/' "write T& w" "write T& m"
refused 's/return \[keep[^]]*\]/const T keep = T(s.friction), rate = T(c.rate); return [\&]/' "not [&]"
refused 's/rate = T(c.rate)\]/\&c]/; s/- rate/- T(c.rate)/' "not [&]"
factor='static double factor(const HeavyBall\&, const StepContext\&, const TensorNorms\&'
refused "s/  template <class T>/$factor) { return 1; } &/" "declare kNorms"
refused "s/  template <class T>/$factor, double\& b) { return b; } &/" "declare kNorms"
refused "s/  template <class T>/$factor, double b) { return ++b; } &/"'; s/{"speed"}/&, {"b", Per::kTensor}/' "write double& b"
refused 's/  template <class T>/static double evalWeight(const HeavyBall\&); & static void transform(const HeavyBall\&, WholeMatrix<T>); &/' \
  "needs kEvalState" "declare kWholeMatrix"

code="#include <gradstep/Rule.h>
$(sed 's/RowwiseAdagrad/Mine/g' "$source/optimizers/rules/RowwiseAdagrad.h" |
  sed 's/^namespace gradstep {/& struct Mine : RowwiseAdagrad { double learningRate, epsilon, weightDecay; };/')
gradstep::Algorithm a = gradstep::Mine{};"
refused 's/advance(T& accum/advance(T accum/' "write T& state"

code="#include <gradstep/Rule.h>
$(sed 's/Prodigy/Mine/g; s/^namespace gradstep {/& struct Mine { double learningRate, beta1, beta2, beta3, epsilon, weightDecay, d0, dCoef; bool useBiasCorrection, safeguardWarmup; };/' \
  "$source/optimizers/rules/Prodigy.h")
gradstep::Algorithm a = gradstep::Mine{};"
compile -fsyntax-only -w <<<"$code"
refused 's/T& s,/T s,/' "write T& m"
refused 's/double& d,/double d,/' "write double& d"
refused 's/kSums = 2/kSums = 1/' "must return kSums numbers"
refused '/kSums = 2/d' "declare kSums"

code='#include <gradstep/gradstep.h>
void scale(gradstep::CpuMatrix a, float by) { a.applyBinary([by](float& x, float y) { x = by * y; }, a); }'
refused 's/float& x/float x/' "changes nothing"
refused 's/float& x, float y/auto x, auto y/' "changes nothing"
refused 's/float& x, float y/float x, const float\& y/' "changes nothing"
refused 's/\[by\].*}, a)/std::plus{}, a)/' "changes nothing"
refused 's/float y) \(.*\), a)/float\& y) \1, a.asRowVector())/' "cannot write an operand that is broadcast"
code='#include <gradstep/gradstep.h>
void count(gradstep::CpuMatrixT<int> n, gradstep::CpuMatrix a) { n.applyRow(gradstep::aggregate::Sum{}, [](float x) { return x > 0; }, a); }'
refused 's/x > 0/x/' "cannot hold a floating-point total"
refused 's/(float x)/(float\& x)/' "term must take one element"
# What is meant must still compile: a state that is only read, a capture of derived settings, and a
# loop that only looks.
compile -fsyntax-only <<<"$(sed 's/T& speed) {/const T\& old) { T speed = old;/; s/struct HeavyBall {/struct Base { double x; }; struct HeavyBall : Base {/
  s/return \[keep/return [s, keep/' <<<"$manual")
  void look(gradstep::CpuMatrix a, bool& any) { a.applyUnary([&](float x) { if (x < 0) any = true; }); }"
