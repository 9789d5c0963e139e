"""Checks in nvcc's output that the float update kernels move 128 bits at a time and never spill.

check_kernels.py BUILD_DIRECTORY
"""

import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path(__file__).parents[2]
# Each file's float kernels by their mangled names, and how many there are at least.
KERNELS = {"Updates.cu": (r"elementwiseKernelILm4E", 12), "BuiltIn.cu": (r"updateKernelI\w+?EfLb0EE", 14)}


def faults_in(file):
    with tempfile.TemporaryDirectory() as work:
        command = ["nvcc", "-std=c++20", "-O3", "-arch=sm_90", "-cubin", "--keep", "-Xptxas=-v"]
        command += [f"-I{Path(sys.argv[1]).resolve()}/include", SOURCE / "optimizers/cuda" / file]
        report = subprocess.run(command, cwd=work, check=True, capture_output=True, text=True).stderr
        ptx = next(Path(work).glob("*.ptx")).read_text()

    pattern, fewest = KERNELS[file]
    kernels = [text for text in ptx.split(".entry ")[1:] if re.search(pattern, text.partition("(")[0])]
    faults = [] if len(kernels) >= fewest else [f"{file} has only {len(kernels)} float kernels"]
    registers = []
    for text in kernels:
        name = text.partition("(")[0]
        usage = re.search(rf"properties for {name}\n.*?(\d+) bytes spill stores.*\n.*Used (\d+) reg", report)
        registers.append(int(usage[2]))
        if usage[1] != "0":
            faults.append(f"{name} spills")
        for access in ("ld", "st"):
            if len(re.findall(rf"\b{access}(\.global)?(\.nc)?\.v4\.[fbu]32", text)) == 0:
                faults.append(f"{name} has no 128-bit {access}")
    print(f"{file}: {len(kernels)} float kernels, {min(registers)} to {max(registers)} registers")
    return faults


if not shutil.which("nvcc"):
    print("skipped the check of the kernels' code: there is no nvcc")
    sys.exit()
with ThreadPoolExecutor() as pool:
    sys.exit("\n".join(sum(pool.map(faults_in, KERNELS), [])) or None)
