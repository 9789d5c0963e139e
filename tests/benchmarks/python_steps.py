"""Times AdamW's step from Python beside its peers, in ms.

The other python_*.py scripts take their timers and their flags from here.
"""

import argparse
import importlib
import importlib.util
import json
import random
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import gradstep.torch
import torch

Shapes = list[tuple[int, ...]]
Make = Callable[[list[torch.Tensor]], torch.optim.Optimizer]
Contenders = dict[str, tuple[Make, torch.dtype]]
Moving = Literal["gradients", "parameters"] | None
Row = tuple[str, dict[str, float]]


def gpt2_shapes(words: int, context: int, width: int, layers: int) -> Shapes:
    matrices = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    layer: Shapes = [*matrices, (3 * width,), (4 * width,), *[(width,)] * 6]
    return [(words, width), (context, width), *layer * layers, (width,), (width,)]


def clip_then_fused(params: list[torch.Tensor]) -> torch.optim.Optimizer:
    def clip(*_: object) -> None:
        torch.nn.utils.clip_grad_norm_(params, 1)

    optimizer = torch.optim.AdamW(params, fused=True)
    optimizer.register_step_pre_hook(clip)
    return optimizer


def adamw_8_bit_of(package: str, params: list[torch.Tensor]) -> torch.optim.Optimizer:
    make: Make = importlib.import_module(f"{package}.optim").AdamW8bit
    return make(params)


GPT2_SMALL = gpt2_shapes(50257, 1024, 768, 12)
USUAL: Contenders = {
    "gradstep": (gradstep.torch.AdamW, torch.float32),
    "PyTorch, fused": (partial(torch.optim.AdamW, fused=True), torch.float32),
    "PyTorch, default": (torch.optim.AdamW, torch.float32),
}
CLIPPED: Contenders = {
    "gradstep, clipped": (partial(gradstep.torch.AdamW, max_grad_norm=1), torch.float32),
    "PyTorch, clip and fused": (clip_then_fused, torch.float32),
}
IN_8_BITS: Contenders = {
    "gradstep, 8-bit": (partial(gradstep.torch.AdamW, state_storage="8-bit"), torch.float32),
    **{
        package: (partial(adamw_8_bit_of, package), torch.float32)
        for package in ("bitsandbytes", "torchao")
        if importlib.util.find_spec(package)
    },
}


def timer(make: Make, params: list[torch.Tensor], moving: Moving = None) -> Callable[[], float]:
    """The tensors that `moving` names have another address at each step."""
    optimizer = make(params)
    for param in params:
        param.grad = torch.randn_like(param)

    def seconds() -> float:
        if moving == "gradients":
            for param in params:
                param.grad = torch.randn_like(param)
        if moving == "parameters":
            for param in params:
                param.data = param.data.clone()
        params[-1].sum().item()  # waits for a GPU
        start = time.perf_counter()
        optimizer.step()
        params[-1].sum().item()
        return time.perf_counter() - start

    return seconds


def medians_of(
    timers: Mapping[str, Callable[[], float]], rounds: int, steps: int = 1
) -> dict[str, float]:
    """In ms. The timers take turns in a shuffled order, which is the same in every process."""
    order = random.Random(0)
    times: dict[str, list[float]] = {name: [] for name in timers}
    for seconds in timers.values():
        seconds()
    for _ in range(rounds):
        for name in order.sample(list(timers), len(timers)):
            times[name] += [timers[name]() for _ in range(steps)]
    return {name: 1e3 * statistics.median(each) for name, each in times.items()}


def main(
    measure: Callable[[argparse.Namespace], Iterable[Row]],
    description: str,
    devices: Sequence[str] = ("cpu", "cuda"),
) -> None:
    """Prints each row as it is measured, and saves them all if the flags ask for that."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("device", nargs="?", default="cpu", choices=devices)
    parser.add_argument("--rounds", type=int, help="for every row, in place of its own number")
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    flags = parser.parse_args()
    print(f"{description.splitlines()[0]} PyTorch {torch.__version__} on {flags.device}.")
    rows = {}
    for title, figures in measure(flags):
        rows[title] = figures
        print(title, *(f"  {name}: {x:.2f}" for name, x in figures.items()), sep="\n", flush=True)
    if flags.out:
        flags.out.write_text(json.dumps(rows, indent=1))


def races(flags: argparse.Namespace) -> Iterator[Row]:
    def race(
        contenders: Contenders, shapes: Shapes, rounds: int, steps: int = 1, moving: Moving = None
    ) -> dict[str, float]:
        timers = {
            name: timer(
                make, [torch.randn(s, dtype=dtype, device=flags.device) for s in shapes], moving
            )
            for name, (make, dtype) in contenders.items()
        }
        return medians_of(timers, flags.rounds or rounds, steps)

    tiny: Shapes = [(1000,)] * 1000
    small = gpt2_shapes(256, 64, 128, 2)
    in_float: Contenders = {"gradstep, in float": USUAL["gradstep"]}
    in_bfloat16: Contenders = {"gradstep": (gradstep.torch.AdamW, torch.bfloat16)}
    in_8_bits: Contenders = {"gradstep": IN_8_BITS["gradstep, 8-bit"]}
    yield "GPT-2 small", race(USUAL, GPT2_SMALL, 9)
    yield "GPT-2 small, clipped", race(CLIPPED, GPT2_SMALL, 9)
    yield "GPT-2 small, 8-bit state", race(IN_8_BITS, GPT2_SMALL, 3)
    yield "GPT-2 small, bfloat16 parameters", race(in_bfloat16 | in_float, GPT2_SMALL, 9)
    yield "A transformer of 0.4M parameters", race(USUAL, small, 9, 20)
    yield "The same, with 8-bit state", race(in_8_bits | in_float, small, 9, 20)
    yield "1000 tensors of 1K", race(USUAL, tiny, 9, 5)
    yield "The same, with new gradients", race(USUAL, tiny, 9, 5, "gradients")
    yield "The same, with moved parameters", race(USUAL, tiny, 9, 1, "parameters")


if __name__ == "__main__":
    main(races, __doc__)
