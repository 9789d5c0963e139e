"""Prints peers.txt. Needs torch 2.10, schedulefree 1.4 and fbgemm-gpu-cpu 1.5."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm
from schedulefree import AdamWScheduleFree
from torch import optim

Arguments = dict[str, Any]

OURS = {
    "lr": "learningRate",
    "learning_rate": "learningRate",
    "eps": "epsilon",
    "weight_decay": "weightDecay",
    "momentum_decay": "momentumDecay",
    "decoupled_weight_decay": "decoupledWeightDecay",
    "lr_decay": "learningRateDecay",
    "initial_accumulator_value": "initialAccumulatorValue",
    "beta2_decay": "beta2Decay",
    "ns_steps": "iterations",
    "adjust_lr_fn": "matchAdamW",
}
PARTS = {"betas": ("beta1", "beta2"), "eps": ("epsilon1", "epsilon2"), "ns_coefficients": "abc"}

COMMON: Arguments = {"lr": 0.05, "weight_decay": 0.1, "maximize": True}
ADAM: Arguments = {**COMMON, "betas": (0.8, 0.7), "eps": 0.01}
DECOUPLED: Arguments = {**ADAM, "decoupled_weight_decay": True, "maximize": False}
# Each class, with the arguments of each case. Those left out are its own defaults.
ELEMENTWISE: dict[str, tuple[Any, list[Arguments]]] = {
    "sgd": (optim.SGD, [{**COMMON, "momentum": m, "dampening": 0.3} for m in (0.8, 0)]),
    "adam": (optim.Adam, [{**ADAM, "amsgrad": True}, ADAM]),
    "adamw": (optim.AdamW, [{**ADAM, "amsgrad": True}, ADAM]),
    "nadam": (optim.NAdam, [{}, {**ADAM, "momentum_decay": 3}, DECOUPLED]),
    "radam": (optim.RAdam, [{}, {**ADAM, "betas": (0.8, 0.9)}, DECOUPLED]),
    "torch_rmsprop": (
        optim.RMSprop,
        [
            {},
            {"centered": True},
            {"momentum": 0.5},
            {**COMMON, "alpha": 0.8, "eps": 0.01, "momentum": 0.5, "centered": True},
        ],
    ),
    "torch_adagrad": (
        optim.Adagrad,
        [{}, {**COMMON, "lr_decay": 0.2, "initial_accumulator_value": 0.5, "eps": 0.01}],
    ),
    "torch_adadelta": (optim.Adadelta, [{}, {**COMMON, "rho": 0.7, "eps": 0.01}]),
    "torch_adamax": (optim.Adamax, [{}, ADAM]),
}
ADAFACTOR: Arguments = {**COMMON, "lr": 0.6, "beta2_decay": -0.5, "eps": (0.9, 1.3), "d": 1.1}
MUON: Arguments = {"lr": 0.1, "weight_decay": 0.2, "momentum": 0.7, "nesterov": False}
MUON |= {"ns_steps": 7, "ns_coefficients": (2, -1.5, 0.5), "eps": 9}
MUON |= {"adjust_lr_fn": "match_rms_adamw"}


def show(kind: str, numbers: Iterable[Any]) -> None:
    print(kind, *(f"{float(number):.15g}" for number in numbers))


def settings_of(arguments: Arguments) -> Iterator[str]:
    for name, value in arguments.items():
        if isinstance(value, tuple):
            yield from (f"{part}={number}" for part, number in zip(PARTS[name], value))
        else:
            yield f"{OURS.get(name, name)}={1 if isinstance(value, str) else float(value)}"


def begin(name: str, arguments: Arguments, shape: tuple[int, ...], steps: int) -> torch.Tensor:
    """Prints all of a case but its results. Returns the start, and then each gradient."""
    print("case", name)
    show("dims", shape)
    print("settings", *settings_of(arguments))
    generator = torch.Generator().manual_seed(steps)
    inputs = torch.randint(-16, 17, (1 + steps, *shape), generator=generator) / 8
    for each in inputs:
        show("in", each.flatten())
    return inputs


@contextmanager
def case(
    name: str, kind: Any, arguments: Arguments, shape: tuple[int, ...], steps: int, **unlisted: Any
) -> Iterator[tuple[torch.Tensor, Any]]:
    start, *gradients = begin(name, arguments, shape, steps)
    optimizer = kind([start], **arguments, **unlisted)
    if kind is AdamWScheduleFree:
        optimizer.train()
    for gradient in gradients:
        start.grad = gradient
        optimizer.step()
    show("out", start.flatten())
    yield start, optimizer


def run(name: str, kind: Any, arguments: Arguments, shape: tuple[int, ...], steps: int) -> None:
    with case(name, kind, arguments, shape, steps):
        pass


def schedule_free(arguments: Arguments, warmup: int) -> None:
    with case(
        "schedule_free_adamw", AdamWScheduleFree, arguments, (5,), 9, warmup_steps=warmup
    ) as (
        value,
        optimizer,
    ):
        optimizer.eval()
        show("out", value)
        show("scalars", [warmup])


def moving_average(decay: float) -> None:
    start, *gradients = begin("average", {}, (5,), 9)
    model = torch.nn.ParameterList([start])
    optimizer = optim.AdamW(model, lr=0.1)
    mean = optim.swa_utils.get_ema_multi_avg_fn(decay)
    average = optim.swa_utils.AveragedModel(model, multi_avg_fn=mean)
    for gradient in gradients:
        model[0].grad = gradient
        optimizer.step()
        average.update_parameters(model)
    show("out", model[0].detach())
    show("out", average.module[0].detach())  # type: ignore[index]
    show("scalars", [0.1, decay])


def rowwise_adagrad(arguments: Arguments) -> None:
    """In float, which is all that FBGEMM has. Every step looks up every row once."""
    height, width = 3, 4
    start, *gradients = begin("rowwise_adagrad", arguments, (height, width), 6).float()
    table = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(height, width, fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU)],
        optimizer=fbgemm.OptimType.EXACT_ROWWISE_ADAGRAD,
        **arguments,
    )
    [weights] = table.split_embedding_weights()
    weights.copy_(start)
    for gradient in gradients:
        table(torch.arange(height), torch.arange(height + 1)).backward(gradient)
    show("out", weights.flatten())


def main() -> None:
    rowwise_adagrad({})
    rowwise_adagrad({"learning_rate": 0.25, "eps": 0.5})
    torch.set_default_dtype(torch.float64)
    for name, (kind, cases) in ELEMENTWISE.items():
        for arguments in cases:
            run(name, kind, arguments, (5,), 12)
    for shape in (5,), (1, 5), (5, 1), (3, 4), (2, 3, 2), (2, 2, 1, 1), (2, 1, 3):
        run("adafactor", optim.Adafactor, {}, shape, 5)
        run("adafactor", optim.Adafactor, ADAFACTOR, shape, 5)
    run("muon_in_bfloat16", optim.Muon, {"lr": 0.1}, (8, 12), 3)
    # PyTorch's own code, without its cast. That cast is also what copies the momentum.
    with patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone):
        for shape in (1, 5), (3, 3), (3, 4), (4, 3), (2, 7), (7, 2):
            run("muon", optim.Muon, {}, shape, 3)
            run("muon", optim.Muon, MUON, shape, 3)
    schedule_free({}, 0)
    schedule_free({"lr": 0.1, "betas": (0.8, 0.7), "eps": 0.01, "weight_decay": 0.1}, 4)
    moving_average(0.75)


if __name__ == "__main__":
    main()
