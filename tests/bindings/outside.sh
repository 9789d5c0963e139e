#!/usr/bin/env bash
# outside.sh BUILD: builds and runs the C programs against an installed and moved library.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cmake --install "$1" --prefix "$work/first" >/dev/null
cd "$work"
mv first moved
PKG_CONFIG_PATH=$(dirname "$(find "$work/moved" -name gradstep.pc)")
LD_LIBRARY_PATH=$(dirname "$PKG_CONFIG_PATH")
export PKG_CONFIG_PATH LD_LIBRARY_PATH
read -ra flags < <(pkg-config --cflags --libs gradstep)
compile() { cc -std=c99 -pedantic -Wall -Wextra -Werror "$1" -o program "${flags[@]}" -lm; }

compile "$here/outside.c"
[[ $(./program "$work") == $(pkg-config --modversion gradstep) ]]

cp "$here/../../examples/manual/c.c" trainer.c
compile trainer.c
# [compile]
cc trainer.c -o trainer $(pkg-config --cflags --libs gradstep)
# [compile]
"$here/../manual/prints.sh" trainer.c "$work/trainer"

# It exports what its header declares, and nothing else.
diff <(grep -oE 'gradstep_[a-z_]+\(' moved/include/gradstep/gradstep_c.h | tr -d '(' | sort -u) \
  <(nm -D --defined-only "$LD_LIBRARY_PATH/libgradstep_c.so" | awk '$2 != "A" {sub(/@.*/, ""); print $3}' | sort)
