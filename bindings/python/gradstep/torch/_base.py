"""What makes a torch.optim.Optimizer step through gradstep."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, overload

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT, StateDict

from gradstep._library import Error
from gradstep.torch._engine import Engine
from gradstep.torch._names import OPTIONAL_STATE, settings_of
from gradstep.torch._slot import Group, Kind, storage_options
from gradstep.torch._stepper import State, Stepper, was_evaluating

StateStorage = Literal["float", "bfloat16", "8-bit"]
Rounding = Literal["master-copy", "stochastic"]
_Loss = TypeVar("_Loss")
# The keys of a group that PyTorch's files lack.
_OURS = frozenset({"algorithm", "state_storage"})


class Base(torch.optim.Optimizer):
    """Every optimizer here takes these keywords beside its own.

    Args:
        state_storage: how state is kept. A group's own "state_storage" wins.
        rounding: how small updates survive in 16-bit parameters.
        seed: of stochastic rounding's noise.
        max_grad_norm: clips all gradients to this 2-norm inside the step, and leaves them
            unchanged. A step whose norm is not finite is skipped.
    """

    #: Of the latest step, before clipping. None if it took no norm.
    grad_norm: float | None = None
    _evaluating = False

    def __init__(
        self,
        params: ParamsT,
        *args: Any,
        state_storage: StateStorage | None = None,
        rounding: Rounding = "master-copy",
        seed: int = 0,
        max_grad_norm: float | None = None,
        **kwargs: Any,
    ) -> None:
        if rounding not in ("master-copy", "stochastic"):
            raise Error(f"rounding must be 'master-copy' or 'stochastic', but is {rounding!r}")
        self.max_grad_norm = max_grad_norm
        self._options = storage_options(state_storage)
        self._options |= {"stochastic": rounding == "stochastic", "seed": seed % 2**53}
        self._stepper = Stepper(self._options)
        self._made = False
        super().__init__(params, *args, **kwargs)
        self._made = True
        self._check(0)

    def _algorithm_of(self, group: Mapping[str, Any]) -> str:
        raise NotImplementedError

    def _check_gradients(self) -> None:
        """Refuses those that this class does not take."""

    def _group(self, index: int) -> Group:
        group = self.param_groups[index]
        algorithm = self._algorithm_of(group)
        settings = settings_of(algorithm, group)
        optional = tuple(bool(settings.get(name)) for name in OPTIONAL_STATE)
        name = f"{index}:{algorithm}".encode()
        kind = Kind(name, algorithm, optional, group.get("state_storage"))
        return Group(kind, settings, group["params"])

    def _groups(self) -> list[Group]:
        return [self._group(index) for index in range(len(self.param_groups))]

    def _check(self, first: int) -> None:
        """Refuses now what a step would refuse in these groups' settings."""
        trial = Engine(torch.device("cpu"), self._options)
        for index in range(first, len(self.param_groups)):
            kind, settings, _ = self._group(index)
            storage_options(kind.state_storage)
            trial.configure(kind.group, kind.algorithm, settings)

    def _train(self) -> None:
        if self._evaluating:
            with torch.no_grad():
                self._stepper.train(self._groups())
            self._evaluating = False

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            if self._made:
                self._check(len(self.param_groups) - 1)
        except Exception:
            self.param_groups.pop()
            raise

    @property
    def state(self) -> State:
        return self._stepper.state

    @state.setter
    def state(self, state: State) -> None:
        self._stepper.state = state

    def state_bytes(self) -> int:
        """Of the parameters that have had a gradient, remainders included."""
        return self._stepper.state_bytes()

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], _Loss]) -> _Loss: ...
    def step(self, closure: Callable[[], _Loss] | None = None) -> _Loss | None:
        if self._evaluating:
            raise Error("the parameters hold the weights of eval(); call train() first")
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()

        options = {} if self.max_grad_norm is None else {"maxGradNorm": float(self.max_grad_norm)}
        # A GradScaler sets these two, where it leaves its work to the optimizer.
        if getattr(self, "found_inf", None):
            return loss
        if (scale := getattr(self, "grad_scale", None)) is not None:
            options["lossScale"] = float(scale)
        with torch.no_grad():
            report = self._stepper.step(self._groups(), options, self._check_gradients)
        self.grad_norm = None if report is None else report.grad_norm
        return loss

    def load_state_dict(self, state_dict: StateDict) -> None:
        """As PyTorch's, but the state is copied, and keeps its precision.

        State that was saved after eval() goes with the weights of eval(), and so leaves the
        optimizer evaluating.
        """
        # Hooks just around PyTorch's own work hide the state from its casts.
        hidden: StateDict = {}
        before = self.param_groups

        def hide(_: torch.optim.Optimizer, final: StateDict) -> StateDict:
            hidden.update(final)
            if not was_evaluating(final["state"]):
                self._train()
            return final | {"state": {}}

        def put_back(_: torch.optim.Optimizer) -> None:
            params: dict[int, Tensor] = {}
            groups = zip(hidden["param_groups"], before, self.param_groups, strict=True)
            for saved, old, new in groups:
                params.update(zip(saved["params"], new["params"], strict=True))
                new.pop("state_storage", None)
                new.update({key: old[key] for key in (old.keys() & _OURS) - new.keys()})
            state: State = defaultdict(dict)
            for key, entries in hidden["state"].items():
                state[params.get(key, key)] = _copied(entries) if key in params else entries
            self.state = state
            self._evaluating = was_evaluating(state)

        with (
            self.register_load_state_dict_pre_hook(hide),
            self.register_load_state_dict_post_hook(put_back, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        own = ("_options", "_made", "max_grad_norm", "_step_supports_amp_scaling")
        return super().__getstate__() | {key: vars(self)[key] for key in own if key in vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # load_state_dict() passes only the state and the groups.
        self._stepper = Stepper((vars(self) | state)["_options"])
        self.state = state["state"]
        self._evaluating = was_evaluating(state["state"])
        super().__setstate__({key: value for key, value in state.items() if key != "state"})


def _copied(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: entry.detach().clone() if isinstance(entry, Tensor) else entry
        for key, entry in entries.items()
    }
