"""Checks in the disassembly of LIBRARY that every rule's loop uses full vectors at each level."""

import re
import subprocess
import sys
from collections import Counter

REGISTERS = {"onBaseline": "xmm", "onAvx2": "ymm", "onAvx512": "zmm", "codedLoop": "ymm"}
FEWEST_LOOPS = 2 * (8 + 26)  # the *Apply functions' own rules and the algorithms, in float and double

listing = subprocess.check_output(["objdump", "-dC", "--no-show-raw-insn", sys.argv[1]], text=True)
checked = Counter()
faults = []
for function in listing.split("\n\n"):
    name, _, body = function.strip().partition("\n")
    level = re.match(r"\w+ <.*?(on\w+(?=<gradstep::detail::cpu::ruleLoop<)|codedLoop(?=<))", name)
    if not level or ".cold" in name:
        continue
    checked[level[1]] += 1
    # Any operation that the loop has on scalars must have a vector form too.
    body = re.sub(r"\tvfn?m(add|sub)\d+", "\tvmul", body)
    scalar = set(re.findall(r"\tv?(mul|div|sqrt)s[sd] ", body))
    vector = set(re.findall(rf"\tv?(mul|div|sqrt)p[sd] .*%{REGISTERS[level[1]]}", body))
    if not vector or scalar - vector:
        faults.append(f"{level[1]} lacks vector {sorted(scalar - vector)}: {name[:300]}")

if "prefetcht1" not in listing:
    faults.append("the compiler has dropped the prefetches")

print(dict(checked), *faults, sep="\n")
sys.exit(bool(faults) or any(checked[level] < FEWEST_LOOPS for level in REGISTERS))
