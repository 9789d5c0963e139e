"""Any of gradstep's algorithms, and mixtures of them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.optim.optimizer import ParamsT

from gradstep._library import Error, names_from
from gradstep.torch._base import Base, Rounding, StateStorage
from gradstep.torch._names import defaults_of


def algorithms() -> list[str]:
    """The names that `Optimizer` takes."""
    return list(names_from("algorithm_name"))


class Optimizer(Base):
    """Steps by any algorithm of `algorithms()`.

    Settings have PyTorch's names where it has any (lr, betas, eps), and are otherwise in snake_case.
    A group may name another "algorithm", and then starts from that one's own defaults.
    """

    def __init__(
        self,
        params: ParamsT,
        algorithm: str = "adamw",
        *,
        state_storage: StateStorage | None = None,
        rounding: Rounding = "master-copy",
        seed: int = 0,
        max_grad_norm: float | None = None,
        **settings: Any,
    ) -> None:
        defaults = defaults_of(algorithm)
        if unknown := sorted(settings.keys() - defaults.keys()):
            raise Error(f"{algorithm} has no setting {unknown[0]!r}; it has {', '.join(defaults)}")
        super().__init__(
            params,
            defaults | settings | {"algorithm": algorithm},
            state_storage=state_storage,
            rounding=rounding,
            seed=seed,
            max_grad_norm=max_grad_norm,
        )

    def _algorithm_of(self, group: Mapping[str, Any]) -> str:
        return str(group["algorithm"])

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        common = self.defaults
        if isinstance(param_group, dict):
            algorithm = param_group.get("algorithm", common["algorithm"])
            if algorithm != common["algorithm"]:
                self.defaults = defaults_of(algorithm)
        try:
            super().add_param_group(param_group)
        finally:
            self.defaults = common

    def eval(self) -> None:
        """Puts a schedule-free group's averaged weights in its parameters."""
        if not self._evaluating:
            with torch.no_grad():
                self._stepper.eval(self._groups())
            self._evaluating = True

    def train(self) -> None:
        """Gives the parameters back their very bits, but keeps what was written since eval()."""
        self._train()
