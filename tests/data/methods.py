"""Prints methods.txt: what PyTorch and NumPy make of the matrix's methods."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

HEIGHT, WIDTH = 4, 37


def show(kind: str, numbers: Iterable[Any]) -> None:
    print(kind, *(f"{float(number):.17g}" for number in numbers))


def case(name: str, inputs: list[Tensor], out: Tensor, scalars: Iterable[float] = ()) -> None:
    print("case", name)
    show("dims", inputs[0].shape)
    show("scalars", scalars)
    for each in inputs:
        show("in", each.flatten())
    show("out", out.detach().flatten())


def noise(low: float, high: float, shape: tuple[int, int] = (HEIGHT, WIDTH)) -> Tensor:
    """In sixteenths, so that there are ties and zeros, and the file is short."""
    return torch.randint(int(16 * low), int(16 * high), shape).double() / 16


def derivative(name: str, activation: Callable[[Tensor], Tensor], x: Tensor, grad: Tensor) -> None:
    x = x.clone().requires_grad_()
    y = activation(x)
    [slope] = torch.autograd.grad(y, x, grad)
    case(name, [grad, y.detach()], slope)


def methods() -> None:
    a, b, positive = noise(-2, 2), noise(-3, 3), noise(0.5, 4)
    wild = noise(-3, 3)
    wild[0, :8] = torch.tensor([0, -0.0, 30, -30, 1e4, -1e4, 2**-20, -(2**-20)])
    wild[1, 5] = -math.inf
    wild[2, 9] = math.inf
    wild[3, 20] = wild[3, 30] = math.nan

    for x in (b, wild):
        case("sign", [x], torch.from_numpy(np.sign(x.numpy())))  # PyTorch makes 0 of a NaN
        case("relu", [x], x.relu())
        case("sigmoid", [x], x.sigmoid())
        case("tanh", [x], x.tanh())
        case("softmax", [x], x.softmax(1))
        case("logSoftmax", [x], x.log_softmax(1))
        case("transpose", [x], x.T)
        case("rowArgMax", [x], x.argmax(1))
        for word, reduce, pair in (
            ("Max", torch.amax, torch.maximum),
            ("Min", torch.amin, torch.minimum),
        ):
            case(f"get{word}", [x], reduce(x))
            case(f"row{word}", [x], reduce(x, 1))
            case(f"col{word}", [x], reduce(x, 0))
            case(word.lower(), [a, x], pair(a, x))
            case(word.lower(), [x, a], pair(x, a))
    for p in (0, 1, 2, 3, 4, 5, -1, -2, -3, -5, 0.5, -0.5, 1.5, -1.5, 2.75, -0.25):
        bases = wild[:, :10].clone()
        bases[:3, 8] = -math.inf if p == int(p) else -1
        case("pow", [bases], bases.pow(p), [p])
    derivative("reluDerivative", torch.relu, b, a)
    derivative("sigmoidDerivative", torch.sigmoid, b, a)
    derivative("tanhDerivative", torch.tanh, b, a)
    case("divRowVector", [a, positive[:1]], a / positive[:1])
    case("divColVector", [a, positive[:, :1]], a / positive[:, :1])
    case("applyL1", [a, positive], a.sign() * (a.abs() - 0.5 * 0.25 * positive).relu(), [0.5, 0.25])
    case("applyL2", [a, positive], a / (1 + 0.5 * 0.25 * positive), [0.5, 0.25])

    indices = torch.tensor([3, 0, 3, 3, 1, 0]).view(2, 3)
    rows = noise(-2, 2, (6, WIDTH))
    case("selectRows", [a, indices], a.index_select(0, indices.flatten()))
    case("addToRows", [a, indices, rows], a.index_add(0, indices.flatten(), rows))

    # At a constant rate, PyTorch's momentum is the legacy one divided by minus the rate.
    w = a.clone().requires_grad_()
    optimizer = torch.optim.SGD([w], lr=0.125, momentum=0.75, weight_decay=0.25)
    w.grad = b
    buffer = optimizer.state[w]["momentum_buffer"] = positive / -0.125
    optimizer.step()
    case("sgdUpdate", [a, b, positive], w, [0.125, 0.75, 0.25])
    show("out", b.flatten())
    show("out", buffer.flatten() * -0.125)


def uniform(height: int, width: int, bound: float, seed: int) -> Tensor:
    """The numbers of randomizeUniform(-bound, bound, seed)."""

    def bits(key: int, counter: int) -> int:
        x = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    units = [(bits(bits(seed, 0), i) >> 11) / 2**53 for i in range(height * width)]
    numbers = bound * (2 * torch.tensor(units, dtype=torch.double) - 1)
    return numbers.float().double().view(height, width).requires_grad_()


def embedding() -> None:
    """The losses that examples/embedding.cpp prints, by autograd and torch.optim."""
    table, hidden, output = uniform(7, 8, 1, 1), uniform(16, 32, 0.25, 2), uniform(32, 7, 0.25, 3)
    pairs = torch.cartesian_prod(torch.arange(7), torch.arange(7))
    optimizers = [
        torch.optim.SGD([table], lr=0.5, momentum=0.9),
        torch.optim.AdamW([hidden, output], lr=0.02, weight_decay=0.01),
    ]
    losses = []
    for _ in range(60):
        logits = (table[pairs].flatten(1) @ hidden).tanh() @ output
        loss = torch.nn.functional.cross_entropy(logits, pairs.sum(1) % 7)
        loss.backward()
        losses.append(loss.item())
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    print("case embedding")
    show("out", losses[19::20])


if __name__ == "__main__":
    torch.manual_seed(1)
    methods()
    embedding()
