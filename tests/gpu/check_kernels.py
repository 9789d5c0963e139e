"""Checks nvcc's code for sm_90: check_kernels.py BUILD_DIRECTORY CUOBJDUMP.

For every built-in rule in float, the loads of a loop must overlap, keep enough bytes in flight
and come with few enough instructions. No kernel may spill, and no rule may use arithmetic that
the CPU does not have.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
FILES = [f"optimizers/cuda/{name}.cu" for name in ("BuiltIn", "Backend", "Average")]
FILES += [f"matrix/cuda/{name}.cu" for name in ("Backend", "AxisReduce")]

# An H100 issues about 11 instructions in the time that it moves a byte.
MOST_PER_BYTE = 6
# In a loop on single elements, for each element of each operand.
MOST_PER_ELEMENT = 180
# What an H200's memory needs from each multiprocessor.
FEWEST_IN_FLIGHT = 48 * 1024
WITH_LINES = "Adafactor|RowwiseAdagrad"


@dataclass
class Instruction:
    address: int
    text: str
    # NVIDIA does not document these. The layout is the one known for Volta to Hopper.
    signals: int  # the scoreboard that a load marks, as a bit
    awaits: int  # those that the instruction waits for

    def bytes_moved(self, kinds: str = "LD|ST") -> int:
        access = re.search(rf"\b(?:{kinds})G?\.E\S*", self.text)
        if not access:
            return 0
        bits = re.search(r"\.[US]?(8|16|64|128)\b", access[0])
        return int(bits[1]) // 8 if bits else 4


@dataclass
class Kernel:
    name: str
    registers: int
    spilled: int
    ptx: str
    code: list[Instruction]

    def threads(self) -> int:
        """How many a multiprocessor holds, in blocks of 256."""
        return min(8, 256 // (-(-self.registers // 8) * 8)) * 256

    def loops(self) -> Iterator[list[Instruction]]:
        """Those that read operands: they load, and they multiply floats."""
        ends: dict[int, int] = {}
        for each in self.code:
            target = re.search(r"\bBRA\b.*0x(\w+)$", each.text)
            if target and int(target[1], 16) < each.address:
                ends[int(target[1], 16)] = each.address
        for start, end in ends.items():
            body = [each for each in self.code if start <= each.address <= end]
            if in_flight(body) and any("FMUL" in each.text for each in body):
                yield body


def in_flight(code: list[Instruction]) -> list[int]:
    """The sizes of the loads that are issued before the first wait for one of them."""
    sizes: list[int] = []
    pending = 0
    for each in code:
        if each.awaits & pending:
            break
        if each.bytes_moved("LD"):
            sizes.append(each.bytes_moved("LD"))
            pending |= each.signals
    return sizes


def from_first_pack(code: list[Instruction]) -> list[Instruction]:
    return code[next((i for i, x in enumerate(code) if x.bytes_moved("LD") == 16), len(code)) :]


def instructions_in(sass: str) -> Iterator[Instruction]:
    for address, text, word in re.findall(
        r"/\*(\w{4,5})\*/\s*(.*?) *;.*\n\s*/\* 0x(\w+) \*/", sass
    ):
        control = int(word, 16) >> 41
        yield Instruction(int(address, 16), text, 1 << (control >> 5 & 7), control >> 11 & 63)


def ptx_of(symbol: str, functions: dict[str, str]) -> str:
    """With that of the functions that it calls."""
    called = set(re.findall(r"\b_Z\w+", functions[symbol])) & functions.keys() - {symbol}
    return functions[symbol] + "".join(ptx_of(other, functions) for other in called)


def kernels_in(file: str) -> list[Kernel]:
    build, cuobjdump = Path(sys.argv[1]).resolve(), sys.argv[2]
    commands = json.loads((build / "compile_commands.json").read_text())
    [built] = [each["command"] for each in commands if Path(each["file"]) == SOURCE / file]
    with tempfile.TemporaryDirectory() as work:
        command = ["nvcc", "-std=c++20", "-O3", "-arch=sm_90", "-cubin", "-o", "code", "--keep"]
        command += ["-Xptxas=-v", f"-I{build}/include", str(SOURCE / file)]
        command += re.findall(r"-(?:fmad|ftz)=\w+", built)  # as the library's own build has them
        log = subprocess.run(command, cwd=work, check=True, capture_output=True, text=True).stderr
        ptx = next(Path(work).glob("*.ptx")).read_text()
        sass = subprocess.check_output(
            [cuobjdump, "-sass", f"{work}/code"], text=True, env={"PATH": Path(cuobjdump).parent}
        )
    definitions = re.findall(
        r"\.(?:entry|func)\s+(?:\([^)]*\)\s*)?(\w+)\([^;{]*{(.*?)\n}\n", ptx, re.DOTALL
    )
    functions = dict(definitions)
    kernels = []
    for text in sass.split("Function : ")[1:]:
        symbol = text.split()[0]
        # A kernel's part of the log also lists the functions that it calls.
        report = log.split(f"entry function '{symbol}'")[1].split("Compiling entry")[0]
        registers = int(re.findall(r"Used (\d+) reg", report)[0])
        spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))
        name = subprocess.check_output(["c++filt", "-p", symbol], text=True).strip()
        name = re.sub(r"\w+::|\(anonymous namespace\)::", "", name)
        code = list(instructions_in(text))
        kernels.append(Kernel(name, registers, spilled, ptx_of(symbol, functions), code))
    return kernels


def loads_in(code: list[Instruction]) -> list[int]:
    return [size for each in code if (size := each.bytes_moved("LD"))]


def faults_in_flight(kernel: Kernel) -> Iterator[str]:
    """Its loop on packs has the loads of each storage. Those of 16-bit numbers are half as wide."""
    on_packs = [body for body in kernel.loops() if 16 in loads_in(body)]
    if not on_packs:
        yield "has no loop on packs"
    for body in on_packs:
        narrow = 8 * in_flight(body).count(16)
        if narrow * kernel.threads() < FEWEST_IN_FLIGHT:
            yield f"has a loop with only {narrow} bytes in flight"


def faults_in_step(kernel: Kernel) -> Iterator[str]:
    """For a kernel that loads nothing but operands. It has a loop on packs, and one on elements."""
    on_packs = [body for body in kernel.loops() if 16 in loads_in(body)]
    on_elements = [body for body in kernel.loops() if 16 not in loads_in(body)]
    if (len(on_packs), len(on_elements)) != (1, 1):
        yield f"has {len(on_packs)} loops on packs and {len(on_elements)} on elements"
    for body in on_packs:
        if in_flight(body) != loads_in(body):
            yield "waits between the loads of a loop on packs"
        moved = sum(each.bytes_moved() for each in body)
        if kernel.name.startswith("map") and len(body) > MOST_PER_BYTE * moved:
            yield f"has a loop of {len(body)} instructions for {moved} bytes"
    for body in on_elements:
        # Among the loads, the only call is for a gradient of the other arithmetic type.
        direct = [each for each in body if "CALL" not in each.text]
        if in_flight(direct) != loads_in(body):
            yield f"has {len(in_flight(direct))} of {len(loads_in(body))} loads of elements in flight"
        if len(body) > MOST_PER_ELEMENT * loads_in(body).count(4):
            yield f"has a loop of {len(body)} instructions for {loads_in(body).count(4)} floats"


def faults_in_arithmetic(kernel: Kernel) -> Iterator[str]:
    """With a rounding mode, an operation is IEEE's and is never fused with another."""
    for name in set(re.findall(r"\t([a-z0-9.]+\.f(?:32|64))\b", kernel.ptx)):
        operation, *modifiers = name.split(".")
        exact = "rn" in modifiers and ("ftz" in modifiers or "f64" in modifiers)
        rounds = operation in ("add", "sub", "mul", "div", "rcp", "sqrt")
        if (rounds and not exact) or operation in ("fma", "mad") or "approx" in modifiers:
            yield f"uses {name}"


