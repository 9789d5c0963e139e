#!/usr/bin/env bash
# make_wheel.sh WORK_DIRECTORY OUTPUT_DIRECTORY: builds a wheel for any Linux with glibc 2.28.
#
# It is pip's ordinary build, with conda-forge's compilers and old glibc. The C++ and CUDA runtimes
# are linked in, and exports.map hides their names. The OpenMP runtime is left out, so that
# PyTorch's threads are ours too.
set -euo pipefail
source=$(cd "$(dirname "$0")/../.." && pwd)
work=$1 output=$2 tools=$1/tools

[[ -x $tools/bin/auditwheel ]] || {
  micromamba create -q -y -p "$tools" -c conda-forge gxx_linux-64=13 sysroot_linux-64=2.28 \
    cuda-version=12.9 cuda-nvcc cuda-cudart-static libcublas-dev \
    zlib patchelf python=3.12 pip
  "$tools/bin/python" -m pip install -q --root-user-action=ignore 'auditwheel==6.*' wheel
}

# The compilers are named, and the environment is not activated, since its flags would replace ours.
export PATH=$tools/bin:$PATH CXX=$tools/bin/x86_64-conda-linux-gnu-g++ CUDACXX=$tools/bin/nvcc
export CUDAHOSTCXX=$CXX CXXFLAGS=-ffile-prefix-map=$source=.
export CUDAFLAGS="--threads=0 -Xfatbin=-compress-all -Xcompiler=$CXXFLAGS"
export LDFLAGS="-static-libstdc++ -static-libgcc"
rm -rf "$work/plain" "$work/unpacked" "$output"/gradstep-*.whl
python -m pip wheel -v --no-deps "$source" -w "$work/plain" -C build-dir="$work/cmake" \
  -C cmake.define.GRADSTEP_RELOCATABLE=ON \
  -C cmake.define.GRADSTEP_WERROR="${WERROR:-OFF}" \
  -C cmake.define.CUDAToolkit_ROOT="$tools" \
  -C cmake.define.CMAKE_REQUIRE_FIND_PACKAGE_CUDAToolkit=ON \
  -C cmake.define.GRADSTEP_ZLIB="$tools/lib/libz.a"

python -m wheel unpack "$work"/plain/*.whl -d "$work/unpacked"
contents=$(echo "$work"/unpacked/*)
# conda-forge's compiler adds a run path of its own.
patchelf --set-rpath '$ORIGIN' "$contents/gradstep/libgradstep_c.so"
licenses=$(echo "$contents"/*.dist-info)/licenses
for package in zlib cuda-cudart-static_linux-64; do
  unpacked=$(python -c 'import json, sys; print(json.load(sys.stdin)["extracted_package_dir"])' \
    <"$tools/conda-meta/$package"-[0-9]*.json)
  cp -r "$unpacked/info/licenses" "$licenses/$package"
done
python -m wheel pack "$contents" -d "$work/plain"
# This refuses a library that needs a newer glibc, and gives the wheel its tag.
auditwheel repair "$work"/plain/*.whl -w "$output" --plat manylinux_2_28_x86_64 --only-plat \
  --exclude libgomp.so.1
