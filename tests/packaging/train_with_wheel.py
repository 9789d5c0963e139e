"""Trains a small network with the installed package, and checks it against torch.optim."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gradstep.torch
import torch
from torch.optim import Optimizer


def last_loss(make: Callable[[Iterator[torch.nn.Parameter]], Optimizer]) -> float:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(32, 128, bias=False), torch.nn.Linear(128, 8, bias=False)]
    model = torch.nn.Sequential(layers[0], torch.nn.Tanh(), layers[1])
    inputs, labels = torch.randn(512, 32), torch.randint(8, (512,))
    optimizer = make(model.parameters())
    for _ in range(60):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs), labels)
        torch.autograd.backward(loss)
        optimizer.step()
    return loss.item()


def main() -> None:
    # PyTorch's Muon iterates in bfloat16, and so ends a little apart.
    for name, tolerance in ("AdamW", 1e-3), ("Muon", 0.01):
        ours, theirs = (
            last_loss(partial(getattr(package, name), lr=0.01))
            for package in (gradstep.torch, torch.optim)
        )
        print(f"{name}: loss {ours:.4f}, and PyTorch {torch.__version__} has {theirs:.4f}")
        assert ours < 0.9 * math.log(8), "it does no better than chance"
        assert abs(ours - theirs) <= tolerance * theirs

    runtimes = set(re.findall(r"\S*/lib[gi]?omp\S*", Path("/proc/self/maps").read_text()))
    assert len(runtimes) == 1, runtimes


if __name__ == "__main__":
    main()
