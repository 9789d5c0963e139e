"""Times AdamW's step from Python, against PyTorch's: python_steps.py [DEVICE]."""

import random
import statistics
import sys
import time
from collections.abc import Callable

import gradstep.torch
import torch

LAYER = [(768, 2304), (2304,), (768, 768), (768, 3072), (3072,), (3072, 768)] + [(768,)] * 6
# Each has its shapes, the steps in one timing, and whether its gradients move between steps.
MODELS: dict[str, tuple[list[tuple[int, ...]], int, bool]] = {
    "GPT-2 small": ([(50257, 768), (1024, 768), *LAYER * 12, (768,), (768,)], 1, True),
    "1000 x 1K": ([(1000,)] * 1000, 10, False),
    "1000 x 1K, moving": ([(1000,)] * 1000, 10, True),
}
Make = Callable[[list[torch.Tensor]], torch.optim.Optimizer]
CONTENDERS: dict[str, tuple[Make, torch.dtype]] = {
    "gradstep": (gradstep.torch.AdamW, torch.float32),
    "fused": (lambda params: torch.optim.AdamW(params, fused=True), torch.float32),
    "default": (torch.optim.AdamW, torch.float32),
    "gradstep on bfloat16": (gradstep.torch.AdamW, torch.bfloat16),
}


def timer(make: Make, params: list[torch.Tensor], moving: bool) -> Callable[[], float]:
    optimizer = make(params)
    grads = [[torch.randn_like(param) for param in params] for _ in range(2)]

    def seconds() -> float:
        if moving:
            grads.reverse()
        for param, grad in zip(params, grads[0], strict=True):
            param.grad = grad
        params[-1].sum().item()  # waits for a GPU
        start = time.perf_counter()
        optimizer.step()
        params[-1].sum().item()
        return time.perf_counter() - start

    seconds()
    return seconds


def main(device: str = "cpu") -> None:
    print(f"PyTorch {torch.__version__} on {device}, {torch.get_num_threads()} threads")
    for model, (shapes, steps, moving) in MODELS.items():
        timers = {
            name: timer(
                make, [torch.randn(shape, dtype=dtype, device=device) for shape in shapes], moving
            )
            for name, (make, dtype) in CONTENDERS.items()
        }
        times: dict[str, list[float]] = {name: [] for name in timers}
        for _ in range(15):
            for name in random.sample(list(timers), len(timers)):
                times[name] += [timers[name]() for _ in range(steps)]
        medians = {name: statistics.median(each) for name, each in times.items()}
        for name, median in medians.items():
            print(
                f"{model}, {name}: {1e3 * median:.2f} ms, {median / medians['gradstep']:.2f} x ours"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
