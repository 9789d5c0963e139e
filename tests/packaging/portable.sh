#!/usr/bin/env bash
# portable.sh BUILD: runs the one binary on older CPUs, and compiles the library for AArch64.
set -euo pipefail
build=$1
source=$(cd "$(dirname "$0")/../.." && pwd)
unset OPENBLAS_CORETYPE

# One has no AVX at all, and the other stops at AVX2.
filter='*ReferenceNumbers/FloatCpu:*Trajectory*:PNorm/FloatCpu.MatchesPyTorch:Conversions/*Cpu.*'
filter+=':Methods/FloatCpu.Give*:Elementwise/FloatCpu.*Formula:StochasticRounding/*Cpu.Depends*:-*Gpu*'
for cpu in Nehalem Haswell-v4; do
  echo "on an emulated $cpu:"
  qemu-x86_64 -cpu "$cpu" "$build/tests/gradstep_tests" --gtest_brief=1 --gtest_filter="$filter" 2>/dev/null
done

# The headers of the dependencies are the same on every architecture; only their libraries differ.
blas=$(sed -n 's/^GRADSTEP_CBLAS_DIR:PATH=//p' "$build/CMakeCache.txt")
find "$source"/{utils,matrix,optimizers} -name '*.cpp' -not -path '*/mpi/*' -print0 |
  xargs -0 -n 1 -P "$(nproc)" aarch64-linux-gnu-g++ -std=c++20 -fopenmp -Wall -Wextra -Werror \
    -I "$build/include" -idirafter /usr/include -idirafter "$blas" -c -o /dev/null
echo "the library compiles for AArch64"
