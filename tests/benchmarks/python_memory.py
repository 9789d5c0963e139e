"""Measures AdamW's peak memory on GPT-2 small, in MB, in a step and with a checkpoint.

Each contender has a process of its own, and the figures are of its resident memory on Linux.
"""

import argparse
import gc
import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import gradstep.torch
import torch
from python_steps import CLIPPED, GPT2_SMALL, IN_8_BITS, USUAL, Contenders, Row, main

SMALLEST = "gradstep, 8-bit, bfloat16 parameters"
CONTENDERS: Contenders = {
    **USUAL,
    **CLIPPED,
    **IN_8_BITS,
    SMALLEST: (partial(gradstep.torch.AdamW, state_storage="8-bit"), torch.bfloat16),
}
WITH_CHECKPOINT = ("gradstep", "PyTorch, fused", "gradstep, 8-bit", SMALLEST)


def peak_of(work: Callable[[], object]) -> float:
    """In MB."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    work()
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def in_new_process(measure: Callable[[str], dict[str, float]], name: str) -> Row:
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # so that glibc gives freed tensors back
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return name, pool.submit(measure, name).result()


def peaks(name: str) -> dict[str, float]:
    make, dtype = CONTENDERS[name]
    params = [torch.empty(shape, dtype=dtype).uniform_(-1, 1) for shape in GPT2_SMALL]
    for param in params:
        param.grad = param.clone()
    optimizer = make(params)

    def resume(path: Path) -> None:
        optimizer.load_state_dict(torch.load(path))
        optimizer.step()

    optimizer.step()
    step = peak_of(optimizer.step)
    figures = {"step": step}
    if name in WITH_CHECKPOINT:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "state.pt"
            figures["save"] = peak_of(lambda: torch.save(optimizer.state_dict(), path)) - step
            figures["load over live state"] = peak_of(lambda: resume(path)) - step
            optimizer = make(params)
            figures["load"] = peak_of(lambda: resume(path)) - step
            figures["file"] = path.stat().st_size / 1e6
    return figures


def measure(name: str) -> dict[str, float]:
    figures = peaks(name)
    gc.collect()
    # Python, the libraries and torchao's compiler stay once the tensors are freed. They do not count.
    figures["step"] -= peak_of(lambda: None)
    return figures


def rows(_: argparse.Namespace) -> Iterator[Row]:
    return (in_new_process(measure, name) for name in CONTENDERS)


if __name__ == "__main__":
    main(rows, __doc__, ["cpu"])
