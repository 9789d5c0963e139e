"""Lends parameters, their state and their gradients to the library, and sees when they change.

An engine holds only addresses, so whatever the user lets go of is freed at once. A loop in Python
over a thousand tensors would take longer than their update, so each property is read by map() and
compared as one list.
"""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from ctypes import addressof, byref, c_char_p, c_size_t, c_void_p, sizeof
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradstep._library import DLTensor, Report, setting_list
from gradstep.torch._core import Core, Group
from gradstep.torch._distributed import is_distributed, local
from gradstep.torch._layout import STEP, Array, Entries, Layout
from gradstep.torch._tensors import as_real, describe, is_usable, usable

_FORM = (attrgetter("dtype"), attrgetter("nbytes"), Tensor.stride)


def _read(properties: Iterable[Any], tensors: Sequence[Any]) -> list[list[Any]] | None:
    """None if one is missing, or has no strides."""
    try:
        return [list(map(read, tensors)) for read in properties]
    except (AttributeError, TypeError, RuntimeError):
        return None


def _addresses_of(described: Iterable[DLTensor | None]) -> Any:
    addresses = [each and addressof(each) for each in described]
    return (c_void_p * len(addresses))(*addresses)


class Member(NamedTuple):
    #: Its place among all parameters.
    place: int
    name: bytes
    like_value: Array
    #: What is stepped in the parameter's place, if that does not lie as is needed.
    copy: Tensor | None


