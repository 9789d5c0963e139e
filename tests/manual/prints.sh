#!/usr/bin/env bash
# prints.sh SOURCE COMMAND...: runs the command in an empty folder. Its output must be the lines
# that the source's "prints" comments give.
set -euo pipefail
expected=$(sed -nE 's,.*(//|#) prints ,,p' "$1")
[[ -n $expected ]] || { echo "$1 does not say what it prints"; exit 1; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"${@:2}" >output
diff -u --label expected --label printed - output <<<"$expected"
