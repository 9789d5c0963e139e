"""Prints the `ademamix` cases of trajectories.txt. Needs optax."""

from collections.abc import Iterable

import jax
import numpy as np
import optax

RATE = 0.05
# beta1, beta2, beta3, alpha, epsilon and the decay: the defaults, and then others.
SETTINGS = [(0.9, 0.999, 0.9999, 5.0, 1e-8, 0.0), (0.8, 0.9, 0.95, 3.0, 0.01, 0.1)]


def show(kind: str, numbers: Iterable[float]) -> None:
    print(kind, *(f"{float(number):.15g}" for number in numbers))


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    start, *gradients = np.random.default_rng(1).integers(-32, 33, (13, 6)) / 16
    for b1, b2, b3, alpha, eps, decay in SETTINGS:
        rule = optax.contrib.ademamix(RATE, b1, b2, b3, alpha, eps, weight_decay=decay)
        value = start
        state = rule.init(value)
        print("case ademamix")
        show("scalars", (RATE, b1, b2, b3, alpha, eps, decay))
        show("in", start)
        for gradient in gradients:
            update, state = rule.update(gradient, state, value)
            value = optax.apply_updates(value, update)
            show("in", gradient)
        show("out", value)


if __name__ == "__main__":
    main()
