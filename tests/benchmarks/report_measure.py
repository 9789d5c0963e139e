"""Runs the benchmarks for report.py, and brings their figures into one form."""

import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

Rows = dict[str, dict[str, float]]
"""Figures by row, then by contender or quantity. Times are in ms, and gradstep's comes first."""
Run = dict[str, Rows]
"""The rows of each of PARTS."""

HERE = Path(__file__).resolve().parent
PEERS = ("bitsandbytes", "torchao", "prodigyopt", "pytorch-optimizer", "timm")
# Containers often run as root, which Open MPI otherwise refuses.
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def json_from(*command: str | Path, out_flag: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "figures.json"
        subprocess.run([*command, f"{out_flag}={file}"], check=True)
        return json.loads(file.read_text())


def benchmark(build: Path, pattern: str, rounds: int) -> Any:
    """The program fails if a row cannot run, or if gradstep's results differ from the peer's."""
    flags = f"--benchmark_filter=^({pattern})", f"--rounds={rounds}"
    return json_from(build / "gradstep_benchmarks", *flags, out_flag="--benchmark_out")


def contests(pattern: str, usual_rounds: int, build: Path, rounds: int | None) -> Rows:
    rows: Rows = {}
    for entry in benchmark(build, pattern, rounds or usual_rounds)["benchmarks"]:
        # A contender's counter is "<place> <name>", in seconds. Memory counters start with "MB".
        times = {key[2:]: 1e3 * entry[key] for key in sorted(entry) if key[0].isdigit()}
        memory = {key: entry[key] for key in entry if key.startswith("MB")}
        rows[entry["name"].partition("/iterations:")[0]] = times | memory
    return rows


def script(name: str, _build: Path, rounds: int | None) -> Rows:
    flags = [f"--rounds={rounds}"] if rounds else []
    rows: Rows = json_from(sys.executable, HERE / f"python_{name}.py", *flags, out_flag="--out")
    return rows


def table_from(*command: str | Path) -> Rows:
    """Reads a printed table whose columns are at least two spaces apart."""
    text = subprocess.check_output(command, text=True, env=os.environ | AS_ROOT)
    print(text, end="")
    (_, *names), *lines = (re.split(r" {2,}", line.strip()) for line in text.splitlines())
    return {row: dict(zip(names, map(float, cells), strict=True)) for row, *cells in lines}


def mpi_times(build: Path, _rounds: int | None) -> Rows:
    return table_from("mpiexec", "-n", "2", "--oversubscribe", build / "gradstep_mpi_times")


def mpi_traffic(build: Path, _rounds: int | None) -> Rows:
    return table_from(HERE / "mpi_traffic.sh", build / "gradstep_mpi_traffic")


PARTS: dict[str, Callable[[Path, int | None], Rows]] = {
    **{name: partial(script, name) for name in ("steps", "memory", "fsdp", "recipes", "backward")},
    "models": partial(contests, "peer/[^m]|model/|recipe/[^m]", 7),
    "storage": partial(contests, "storage/(adamw/gpt2|adagrad/|lion/|lamb/)", 5),
    "muon": partial(contests, "peer/muon/gpt2-48|peer/muon-in-float/|recipe/muon/", 3),
    "kernels": partial(contests, "update/|floor/|norm/|method/.*x(4096|10)/", 7),
    "scaling": partial(contests, "scaling/|threads/", 7),
    "mpi-times": mpi_times,
    "mpi-traffic": mpi_traffic,
}


def machine(build: Path) -> dict[str, str]:
    context = benchmark(build, "update/adamApply/1K", 1)["context"]
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = re.sub(r"\((R|TM)\)| Processor", "", cpu.get("model name", platform.machine()))
    # A virtual machine's CPU often has a generic name, but the compiler knows its generation.
    target = subprocess.check_output(["g++", "-march=native", "-Q", "--help=target"], text=True)
    [generation] = re.findall(r"^ +-march=\s+(\S+)$", target, re.MULTILINE)
    caches = (
        f"L{c['level']} {c['size'] / 2**20:g} MiB" for c in context["caches"] if c["level"] > 1
    )
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    is_virtual = "hypervisor" in cpu.get("flags", "")
    return {
        "CPU": f"{name} ({generation})",
        "Cores": f"{context['num_cpus']}{' virtual' if is_virtual else ''}",
        "Threads": context["threads"],
        "Instruction set": context["isa"],
        "Memory": f"{memory / 2**30:.0f} GiB; {', '.join(caches)}",
        "System": platform.freedesktop_os_release()["PRETTY_NAME"],
        "Compiler": context["compiler"],
        "BLAS": context["openblas"],
        "MPI": subprocess.check_output(["mpiexec", "--version"], text=True).splitlines()[0],
        "gradstep": version("gradstep"),
        "PyTorch": version("torch"),
        "Peer in C++": context["peer"],
        "Other peers": ", ".join(f"{package} {version(package)}" for package in PEERS),
    }
