"""Each class and the manual's mixed recipe on a small network, beside an independent peer."""

import gradstep.torch
import torch
from gradstep.torch import Optimizer
from runs import NAMES

RECIPES = [*NAMES, "mixed", "mixed 8-bit"]
_INPUTS = torch.randn(64, 6, generator=torch.Generator().manual_seed(0))
ROWS = [{"x": x, "labels": x.sin().sum().view(1)} for x in _INPUTS]


class Net(torch.nn.Module):
    """Its hidden matrix is just large enough for 8-bit state."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first = torch.nn.Linear(6, 64)
        self.hidden = torch.nn.Linear(64, 65, bias=False)
        self.head = torch.nn.Linear(65, 1)

    def forward(self, x, labels):
        # Muon would magnify any rounding in a gradient of low rank, so the trace gives it full rank.
        hidden = self.hidden(torch.cat([self.first(x).tanh(), torch.eye(64, device=x.device)]))
        out = self.head(hidden[:-64].tanh())
        return {"loss": (out - labels).square().mean() + hidden[-64:].diagonal().sum()}

    def loss_on(self, step, part=0, parts=1):
        """Of one of the parts of a batch of 12."""
        x = _INPUTS.roll(12 * step, 0)[:12].chunk(parts)[part].to(self.head.bias.device)
        return self(x, x.sin().sum(1, keepdim=True))["loss"]


class MixedByFormula(torch.optim.Optimizer):
    """PyTorch's clip and AdamW, and Muon in doubles: PyTorch's own iterates in bfloat16."""

    def __init__(self, groups):
        super().__init__(groups, {"lr": 3e-3, "betas": (0.9, 0.999)})
        self.adamw = torch.optim.AdamW(groups[1]["params"])
        self.momentum = 0

    def step(self, closure=None):
        loss = closure() if closure else None
        muon, rest = self.param_groups
        torch.nn.utils.clip_grad_norm_(muon["params"] + rest["params"], 1)
        self.adamw.param_groups[0] |= {"lr": rest["lr"], "betas": rest["betas"]}
        self.adamw.step()
        [weight] = muon["params"]
        keep = muon["betas"][0] if "base_momentum" in muon else 0.95
        grad = weight.grad.double()
        self.momentum = keep * self.momentum + (1 - keep) * grad
        x = (1 - keep) * grad + keep * self.momentum
        x /= x.norm()
        for _ in range(5):
            gram = x @ x.T
            x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
        weight.data -= muon["lr"] * (0.1 * weight.data + (65 / 64) ** 0.5 * x)
        return loss


def arguments_for(recipe, net):
    """Our class, its parameters and its keywords."""
    if recipe in NAMES:
        params = [p for p in net.parameters() if p is net.hidden.weight or recipe != "Muon"]
        momentum = {"momentum": 0.5} if recipe in ("SGD", "RMSprop") else {}
        return getattr(gradstep.torch, recipe), params, {"lr": 1e-3} | momentum
    rest = [*net.first.parameters(), *net.head.parameters()]
    groups = [{"params": [net.hidden.weight], "algorithm": "muon", "lr": 0.02}, {"params": rest}]
    storage = "8-bit" if recipe.endswith("8-bit") else None
    return (
        Optimizer,
        groups,
        {"algorithm": "adamw", "lr": 3e-3, "max_grad_norm": 1, "state_storage": storage},
    )


def ours(recipe, net):
    kind, params, keywords = arguments_for(recipe, net)
    return kind(params, **keywords)


def peer(recipe, net):
    _, params, keywords = arguments_for(recipe, net)
    return (
        getattr(torch.optim, recipe)(params, **keywords)
        if recipe in NAMES
        else MixedByFormula(params)
    )


def tolerance_of(recipe):
    """PyTorch's Muon iterates in bfloat16."""
    return {"Muon": 0.05, "mixed 8-bit": 0.1}.get(recipe, 1e-3)


def assert_moved_alike(net, expected, tolerance):
    """The tolerance is a part of how far each parameter has moved."""
    trios = zip(*(each.parameters() for each in (net, expected, Net())), strict=True)
    moved = 0
    for mine, theirs, start in trios:
        mine = mine.full_tensor() if hasattr(mine, "full_tensor") else mine
        distance = (theirs.cpu() - start).norm()
        assert (mine.cpu() - theirs.cpu()).norm() <= tolerance * distance
        moved += distance
    assert moved > 0


def fit(net, optimizer, steps=range(6), part=0, parts=1):
    for step in steps:
        net.zero_grad()
        net.loss_on(step, part, parts).backward()
        optimizer.step()
    return net
