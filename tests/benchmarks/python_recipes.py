"""Times Prodigy and the cautious steps beside the packages that have them, in ms."""

import argparse
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import prodigyopt
import pytorch_optimizer
import torch
from gradstep.torch import Optimizer
from python_steps import GPT2_SMALL, Make, Row, main, medians_of, timer


def timms_adamw() -> Any:
    """Without the package's __init__, which needs torchvision."""
    for package in ("timm", "timm.optim"):
        if spec := importlib.util.find_spec(package):
            sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module("timm.optim.adamw").AdamWLegacy


def rows(flags: argparse.Namespace) -> Iterator[Row]:
    races: dict[str, dict[str, Make]] = {
        "Prodigy": {
            "gradstep": partial(Optimizer, algorithm="prodigy"),
            "prodigyopt": prodigyopt.Prodigy,
            "pytorch-optimizer": pytorch_optimizer.Prodigy,
        },
        "Cautious AdamW": {
            "gradstep": partial(Optimizer, algorithm="adamw", cautious=True),
            "timm": partial(timms_adamw(), caution=True, foreach=False),
            "timm with foreach": partial(timms_adamw(), caution=True, foreach=True),
        },
        "Cautious Lion": {
            "gradstep": partial(Optimizer, algorithm="lion", cautious=True),
            "pytorch-optimizer": lambda params: pytorch_optimizer.Lion(
                [{"params": params, "cautious": True}]
            ),
        },
    }
    for title, contenders in races.items():
        timers = {
            name: timer(make, [0.02 * torch.randn(s, device=flags.device) for s in GPT2_SMALL])
            for name, make in contenders.items()
        }
        yield title, medians_of(timers, flags.rounds or 5)
        timers.clear()


if __name__ == "__main__":
    main(rows, __doc__)