class Engine:
    """The lists that it is given have an element for each of the optimizer's parameters."""

    def __init__(self, core: Core) -> None:
        self.core = core
        self.places: list[int] = []
        self.tables: dict[int, Member] = {}
        self._dense: list[Member] = []
        self._copied: list[Member] = []
        self._counts: list[Tensor] = []  # of parameters whose state has no "step"
        self._distributed = False
        # Each lent tensor's parameter, by its place among the members, and its key.
        self._owners: list[int] = []
        self._keys: list[str] = []
        self._lent: object = None
        # Of the gradients that were last read where they lay.
        self._grad_forms: object = None
        self._grad_addresses: list[int] = []
        self._grads: Any = None
        self._grad_arguments: tuple[object, ...] = ()

    def add(self, place: int, group: Group, layout: Layout, entries: Entries, begun: bool) -> None:
        """`begun` says whether it has been stepped before, for state that has no count."""
        value = layout.like_value.ordered(layout.value)
        copy = None if is_usable(value) else usable(value)
        # Stochastic rounding's noise goes by the name, which so repeats after a resume.
        member = Member(place, b"%d" % place, layout.like_value, copy)
        if (count := entries.get(STEP.key)) is None:
            self._counts.append(count := value.new_full((), begun, dtype=STEP.dtype))
        arrays = [describe(each.lent(entries[each.key])) for each in layout.arrays]
        arguments = (
            *(member.name, byref(describe(value if copy is None else copy)), group.name),
            *(setting_list(layout.options), byref(describe(count)), c_size_t(len(arrays))),
            (c_char_p * len(arrays))(*(each.name for each in layout.arrays)),
            _addresses_of(arrays),
        )
        try:
            self.core.call("add_with_state", *arguments)
        except torch.OutOfMemoryError:
            torch.cuda.empty_cache()  # Muon's workspace is not PyTorch's, whose cache may hold it all
            self.core.call("add_with_state", *arguments)
        keys = [each.key for each in (STEP, *layout.arrays) if each.key in entries]
        self._distributed |= any(is_distributed(entries[key]) for key in keys)
        self._owners += [len(self.places)] * len(keys)
        self._keys += keys
        self.places.append(place)
        self.tables.update({place: member}) if layout.is_table else self._dense.append(member)
        self._copied += [member] * (copy is not None)

    def _find(
        self, params: list[Tensor], values: list[Tensor], state: Mapping[Tensor, Any]
    ) -> object:
        entries: list[Any] = list(map(state.get, map(params.__getitem__, self.places), repeat({})))
        tensors: list[Any] = list(map(dict.get, map(entries.__getitem__, self._owners), self._keys))
        tensors = list(map(local, tensors)) if self._distributed else tensors
        tensors += map(values.__getitem__, self.places)
        return _read((Tensor.data_ptr, *_FORM), tensors), list(map(len, entries))

    def seal(self, params: list[Tensor], values: list[Tensor], state: Mapping[Tensor, Any]) -> None:
        """Notes where everything lies, once all members have been added."""
        self._lent = self._find(params, values, state)

    def is_current(
        self, params: list[Tensor], values: list[Tensor], state: Mapping[Tensor, Any]
    ) -> bool:
        return self._find(params, values, state) == self._lent

    def bind(self, values: list[Tensor], grads: list[Any]) -> list[Tensor]:
        """Passes on the gradients. Returns copies that must live until the step."""
        in_use: list[Tensor] = []
        seen: set[int] = set()
        own = [grads[member.place] for member in self._dense]
        present = [grad for grad in own if grad is not None]
        read = _read((Tensor.data_ptr, *_FORM, Tensor.is_neg, Tensor.is_conj), present)
        forms = read and (read[1:], [grad is None for grad in own])
        if read and forms == self._grad_forms and len(seen := set(read[0])) == len(present):
            self._move_gradients(read[0])
        else:
            self._grad_forms = None
            self._set_gradients(own, seen := set(), in_use)
            self._grad_forms = None if in_use else forms
        for place, table in self.tables.items():
            self._set_rows(table, grads[place], seen, in_use)
        for copy, value in self._copies(values, grads):
            copy.copy_(value)
        return in_use

    def _copies(self, values: list[Tensor], grads: list[Any]) -> list[tuple[Any, Tensor]]:
        return [
            (member.copy, member.like_value.ordered(as_real(values[member.place])))
            for member in self._copied
            if grads[member.place] is not None
        ]

    def _set_gradients(self, grads: list[Any], seen: set[int], in_use: list[Tensor]) -> None:
        self._grads = (DLTensor * sum(grad is not None for grad in grads))()
        places = iter(range(len(self._grads)))
        described: list[DLTensor | None] = []
        for member, grad in zip(self._dense, grads, strict=True):
            if grad is None:
                described.append(None)
                continue
            numbers = _unshared(member.like_value.ordered(as_real(grad.to_dense())), seen)
            if grad.layout is not torch.strided or numbers.data_ptr() != grad.data_ptr():
                in_use.append(numbers)
            self._grads[place := next(places)] = describe(numbers)
            described.append(self._grads[place])
        names = (c_char_p * len(grads))(*(member.name for member in self._dense))
        self._grad_arguments = c_size_t(len(grads)), names, _addresses_of(described)
        self._grad_addresses = []
        self.core.call("set_grads", *self._grad_arguments)

    def _move_gradients(self, addresses: list[int]) -> None:
        if addresses != self._grad_addresses:
            words = memoryview(self._grads).cast("B").cast("Q")
            words[:: sizeof(DLTensor) // words.itemsize] = memoryview(array("Q", addresses))
            self._grad_addresses = []  # unknown, should the call fail part of the way
            self.core.call("set_grads", *self._grad_arguments)
            self._grad_addresses = addresses

    def _set_rows(self, table: Member, grad: Any, seen: set[int], in_use: list[Tensor]) -> None:
        if grad is None:
            self.core.call("set_grads", c_size_t(1), byref(c_char_p(table.name)), byref(c_void_p()))
            return
        grad = grad if grad.sparse_dim() == 1 else grad.to_dense().to_sparse(1)
        in_use += usable(grad._indices()), _unshared(as_real(grad._values()), seen)
        self.core.call(
            "set_sparse_grad", table.name, *(byref(describe(each)) for each in in_use[-2:])
        )

    def step(
        self, options: Mapping[str, float], values: list[Tensor], grads: list[Any], reports: bool
    ) -> Report | None:
        """A report waits for a GPU."""
        report = Report() if reports else None
        try:
            self.core.call("step", setting_list(options), report and byref(report))
        finally:  # an interrupt arrives only once the library has finished
            for copy, value in self._copies(values, grads):
                value.copy_(copy)
        return report


def _unshared(grad: Tensor, seen: set[int]) -> Tensor:
    """Autograd gives one gradient to tensors that are added together, which the library refuses."""
    grad = usable(grad)
    grad = grad.clone() if grad.numel() > 0 and grad.data_ptr() in seen else grad
    seen.add(grad.data_ptr())
    return grad
