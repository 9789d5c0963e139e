"""One optimizer of the C library."""

import itertools
import weakref
from collections.abc import Mapping, Sequence
from ctypes import byref, c_size_t, c_void_p
from typing import NamedTuple

import torch
from torch import Tensor

from gradstep._library import Error, StatePlan, call, library, setting_list
from gradstep.torch._distributed import Sharding, team_of
from gradstep.torch._names import camel_case
from gradstep.torch._tensors import outline, use_current_stream

_STATE_BITS = {"float": 32, "bfloat16": 16, "8-bit": 8}
#: It starts the names of an optimizer's options that are the adaptive clip's settings.
CLIP = "clip."


def clip_options(adaptive_clip: float | Mapping[str, float] | None) -> dict[str, float]:
    if adaptive_clip is None:
        return {}
    given = adaptive_clip if isinstance(adaptive_clip, Mapping) else {"ratio": adaptive_clip}
    if isinstance(adaptive_clip, bool) or not given:
        raise Error(f"adaptive_clip must be a ratio such as 1.05, but is {adaptive_clip!r}")
    return {CLIP + camel_case(key): float(value) for key, value in given.items()}


def storage_options(state_storage: str | None) -> dict[str, float]:
    if state_storage is None:
        return {}
    if state_storage not in _STATE_BITS:
        raise Error(f"state_storage must be one of {list(_STATE_BITS)}, but is {state_storage!r}")
    return {"stateBits": _STATE_BITS[state_storage]}


class Group(NamedTuple):
    """One of `param_groups`, in the library's words."""

    name: bytes
    algorithm: str
    settings: Mapping[str, float]
    #: Of each of its parameters.
    options: Mapping[str, float]
    #: Whether `state` has "step". PyTorch's SGD and Muon keep none.
    counts_steps: bool
    params: Sequence[Tensor]

    def kind(self) -> object:
        """All of it that can decide which state a parameter has."""
        off = [
            name for name, value in self.settings.items() if not value and name != "learningRate"
        ]
        return self.algorithm, off, self.options, list(map(id, self.params))


class Core:
    """It serves the parameters of one device that are sharded alike, or not at all."""

    def __init__(
        self, options: Mapping[str, float], device: torch.device, sharding: Sharding | None = None
    ) -> None:
        self.device = device
        self.sharding = sharding
        self._failures: list[BaseException] = []
        self._team = sharding and team_of(sharding, self._failures)
        self._handle = c_void_p()
        team = self._team and byref(self._team)
        clip = {key.removeprefix(CLIP): options[key] for key in options if key.startswith(CLIP)}
        options = {key: options[key] for key in options if not key.startswith(CLIP)}
        call("create_in_team", b"sgd", None, setting_list(options), team, byref(self._handle))
        weakref.finalize(self, library().gradstep_destroy, self._handle).atexit = False
        #: Whether each step takes the gradients' norm, for an adaptive clip.
        self.clips = bool(clip)
        if clip:
            self.call("set_adaptive_clip", setting_list(clip))
        self._settings: dict[bytes, Mapping[str, float]] = {}
        self._plans: dict[object, list[StatePlan]] = {}

    def call(self, function: str, *arguments: object) -> None:
        use_current_stream(self.device)
        try:
            call(function, self._handle, *arguments)
        except MemoryError as error:
            # In PyTorch's words, which those who retry with a smaller batch look for.
            where = "CUDA" if self.device.type == "cuda" else "CPU"
            raise torch.OutOfMemoryError(f"{where} out of memory. {error}") from None
        finally:
            if self._failures:
                raise self._failures.pop()

    def configure(self, group: Group) -> None:
        if group.name not in self._settings:
            self.call(
                "add_group", group.name, group.algorithm.encode(), setting_list(group.settings)
            )
        elif self._settings[group.name] != group.settings:
            self.call("set_settings", group.name, setting_list(group.settings))
        self._settings[group.name] = group.settings

    def plan(
        self, group: Group, dtype: torch.dtype, shape: tuple[int, ...], options: Mapping[str, float]
    ) -> list[StatePlan]:
        """The state of such a value, under the settings that the group had at the first call."""
        key = (group.name, dtype, shape, *options.items())
        if key not in self._plans:
            self.configure(group)
            asked = byref(outline(dtype, shape)), group.name, setting_list(options)
            plans: list[StatePlan] = []
            for index in itertools.count():
                self.call("plan_state", *asked, c_size_t(index), byref(plan := StatePlan()))
                if plan.name is None:
                    break
                plans.append(plan)
            self._plans[key] = plans
        return self._plans[key]
