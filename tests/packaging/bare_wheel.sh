#!/usr/bin/env bash
# bare_wheel.sh WHEEL WORK_DIRECTORY: installs the wheel beside PyPI's PyTorch in a Debian root that
# has only Python, and trains with it there. It needs root, and 10 GB.
set -euo pipefail
wheel=$1 work=$2 bare=$2/root
here=$(cd "$(dirname "$0")" && pwd)
inside() { env -i PATH=/venv/bin:/usr/bin:/usr/sbin "$(command -v chroot)" "$bare" "$@"; }

if [[ ! -x $bare/venv/bin/torchrun ]]; then
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)
  rm -rf "$bare" && mkdir -p "$bare"
  debootstrap --variant=minbase --include=python3-venv bookworm "$bare" $mirror >"$work/debootstrap.log"
  inside python3 -m venv /venv
  # Downloaded from outside, so that the root needs no network.
  python3 -m venv "$work/pip"
  "$work/pip/bin/pip" download -q --python-version 3.11 --only-binary :all: -d "$bare/wheels" torch numpy
  inside pip install -q --no-index --find-links /wheels torch numpy
fi

inside sh -c '! command -v cc c++ nvcc && ! ldconfig -p | grep -E "blas|gomp"'
cp "$wheel" "$here/train_with_wheel.py" "$bare/tmp"
time inside pip install -q --no-index --force-reinstall "/tmp/$(basename "$wheel")"
# PyTorch reads /proc. The mount goes when its namespace does.
unshare --mount sh -c 'mount -t proc proc "$0/proc" &&
  exec env -i "$(command -v chroot)" "$0" /venv/bin/python /tmp/train_with_wheel.py' "$bare"
