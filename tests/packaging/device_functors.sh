#!/usr/bin/env bash
# device_functors.sh INCLUDE_DIRECTORY NVCC: a functor that claims to run on a GPU, but lacks
# GRADSTEP_HD, must not compile. Its kernel would do nothing.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cat >"$work/slips.cu" <<'CODE'
#include <gradstep/matrix/BaseMatrix.h>
#define MARKED static constexpr bool kRunsOnGpu = true
struct BadOp { MARKED; void operator()(float& x) const { x *= 2; } };
struct BadTerm { MARKED; float operator()(float x) const { return x; } };
struct BadCombiner { MARKED; double operator()(double a, double b) const { return a * b; } };
struct Term { MARKED; GRADSTEP_HD float operator()(float x) const { return x; } };
void slips(gradstep::GpuMatrix a) {
  a.applyUnary(BadOp{});
  a.fold(gradstep::aggregate::Sum{}, BadTerm{});
  a.fold(gradstep::aggregate::By{1, BadCombiner{}}, Term{});
}
CODE
output=$("$2" -std=c++20 -I "$1" -ptx "$work/slips.cu" -o "$work/slips.ptx" 2>&1) && output=
for functor in BadOp BadTerm BadCombiner; do
  grep -q "error: calling a __host__ function.*$functor::operator" <<<"$output" && continue
  echo "nvcc did not refuse $functor: $output"
  exit 1
done
