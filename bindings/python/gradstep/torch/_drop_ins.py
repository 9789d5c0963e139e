"""PyTorch's own classes, with their step replaced. So their arguments are the installed one's."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch.optim.optimizer import ParamsT

from gradstep._library import Error
from gradstep.torch._base import Base
from gradstep.torch._names import keys_of

# Three choose among PyTorch's implementations, and the last chooses the algorithm.
_NO_SETTINGS = frozenset({"foreach", "fused", "capturable", "decoupled_weight_decay"})


class _DropIn(Base):
    _algorithm: ClassVar[str]
    _takes_sparse = False
    #: The keywords that it takes beyond PyTorch's class, with their defaults.
    _extras: ClassVar[Mapping[str, Any]] = {}
    _given: Mapping[str, Any] = {}
    __signature__: ClassVar[inspect.Signature | None]

    def __init_subclass__(cls) -> None:
        """Has help() show PyTorch's arguments, and then ours with their meaning."""
        super().__init_subclass__()
        cls.__signature__ = None
        if _DropIn in cls.__bases__:
            cls.__doc__ = f"{cls.__doc__}\n\n{inspect.getdoc(Base)}"
            theirs = inspect.signature(cls.__bases__[-1])
            ours = [
                p for p in inspect.signature(Base).parameters.values() if p.kind == p.KEYWORD_ONLY
            ]
            ours += [
                ours[0].replace(name=key, default=default, annotation=ours[0].empty)
                for key, default in cls._extras.items()
            ]
            cls.__signature__ = theirs.replace(parameters=[*theirs.parameters.values(), *ours])

    def __init__(self, params: ParamsT, *args: Any, **kwargs: Any) -> None:
        self._given = {key: kwargs.pop(key) for key in self._extras if key in kwargs}
        super().__init__(params, *args, **kwargs)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.defaults = {**self._given, **self.defaults}
        super().add_param_group(param_group)

    def _algorithm_of(self, group: Mapping[str, Any]) -> str:
        # This also catches what a later PyTorch may add.
        for key in self.defaults.keys() - keys_of(self._algorithm).keys() - _NO_SETTINGS:
            if group.get(key):
                raise Error(f"gradstep does not support {key}={group[key]!r}")
        if group.get("algorithm", self._algorithm) != self._algorithm:
            raise Error("only gradstep.torch.Optimizer takes an algorithm for each group")
        if self._algorithm == "adam" and group.get("decoupled_weight_decay"):
            return "adamw"
        return self._algorithm


class SGD(_DropIn, torch.optim.SGD):
    """torch.optim.SGD, stepped by gradstep."""

    _algorithm = "sgd"
    _counts_steps = False
    _takes_sparse = True


class Adam(_DropIn, torch.optim.Adam):
    """torch.optim.Adam, stepped by gradstep."""

    _algorithm = "adam"


class AdamW(_DropIn, torch.optim.AdamW):
    """torch.optim.AdamW, stepped by gradstep."""

    _algorithm = "adamw"
    _extras: ClassVar = {"cautious": False, "cautious_decay": False}


class Adagrad(_DropIn, torch.optim.Adagrad):
    """torch.optim.Adagrad, stepped by gradstep."""

    _algorithm = "torch_adagrad"
    _takes_sparse = True


class RMSprop(_DropIn, torch.optim.RMSprop):
    """torch.optim.RMSprop, stepped by gradstep."""

    _algorithm = "torch_rmsprop"


class Adadelta(_DropIn, torch.optim.Adadelta):
    """torch.optim.Adadelta, stepped by gradstep."""

    _algorithm = "torch_adadelta"


class Adamax(_DropIn, torch.optim.Adamax):
    """torch.optim.Adamax, stepped by gradstep."""

    _algorithm = "torch_adamax"


class NAdam(_DropIn, torch.optim.NAdam):
    """torch.optim.NAdam, stepped by gradstep."""

    _algorithm = "nadam"


class RAdam(_DropIn, torch.optim.RAdam):
    """torch.optim.RAdam, stepped by gradstep."""

    _algorithm = "radam"


class Adafactor(_DropIn, torch.optim.Adafactor):
    """torch.optim.Adafactor, stepped by gradstep."""

    _algorithm = "adafactor"


if hasattr(torch.optim, "Muon"):  # from PyTorch 2.9

    class Muon(_DropIn, torch.optim.Muon):
        """torch.optim.Muon, stepped by gradstep, which iterates in float and not in bfloat16."""

        _algorithm = "muon"
        _extras: ClassVar = {"polar_express": False, "cautious_decay": False, "matrices": None}
        _counts_steps = False
