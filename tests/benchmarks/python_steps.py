"""Times AdamW's step from Python, beside its peers: python_steps.py [DEVICE]."""

import importlib
import importlib.util
import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial

import gradstep.torch
import torch

LAYER = [(768, 2304), (2304,), (768, 768), (768, 3072), (3072,), (3072, 768)] + [(768,)] * 6
GPT2_SMALL: list[tuple[int, ...]] = [(50257, 768), (1024, 768), *LAYER * 12, (768,), (768,)]
Make = Callable[[list[torch.Tensor]], torch.optim.Optimizer]
Contenders = dict[str, tuple[Make, torch.dtype]]
USUAL: Contenders = {
    "gradstep": (gradstep.torch.AdamW, torch.float32),
    "fused": (partial(torch.optim.AdamW, fused=True), torch.float32),
    "default": (torch.optim.AdamW, torch.float32),
    "gradstep on bfloat16": (gradstep.torch.AdamW, torch.bfloat16),
}


def in_8_bits() -> Contenders:
    contenders: Contenders = {
        "gradstep": (partial(gradstep.torch.AdamW, state_storage="8-bit"), torch.float32)
    }
    for package in ("bitsandbytes", "torchao"):
        if importlib.util.find_spec(package) is None:
            print(f"{package} is not installed")
        else:
            contenders[package] = (
                importlib.import_module(f"{package}.optim").AdamW8bit,
                torch.float32,
            )
    return contenders


def timer(make: Make, params: list[torch.Tensor], moving: bool) -> Callable[[], float]:
    optimizer = make(params)
    grads = [[torch.randn_like(param) for param in params] for _ in range(2 if moving else 1)]

    def seconds() -> float:
        grads.reverse()
        for param, grad in zip(params, grads[0], strict=True):
            param.grad = grad
        params[-1].sum().item()  # waits for a GPU
        start = time.perf_counter()
        optimizer.step()
        params[-1].sum().item()
        return time.perf_counter() - start

    return seconds


def medians_of(
    timers: Mapping[str, Callable[[], float]], rounds: int, steps: int = 1
) -> dict[str, float]:
    """They take turns in a shuffled order, which is the same in every process."""
    order = random.Random(0)
    times: dict[str, list[float]] = {name: [] for name in timers}
    for seconds in timers.values():
        seconds()
    for _ in range(rounds):
        for name in order.sample(list(timers), len(timers)):
            times[name] += [timers[name]() for _ in range(steps)]
    return {name: statistics.median(each) for name, each in times.items()}


def show(title: str, medians: Mapping[str, float]) -> None:
    for name, median in medians.items():
        print(f"{title}, {name}: {1e3 * median:.2f} ms, {median / medians['gradstep']:.2f} x ours")


def main(device: str = "cpu") -> None:
    def race(
        title: str,
        contenders: Contenders,
        shapes: list[tuple[int, ...]],
        rounds: int,
        steps: int = 1,
    ) -> None:
        timers = {
            name: timer(
                make,
                [torch.randn(shape, dtype=dtype, device=device) for shape in shapes],
                "moving" in title,
            )
            for name, (make, dtype) in contenders.items()
        }
        show(title, medians_of(timers, rounds, steps))

    print(f"PyTorch {torch.__version__} on {device}, {torch.get_num_threads()} threads")
    race("GPT-2 small", USUAL, GPT2_SMALL, 15)
    race("1000 x 1K", USUAL, [(1000,)] * 1000, 15, 10)
    race("1000 x 1K, moving gradients", USUAL, [(1000,)] * 1000, 15, 10)
    race("GPT-2 small, 8-bit state", in_8_bits(), GPT2_SMALL, 3)


if __name__ == "__main__":
    main(*sys.argv[1:])
