"""Times Prodigy and the cautious steps beside the packages that have them: python_recipes.py [DEVICE]."""

import importlib
import importlib.util
import sys
from functools import partial
from typing import Any

import prodigyopt
import pytorch_optimizer
import torch
from gradstep.torch import Optimizer
from python_steps import GPT2_SMALL, Make, medians_of, show, timer


def timms_adamw() -> Any:
    """Without the package's __init__, which needs torchvision."""
    for package in ("timm", "timm.optim"):
        if spec := importlib.util.find_spec(package):
            sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module("timm.optim.adamw").AdamWLegacy


def main(device: str = "cpu") -> None:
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
    print(f"PyTorch {torch.__version__} on {device}, {torch.get_num_threads()} threads")
    for title, contenders in races.items():
        timers = {
            name: timer(
                make, [0.02 * torch.randn(shape, device=device) for shape in GPT2_SMALL], False
            )
            for name, make in contenders.items()
        }
        show(f"{title} on GPT-2 small", medians_of(timers, 7))
        timers.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
