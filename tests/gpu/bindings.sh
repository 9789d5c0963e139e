#!/usr/bin/env bash
# bindings.sh PROGRAMS DEVICE: tests the bundle's Python and libtorch layers with this machine's PyTorch.
set -euo pipefail
cd "$1"
device=$2
export PYTHONPATH=$PWD
torch=$(python3 -c 'import torch; print(torch.__path__[0])')

c++ -std=c++20 -DGRADSTEP_TEST_DATA="\"$GRADSTEP_TEST_DATA\"" -I include \
  -isystem "$torch/include" -isystem "$torch/include/torch/csrc/api/include" \
  bindings/Torch*Test.cpp -o libtorch_tests libgtest_main.a libgtest.a -L gradstep -L "$torch/lib" \
  -Wl,-rpath,"$PWD/gradstep:$torch/lib" -Wl,--no-as-needed -ltorch -ltorch_cpu -lc10 -lgradstep_c -pthread &
compiler=$!

failed=0
python3 -m pytest -q bindings/python/test_{drop_ins,beyond_pytorch,state,trainers,fsdp,backward,recipes}.py -k "$device" || failed=1
# PyTorch's own cases need expecttest too.
python3 -m pytest -q bindings/python/test_optim_db.py -k "$device and float32" || failed=1
wait $compiler && ./libtorch_tests --gtest_brief=1 || failed=1
python3 python_steps.py "$device" || failed=1
python3 python_fsdp.py "$device" || failed=1
exit $failed
