"""Plants faults in copies of the real kernels, and checks that the emulated tests then fail.

plant_faults.py NINJA_BUILD_DIRECTORY
"""

import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path(__file__).parents[2]
BUILD = Path(sys.argv[1]).resolve()
REDUCE = ("matrix/cuda/AxisReduce.cu", "Reductions/*Gpu.MatchPlainSums*")
# The file, the tests that must notice, the right text and the wrong one.
FAULTS = {
    "no fault": (*REDUCE, "", ""),
    "an indexing error": (*REDUCE, "if (k < lanes)", "if (k <= lanes)"),
    "a missing barrier": (*REDUCE, "    __syncthreads();\n", ""),
    "a tile read too early": ("matrix/cuda/Transpose.cu", "RowMethods/*Gpu.Transpose*", "  __syncthreads();\n", ""),
    "an old error left for CUB": ("optimizers/cuda/SortRows.cu", "GpuStreams.AnErrorThat*", "cudaGetLastError();", ""),
    "a wait outside the relaxed mode": (
        "utils/cuda/Memory.cu", "GpuGraphs.AnotherThreads*", "waitForStream() {\n    const RelaxedCapture relaxed;", "waitForStream() {"),
    "the legacy stream used unasked": (
        "utils/cuda/Runtime.cu", "GpuGraphs.TheDefaultStream*", "cudaStreamIsCapturing(cudaStreamLegacy, &ignored)", "cudaError_t(ignored)"),
}

commands = subprocess.check_output(["ninja", "-t", "commands", "gradstep_tests_emulated"], cwd=BUILD, text=True)
link_command = [word for word in shlex.split(commands.splitlines()[-1]) if word not in (":", "&&")]


def outcome(fault):
    file, tests, right, wrong = FAULTS[fault]
    compile_command = shlex.split(next(line for line in commands.splitlines() if line.endswith(f"{file}.cpp")))
    # The fold's kernels are in a header, which is pasted in so that they too can be changed.
    kernels = (SOURCE / "matrix/cuda/Fold.cuh").read_text().replace("#pragma once", "")
    text = (SOURCE / file).read_text().replace('#include "gradstep/matrix/cuda/Fold.cuh"', kernels)
    assert right in text, f"{file} no longer has the line for {fault}"
    with tempfile.TemporaryDirectory() as work:
        Path(work, "faulty.cpp").write_text(text.replace(right, wrong))
        flags = compile_command[: compile_command.index("-MD")]
        subprocess.run([*flags, "-O0", "-c", f"{work}/faulty.cpp", "-o", f"{work}/faulty.o"], cwd=BUILD, check=True)
        # An object named before the library takes the place of the library's own.
        at = link_command.index("-o")
        link = [*link_command[:at], f"{work}/faulty.o", "-o", f"{work}/tests", *link_command[at + 2 :]]
        subprocess.run(link, cwd=BUILD, check=True)
        passed = subprocess.run([f"{work}/tests", f"--gtest_filter={tests}"], capture_output=True).returncode == 0
    print(f"with {fault}, the emulated tests {'pass' if passed else 'fail'}")
    return passed == (right == wrong)


with ThreadPoolExecutor() as pool:
    sys.exit(not all(list(pool.map(outcome, FAULTS))))