def faults_in_packs(kernel: Kernel) -> Iterator[str]:
    if in_flight(from_first_pack(kernel.code))[:4] != [16] * 4:
        yield "does not have four 16-byte loads in flight"
    narrow = (
        in_flight(kernel.code[i:]) for i, x in enumerate(kernel.code) if x.bytes_moved("LD") == 8
    )
    on_floats = not re.search(r"double[,>]|dotKernel", kernel.name)
    if on_floats and not any(loads[:8] == [8] * 8 for loads in narrow):
        yield "does not have eight loads of 16-bit numbers in flight"


# Which kernels, how many of them there are at least, and their check.
CHECKS = [
    (r"(map|direction)Kernel<.*, float|averageKernel", 34, faults_in_flight),
    (rf"(map|direction)Kernel<(?!{WITH_LINES}).*, float", 30, faults_in_step),
    # Those with lines take sums, so their bits are not promised.
    (rf"(map|rows)Kernel<(?!{WITH_LINES})|averageKernel", 80, faults_in_arithmetic),
    (r"(convert|dot|pNormGrad|fold|measure)Kernel", 30, faults_in_packs),
]


def main() -> None:
    with ThreadPoolExecutor(2) as pool:
        kernels = [k for some in pool.map(kernels_in, FILES) for k in some]
    faults = [
        f"{kernel.name} spills {kernel.spilled} bytes" for kernel in kernels if kernel.spilled
    ]
    for pattern, fewest, check in CHECKS:
        chosen = [kernel for kernel in kernels if re.match(pattern, kernel.name)]
        print(f"{check.__name__}: {len(chosen)} kernels")
        faults += [f"only {len(chosen)} kernels match {pattern}"] if len(chosen) < fewest else []
        faults += [f"{kernel.name} {fault}" for kernel in chosen for fault in check(kernel)]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
