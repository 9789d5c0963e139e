#!/usr/bin/env bash
# Runs the GPU bundle within ten minutes: run.sh [DIRECTORY FOR THE LOGS]
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
logs=${1:-$here/logs}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$logs" && tar -C "$work" -xzf "$here/programs.tar.gz" || exit 1

cuda=${CUDA_HOME:-/usr/local/cuda}
export PATH=$PATH:$cuda/bin GRADSTEP_TEST_DATA=$here/data
libraries=$work/programs/lib:${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$cuda/lib64
# pip's nvidia packages, which PyTorch brings, may hold the only cuBLAS.
libraries+=$(python3 -c 'import glob, nvidia
print(*(":" + folder for root in nvidia.__path__ for folder in glob.glob(root + "/*/lib")), sep="")' 2>/dev/null)
tests=(env LD_LIBRARY_PATH="$libraries" "$work/programs/gradstep_tests" --gtest_brief=1)
bench=(env LD_LIBRARY_PATH="$libraries" "$work/programs/gradstep_benchmarks" --device gpu)

nvidia-smi | tee "$logs/device.log"
if ! "${bench[@]}" --benchmark_filter=adamApply/1K --rounds 1 >"$logs/start.log" 2>&1; then
  tail -n 1 "$logs/start.log" >&2
  echo "nothing was run" >&2
  exit 1
fi
"${tests[@]}" --gtest_filter=Cublas.Loads >/dev/null ||
  echo "== cuBLAS 13 was not found, so products and dots will fail: pip install nvidia-cublas"

failed=0
# stage NAME SECONDS COMMAND...
stage() {
  echo "== $1"
  timeout "$2" "${@:3}" 2>&1 | tee "$logs/$1.log" || { echo "== $1 FAILED"; failed=1; }
}

# The tests past 2^31 elements need 18 GB, and smaller cards are slower too.
megabytes=$(nvidia-smi --query-gpu=memory.free --format=csv,noheader,nounits | head -n 1)
((${megabytes:-0} > 20000)) && filter='*Gpu*' rounds=7 || filter='*Gpu*:-Huge*' rounds=3
stage tests 130 "${tests[@]}" --gtest_filter="Cublas.*:$filter"

# A test of each kernel, and none that provokes a CUDA error on purpose.
short='GpuFunctors.*:Reductions/FloatGpu.Match*:PNorm/FloatGpu.MatchesPyTorch'
short+=':Lamb/AlgorithmProperties.*Formula*/FloatGpu:Adam/*AnyShape*/FloatGpu:WngradTest/FloatGpu.*'
short+=':SparseMomentumTest/FloatGpu.Optimizer*:SparseRows/FloatGpu.BadRows*'
short+=':Gradients/FloatGpu.MayBeOfAnyType*:OwnAlgorithms/FloatGpu.AWholeMatrix*'
short+=':MuonTest/FloatGpu.MatricesOf*:AdafactorTest/FloatGpu.Factors*:RowwiseAdagradTest/FloatGpu.StepsATable*'
short+=':Averaging/FloatGpu.KeepsDigits*:Evaluation/FloatGpu.AWrite*:CompactInTeam/FloatGpu.Sums*:ByTensor/FloatGpu.AGradient*'
short+=':Methods/FloatGpu.Give*:RowMethods/FloatGpu.Transpose*:GpuTemplates.TakeAny*'
if command -v compute-sanitizer >/dev/null; then
  for tool in memcheck racecheck; do
    stage $tool 40 compute-sanitizer --tool $tool --target-processes all --error-exitcode 1 \
      "${tests[@]}" --gtest_filter="$short"
  done
else
  echo "== compute-sanitizer is not installed, so memcheck and racecheck were NOT run"
fi

stage benchmarks 110 "${bench[@]}" --rounds $rounds
if python3 -c 'import torch; assert torch.cuda.is_available()' 2>/dev/null; then
  stage torch 130 python3 "$here/against_torch.py" cuda "${bench[@]}"
  # Of our libraries these get only the BLAS, since PyTorch brings an OpenMP runtime.
  mkdir "$work/blas" && cp "$work"/programs/lib/lib{openblas,gfortran,quadmath}* "$work/blas"
  stage bindings 140 env LD_LIBRARY_PATH="$work/blas${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$here/bindings.sh" "$work/programs" cuda
else
  echo "== PyTorch with CUDA is not importable, so it was not compared, and the bindings were NOT run"
fi
exit $failed
