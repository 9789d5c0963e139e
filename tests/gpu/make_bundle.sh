#!/usr/bin/env bash
# make_bundle.sh BUILD BUNDLE: gathers what the GPU tests and benchmarks need beside CUDA itself.
set -euo pipefail
build=$1 bundle=$2
here=$(dirname "$0")

rm -rf "$bundle"
mkdir -p "$bundle"/programs/lib
cp -r "$here/../data" "$here/run.sh" "$here/against_torch.py" "$here/bindings.sh" "$bundle"
cp "$build/tests/gradstep_tests" "$build/tests/benchmarks/gradstep_benchmarks" "$bundle/programs"

# The bindings. The libtorch test is compiled over there, against that machine's PyTorch.
root=$here/../..
cp -r "$root/bindings/python/gradstep" "$root/tests/bindings" "$root"/tests/benchmarks/python_{steps,fsdp}.py "$bundle/programs"
cp "$build/tests/libgradstep_whole.so" "$bundle/programs/gradstep/libgradstep_c.so"
cp -rL "$build/include" "$bundle/programs"
cp -r /usr/include/gtest "$bundle/programs/include"
cp "$(c++ -print-file-name=libgtest.a)" "$(c++ -print-file-name=libgtest_main.a)" "$bundle/programs"
strip "$bundle"/programs/gradstep_* "$bundle"/programs/gradstep/*.so
# The C and C++ libraries and CUDA come from the other machine.
ldd "$bundle"/programs/gradstep_* | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|mvec|dl|rt|pthread|stdc\+\+|gcc_s)\.so/ {print $3}' |
  sort -u | xargs cp -L -t "$bundle/programs/lib"
tar -C "$bundle" -czf "$bundle/programs.tar.gz" programs
rm -r "$bundle/programs"

megabytes=$(du -sm "$bundle" | cut -f 1)
echo "$bundle: $megabytes MB. Copy it to a machine with a GPU and CUDA 13, and start run.sh."
((megabytes < 60))
