"""Lends parameters and their state to the library, and sees when they change.

An engine holds only addresses, so whatever the user lets go of is freed at once.
"""

import contextlib
from collections.abc import Mapping
from ctypes import byref, c_char_p, c_size_t
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradstep._library import Report, setting_list
from gradstep.torch._core import Core, Group
from gradstep.torch._distributed import is_distributed, local, signals_deferred
from gradstep.torch._gradients import Gradients, Member, laid_out, set_rows
from gradstep.torch._layout import STEP, Entries, Layout
from gradstep.torch._survey import hints_for, survey
from gradstep.torch._tensors import addresses_of, as_real, describe, is_usable, usable


class Model(NamedTuple):
    """All of an optimizer's parameters in one step, with this process's values and gradients."""

    params: list[Tensor]
    values: list[Tensor]
    grads: list[Any]
    state: Mapping[Tensor, Any]


class Engine:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.places: list[int] = []
        self._dense: list[Member] = []
        self._tables: list[Member] = []
        self._copied: list[Member] = []
        self._counts: list[Tensor] = []  # of parameters whose state has no "step"
        self._distributed = False
        # Each lent tensor's parameter, by its index in `places`, and its key.
        self._owners: list[int] = []
        self._keys: list[str] = []
        self._lent: object = None
        self._hints: Any = None

    def add(
        self, place: int, group: Group, layout: Layout, entries: Entries, begun: bool
    ) -> Member:
        """`begun` says whether it has been stepped before, for state that has no count."""
        value = layout.like_value.ordered(layout.value)
        copy = None if is_usable(value) else (value := usable(value))
        keys = [each.key for each in (STEP, *layout.arrays) if each.key in entries]
        # Stochastic rounding's noise goes by the name, which so repeats after a resume.
        member = Member(place, b"%d" % place, layout.like_value, layout.is_table, keys, copy)
        if (count := entries.get(STEP.key)) is None:
            self._counts.append(count := value.new_full((), begun, dtype=STEP.dtype))
        arrays = [describe(each.lent(entries[each.key])) for each in layout.arrays]
        names = (c_char_p * len(arrays))(*(each.name for each in layout.arrays))
        value_part = member.name, byref(describe(value)), group.name, setting_list(layout.options)
        state_part = byref(describe(count)), c_size_t(len(arrays)), names, addresses_of(arrays)
        try:
            self.core.call("add_with_state", *value_part, *state_part)
        except torch.OutOfMemoryError:
            torch.cuda.empty_cache()  # Muon's workspace is not from PyTorch's cache
            self.core.call("add_with_state", *value_part, *state_part)
        self._distributed |= any(is_distributed(entries[key]) for key in keys)
        self._owners += [len(self.places)] * len(keys)
        self._keys += keys
        self.places.append(place)
        (self._tables if layout.is_table else self._dense).append(member)
        self._copied += [member] * (copy is not None)
        return member

    def _find(self, model: Model) -> object:
        # map() keeps the loops out of Python.
        params = map(model.params.__getitem__, self.places)
        entries: list[Any] = list(map(model.state.get, params, repeat({})))
        tensors: list[Any] = list(map(dict.get, map(entries.__getitem__, self._owners), self._keys))
        tensors = list(map(local, tensors)) if self._distributed else tensors
        tensors += map(model.values.__getitem__, self.places)
        self._hints = self._hints or hints_for(tensors)
        found = survey(tensors, self._hints)
        return found and (found, list(map(len, entries)))

    def seal(self, model: Model) -> None:
        """Notes where everything lies, once all members have been added."""
        self._hints = None
        self._lent = self._find(model)

    def is_current(self, model: Model) -> bool:
        return self._lent is not None and self._find(model) == self._lent

    @cached_property
    def gradients(self) -> Gradients:
        return Gradients(self.core, self._dense, self._tables)

    def step(self, model: Model, options: Mapping[str, float], reports: bool) -> Report | None:
        """A report waits for a GPU."""
        report = Report() if reports else None
        stepped = (each for each in self._copied if model.grads[each.place] is not None)
        copies = [(each, model.values[each.place]) for each in stepped]
        self._run(copies, "step", setting_list(options), report and byref(report))
        return report

    def update(self, member: Member, value: Tensor, grad: Tensor) -> None:
        """Steps one member, within a step that has begun."""
        in_use = (
            set_rows(self.core, member, grad, set())
            if member.is_table
            else [laid_out(member, grad)]
        )
        described = None if member.is_table else byref(describe(in_use[0]))
        self._run([(member, value)] * (member.copy is not None), "update", member.name, described)

    def _run(self, copied: list[tuple[Member, Tensor]], function: str, *arguments: object) -> None:
        pairs: list[Any] = [
            (each.copy, each.like_value.ordered(as_real(value))) for each, value in copied
        ]
        for copy, value in pairs:
            copy.copy_(value)
        try:
            with signals_deferred() if self.core.sharding else contextlib.nullcontext():
                self.core.call(function, *arguments)
        finally:  # an interrupt arrives only once the library has finished
            for copy, value in pairs:
                value.copy_(copy)
