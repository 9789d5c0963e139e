"""Prints recipes.txt.

Needs torch, prodigyopt 1.1, pytorch-optimizer 4.1, emerging-optimizers 0.3 and timm 1.0.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from emerging_optimizers.orthogonalized_optimizers import Muon, muon_utils
from prodigyopt import Prodigy
from pytorch_optimizer.optimizer.muon import normuon

Make = Callable[[torch.Tensor], Any]


def from_timm(module: str) -> Any:
    """Without the package's __init__, which needs torchvision."""
    for package in ("timm", "timm.optim"):
        spec = importlib.util.find_spec(package)
        assert spec is not None
        sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"timm.optim.{module}")


def show(kind: str, numbers: Any) -> None:
    print(kind, *(f"{float(number):.17g}" for number in numbers))


def case(name: str, settings: str, make: Make, inputs: torch.Tensor, rates: Any = None) -> Any:
    """`inputs` are the start, and then each gradient."""
    print("case", name)
    show("dims", inputs.shape[1:])
    print("settings", settings)
    for each in inputs:
        show("in", each.flatten())
    value, *gradients = inputs.clone()
    optimizer = make(value)
    for step, gradient in enumerate(gradients):
        if rates:
            optimizer.param_groups[0]["lr"] = rates[step]
        value.grad = gradient
        optimizer.step()
    show("out", value.flatten())
    return optimizer


def noise(steps: int, *shape: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(steps)
    return torch.randint(-16, 17, (1 + steps, *shape), generator=generator) / 8


def cautious() -> None:
    adamw, lion = from_timm("adamw").AdamWLegacy, from_timm("lion").Lion
    common = {"lr": 0.05, "betas": (0.8137, 0.9291), "weight_decay": 0.1, "caution": True}
    settings = "learningRate=0.05 beta1=0.8137 beta2=0.9291 weightDecay=0.1 cautious=1"
    case("cautious_adamw", settings, lambda w: adamw([w], **common), noise(12, 9))
    case("cautious_lion", settings, lambda w: lion([w], **common), noise(12, 9))


def prodigy() -> None:
    # Gradients that keep their direction make d grow, and small weights show its first steps.
    inputs = noise(24, 6) + 2 * noise(0, 6)
    inputs[0] /= 2**20
    case("prodigy", "", lambda w: Prodigy([w]), inputs)
    inputs[0] *= 2**18
    own = {"betas": (0.8, 0.9), "beta3": 0.7, "eps": 0.01, "d0": 0.01, "d_coef": 0.75}
    settings = "learningRate=0.5 beta1=0.8 beta2=0.9 beta3=0.7 epsilon=0.01 d0=0.01 dCoef=0.75"
    both = {"use_bias_correction": True, "safeguard_warmup": True, "weight_decay": 0.1}
    case("prodigy", settings, lambda w: Prodigy([w], 0.5, **own), inputs)

    def quietly(value: torch.Tensor) -> Any:
        with patch("builtins.print"):
            return Prodigy([value], 0.5, **own, **both)

    case(
        "prodigy",
        settings + " useBiasCorrection=1 safeguardWarmup=1 weightDecay=0.1",
        quietly,
        inputs,
    )
    rates = [min(step / 4, 1) * (step != 9) for step in range(24)]
    optimizer = case("prodigy_scheduled", "d0=0.01", lambda w: Prodigy([w], d0=0.01), inputs, rates)
    show("out", [optimizer.param_groups[0]["d"]])
    show("scalars", rates)


def nor_muon() -> None:
    def make(value: torch.Tensor, **arguments: Any) -> Any:
        return normuon.NorMuon([{"params": [value], "use_muon": True}], foreach=False, **arguments)

    own: dict[str, Any] = {
        "lr": 0.1,
        "momentum": 0.7,
        "beta2": 0.6,
        "nesterov": False,
        "use_adjusted_lr": True,
    }
    settings = "learningRate=0.1 momentum=0.7 beta2=0.6 nesterov=0 matchAdamW=1 weightDecay=0"
    in_double = partial(normuon.zero_power_via_newton_schulz_5, dtype=torch.float64)
    with patch.object(normuon, "zero_power_via_newton_schulz_5", in_double):
        for shape in (3, 3), (2, 7), (7, 2):
            usual = partial(make, lr=0.05, weight_decay=0.1)
            case("normuon", "learningRate=0.05", usual, noise(4, *shape))
            case("normuon", settings, partial(make, **own), noise(4, *shape))


def polar_express() -> None:
    """In float, which is all that the package has."""

    def make(value: torch.Tensor, kind: str, steps: int) -> Any:
        usual = {"nesterov": True, "scale_mode": "shape_scaling", "fp32_matmul_prec": "highest"}
        return Muon([value], 0.1, 0.95, 0.1, coefficient_type=kind, num_ns_steps=steps, **usual)

    listed = " ".join(
        f"{letter}{number}={value}"
        for number, triple in enumerate(muon_utils._COEFFICIENT_SETS["cans"], 1)
        for letter, value in zip("abc", triple, strict=True)
    )
    for shape in (4, 4), (3, 8), (8, 3):
        for kind, settings, steps in (
            ("polar_express", "polarExpress=1", 5),
            ("polar_express", "polarExpress=1", 10),
            ("cans", listed, 5),
        ):
            settings += f" learningRate=0.1 iterations={steps}"
            case("muon_by_lists", settings, partial(make, kind=kind, steps=steps), noise(3, *shape))


if __name__ == "__main__":
    polar_express()
    torch.set_default_dtype(torch.float64)
    cautious()
    prodigy()
    nor_muon()
