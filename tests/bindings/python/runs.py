"""Pairs of runs, one under gradstep and one under PyTorch."""

import gradstep.torch
import torch

NAMES = [name for name in gradstep.torch.__all__ if name != "Optimizer" and name[0].isupper()]
SETTINGS = {
    "SGD": {"momentum": 0.9, "dampening": 0.1},
    "Adam": {"amsgrad": True},
    "RMSprop": {"momentum": 0.5, "centered": True},
    "Adagrad": {"lr_decay": 0.1, "initial_accumulator_value": 0.5},
}


def parameters(name="", device="cpu", dtype=torch.float64):
    """A transposed matrix, one with gaps, a channels-last filter, a vector and a scalar."""
    generator = torch.Generator().manual_seed(0)

    def noise(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64).to(device, dtype)

    tensors = [noise(5, 4), noise(4, 6).t(), noise(4, 6)[:, ::2]]
    if name != "Muon":
        tensors += [noise(2, 3, 4, 5).to(memory_format=torch.channels_last), noise(7), noise()]
    return [tensor.requires_grad_() for tensor in tensors]


def general(params, algorithm, **keywords):
    """An Optimizer that takes vectors too, whatever its algorithm."""
    matrices = {"matrices": 1} if algorithm.endswith("muon") else {}
    return gradstep.torch.Optimizer(params, algorithm, **matrices, **keywords)


def set_gradients(params, step):
    """Each parameter goes without now and then, and the layouts vary."""
    generator = torch.Generator().manual_seed(step)
    for index, param in enumerate(params):
        grad = torch.randn(param.shape, generator=generator, dtype=torch.float64).to(param.detach())
        grad = torch.empty_like(param).copy_(grad) if step % 3 else grad
        param.grad = None if (step + index) % 5 == 4 else grad


def params_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def train(optimizer, steps):
    for step in steps:
        set_gradients(params_of(optimizer), step)
        optimizer.step()


def with_all_digits(optimizer, param):
    """A 16-bit parameter plus its remainder, which counts 2^-16 of its last place."""
    if "remainder" not in optimizer.state[param]:
        return param.detach().double()
    remainder = optimizer.state[param]["remainder"].double()
    size = param.detach().abs()
    neighbour = size.view(torch.int16) + remainder.sign().to(torch.int16)
    gap = neighbour.view(param.dtype).double() - size.double()
    return (size.double() + gap * remainder.abs() / 2**16).copysign(param.detach())


def pair(name, device="cpu", dtype=torch.float64, **settings):
    settings = {"lr": 0.01} | SETTINGS.get(name, {}) | settings
    return [
        getattr(module, name)(parameters(name, device, dtype), **settings)
        for module in (gradstep.torch, torch.optim)
    ]


def assert_alike(ours, theirs, tolerance=None):
    """PyTorch's Muon iterates in bfloat16, and its NAdam keeps a product in float."""
    tolerance = tolerance or {"Muon": 2e-3, "NAdam": 1e-7}.get(type(theirs).__name__, 1e-11)
    torch.testing.assert_close(
        params_of(ours), params_of(theirs), rtol=0, atol=tolerance, check_dtype=False
    )
