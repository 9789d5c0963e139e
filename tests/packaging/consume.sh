#!/usr/bin/env bash
# consume.sh installed|fetched BUILD [CMAKE FLAGS]: builds and runs the outside consumer.
set -euo pipefail
way=$1 build=$2
shift 2
source=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

if [[ $way == installed ]]; then
  cmake --install "$build" --prefix "$work/first" >/dev/null
  mv first "moved here"
  if grep -rF "$source" "moved here" --include='*.cmake'; then exit 1; fi
  flags=(-DCMAKE_PREFIX_PATH="$work/moved here")
  if [[ -e $build/libgradstep_mpi.a ]]; then flags+=(-DWITH_MPI=ON); fi
else
  # A repository of the files as they are now, committed or not.
  git init -q -b main repository
  cp -r "$source"/{CMakeLists.txt,cmake,utils,matrix,optimizers,bindings,tests,examples} repository
  git -C repository add .
  git -C repository -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -qm test
  flags=(-DGRADSTEP_URL="file://$work/repository" -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=)
fi

cmake -S "$source/tests/packaging/consumer" -B consumer "${flags[@]}" "$@" --no-warn-unused-cli \
  -DCMAKE_DISABLE_FIND_PACKAGE_{GTest,CLI11,Boost,MPI}=ON
cmake --build consumer -j "$(nproc)"
consumer/trainer
if [[ -e consumer/sharded ]]; then "$source/tests/manual/prints.sh" consumer/sharded.cpp mpiexec -n 2 "$work/consumer/sharded"; fi
for program in consumer/own_algorithm*; do "$program" "$source/tests/data/trajectories.txt"; done
