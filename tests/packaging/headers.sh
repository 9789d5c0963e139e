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
  printf '#include <gradstep/%s.h>\n' optimizers/{Algorithms,LossScaler,Optimizer,Options,Schedule,StepReport,Updates,gradstep} \
    matrix/{BaseMatrix,ElementType,PNorm} utils/{Device,Error,Float16,HostDevice,Threads}
  echo 'auto* const function = gradstep::adamwApply<float>;'
} | compile -fsyntax-only

# The manual's example, from its first line of code to its last.
sed -n '/^#include/,/^gradstep::Optimizer/p' "$source/docs/own-algorithm.md" | compile -fsyntax-only

# refused EDIT MESSAGE: the example, edited by sed, must fail to compile with that message.
refused() {
  local output
  if output=$({ sed "$1" "$source/examples/AdEMAMix.h" && echo 'gradstep::Algorithm a = AdEMAMix{};'; } |
    compile -fsyntax-only -w) || ! grep -qF "$2" <<<"$(grep 'static.assert.* failed' <<<"$output")"; then
    echo "after '$1', the compiler did not say '$2': $output"
    exit 1
  fi
}
refused 's/double alpha = 5;/& double more[10]{};/' "settings may take at most 128 bytes"
refused 's/{"m"}/&, {"o"}, {"p"}/' "at most 4 states per element"
refused 's/{"m"}, //' "a T& for each state per element"
refused 's/, Role::kRate//' "one setting must have Role::kRate"
