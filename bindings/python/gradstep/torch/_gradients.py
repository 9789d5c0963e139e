"""Passes an engine's gradients to the library."""

from array import array
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t, c_void_p, sizeof
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradstep._library import DLTensor
from gradstep.torch._core import Core
from gradstep.torch._layout import Array
from gradstep.torch._survey import survey
from gradstep.torch._tensors import addresses_of, as_real, describe, usable


class Member(NamedTuple):
    """A parameter of an engine."""

    #: Its place among all parameters.
    place: int
    name: bytes
    like_value: Array
    is_table: bool
    #: Of the tensors of its state that the library has been lent.
    keys: list[str]
    #: What is stepped in its place, if it does not lie as is needed.
    copy: Tensor | None


class Gradients:
    def __init__(self, core: Core, dense: Sequence[Member], tables: Sequence[Member]) -> None:
        self._core, self._dense, self._tables = core, dense, tables
        self._places = [member.place for member in dense]
        self._names = (c_char_p * len(dense))(*(member.name for member in dense))
        # What the library was last told of the dense ones. The forms are None if any was copied.
        self._forms: object = None
        self._any_complex = False
        self._addresses = array("Q")
        self._described: Any = None
        self._pointers: Any = None

    def bind(self, grads: list[Any]) -> list[Tensor]:
        """`grads` has those of all parameters. Returns copies that must live until the step."""
        in_use: list[Tensor] = []
        own = list(map(grads.__getitem__, self._places))
        present = [grad for grad in own if grad is not None]
        found = survey(present)
        is_lazy = any(map(Tensor.is_neg, present))
        is_lazy = is_lazy or (self._any_complex and any(map(Tensor.is_conj, present)))
        absent = (
            [i for i, grad in enumerate(own) if grad is None] if len(present) < len(own) else []
        )
        forms = found and not is_lazy and (found.forms, absent)
        seen = set(found.addresses) if found else set()
        if found and forms == self._forms and len(seen) == len(present):
            self._move(found.addresses)
        else:
            self._forms, self._any_complex = None, any(map(Tensor.is_complex, present))
            self._describe(own, seen := set(), in_use)
            self._forms = None if in_use else forms or None
        for table in self._tables:
            in_use += set_rows(self._core, table, grads[table.place], seen)
        return in_use

    def _describe(self, grads: list[Any], seen: set[int], in_use: list[Tensor]) -> None:
        present = []
        for member, grad in zip(self._dense, grads, strict=True):
            if grad is not None:
                numbers = _unshared(laid_out(member, grad), seen)
                if grad.layout is not torch.strided or numbers.data_ptr() != grad.data_ptr():
                    in_use.append(numbers)
                present.append(describe(numbers))
        self._described = (DLTensor * len(present))(*present)
        each = iter(self._described)
        self._pointers = addresses_of([None if grad is None else next(each) for grad in grads])
        self._send()

    def _move(self, addresses: "array[int]") -> None:
        if addresses != self._addresses:
            words = memoryview(self._described).cast("B").cast("Q")
            words[:: sizeof(DLTensor) // words.itemsize] = memoryview(addresses)
            self._send()
            self._addresses = addresses

    def _send(self) -> None:
        self._addresses = array("Q")  # unknown, should the call fail part of the way
        self._core.call("set_grads", c_size_t(len(self._dense)), self._names, self._pointers)


def laid_out(member: Member, grad: Tensor) -> Tensor:
    return usable(member.like_value.ordered(as_real(grad.to_dense())))


def set_rows(core: Core, table: Member, grad: Any, seen: set[int]) -> list[Tensor]:
    """Returns tensors that must live until the step."""
    if grad is None:
        core.call("set_grads", c_size_t(1), byref(c_char_p(table.name)), byref(c_void_p()))
        return []
    grad = grad if grad.sparse_dim() == 1 else grad.to_dense().to_sparse(1)
    in_use = [usable(grad._indices()), _unshared(usable(as_real(grad._values())), seen)]
    core.call("set_sparse_grad", table.name, *(byref(describe(each)) for each in in_use))
    return in_use


def _unshared(grad: Tensor, seen: set[int]) -> Tensor:
    """Autograd gives one gradient to tensors that are added together, which the library refuses."""
    grad = grad.clone() if grad.numel() > 0 and grad.data_ptr() in seen else grad
    seen.add(grad.data_ptr())
    return grad
