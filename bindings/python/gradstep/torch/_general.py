"""Any of gradstep's algorithms, and mixtures of them."""

from collections.abc import Mapping
from typing import Any

from torch.optim.optimizer import ParamsT

from gradstep._library import Error
from gradstep.torch._averaging import EVAL_WEIGHT, enter_eval, has_lead
from gradstep.torch._base import Base, Rounding, StateStorage
from gradstep.torch._names import defaults_of, foreign_keys, keys_of


class Optimizer(Base):
    """Steps by any algorithm of `algorithms()`.

    Settings have PyTorch's names where it has any (lr, betas, eps), and are otherwise in snake_case.
    A group may name another "algorithm". It then takes the settings that were given here, if that
    algorithm has them too, and otherwise that one's own defaults.
    """

    _given: Mapping[str, Any] = {}

    def __init__(
        self,
        params: ParamsT,
        algorithm: str = "adamw",
        *,
        state_storage: StateStorage | None = None,
        rounding: Rounding = "master-copy",
        seed: int = 0,
        max_grad_norm: float | None = None,
        adaptive_clip: float | Mapping[str, float] | None = None,
        **settings: Any,
    ) -> None:
        defaults = defaults_of(algorithm)
        if unknown := sorted(settings.keys() - defaults.keys()):
            raise Error(f"{algorithm} has no setting {unknown[0]!r}; it has {', '.join(defaults)}")
        self._given = settings
        super().__init__(
            params,
            defaults | settings | {"algorithm": algorithm},
            state_storage=state_storage,
            rounding=rounding,
            seed=seed,
            max_grad_norm=max_grad_norm,
            adaptive_clip=adaptive_clip,
        )

    def _algorithm_of(self, group: Mapping[str, Any]) -> str:
        return str(group["algorithm"])

    def _cycled_key(self, group: Mapping[str, Any]) -> str | None:
        """OneCycleLR and CyclicLR write the momentum of all groups under one key, the defaults'."""
        if "base_momentum" not in group:
            return None
        return "betas" if "betas" in self.defaults else "momentum"

    def _settings_of(self, algorithm: str, group: Mapping[str, Any]) -> dict[str, float]:
        settings = super()._settings_of(algorithm, group)
        if (key := self._cycled_key(group)) in foreign_keys(algorithm) and group.get(key):
            momentum = float(group[key][0] if key == "betas" else group[key])
            settings |= dict.fromkeys(settings.keys() & {"beta1", "momentum"}, momentum)
        return settings

    def _inert_keys(self, group: Mapping[str, Any]) -> list[str]:
        algorithm = self._algorithm_of(group)
        # PyTorch's AdamW says of itself that its decay is decoupled.
        true = "decoupled_weight_decay" if algorithm == "adamw" else None
        keys = (group.keys() & foreign_keys(algorithm)) - {self._cycled_key(group), true}
        return sorted({*super()._inert_keys(group), *(key for key in keys if group[key])})

    def _complete(self, group: dict[str, Any], old: Mapping[str, Any]) -> None:
        super()._complete(group, old)
        group.setdefault("algorithm", old["algorithm"])
        if "betas" in self.defaults and "betas" in foreign_keys(group["algorithm"]):
            group.setdefault("betas", ())  # those schedulers read it before they write it
        if has_lead(group["algorithm"]):
            group.setdefault(EVAL_WEIGHT, 0.0)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        common = self.defaults
        try:
            if isinstance(param_group, dict):
                algorithm = str(param_group.setdefault("algorithm", common["algorithm"]))
                self._complete(param_group, dict(param_group))
                if algorithm != common["algorithm"]:
                    alike = keys_of(algorithm).items() & keys_of(common["algorithm"]).items()
                    given = {key: common[key] for key, _ in alike if key in self._given}
                    self.defaults = defaults_of(algorithm) | given
            super().add_param_group(param_group)
        finally:
            self.defaults = common

    def eval(self) -> None:
        """Puts a schedule-free group's averaged weights in its parameters."""
        self._check_between_steps("eval()")
        for index, group in enumerate(self.param_groups):
            if not group.get(EVAL_WEIGHT) and has_lead(group["algorithm"]):
                group[EVAL_WEIGHT] = enter_eval(self._group(index), self.state)

    def train(self) -> None:
        """Gives the parameters back their very bits, but keeps what was written since eval()."""
        self._train()
