"""The usual step, in which nothing has changed but where the gradients are.

A loop in Python over a thousand tensors would take longer than their update. So each property is
read by map(), and compared as one list.
"""

from array import array
from collections.abc import Mapping, Sequence
from ctypes import addressof, c_char_p, c_size_t, c_void_p, sizeof
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

from torch import Tensor

from gradstep._library import DLTensor
from gradstep.torch._slot import Group, Slot

_GRAD = attrgetter("grad")
_LAYOUT = (attrgetter("dtype"), attrgetter("nbytes"), Tensor.stride)


def _layouts(tensors: Sequence[Tensor]) -> list[list[Any]]:
    return [list(map(read, tensors)) for read in _LAYOUT]


class Routine:
    """Made after a step on one engine, in which every gradient was read where it lay.

    `state` is watched too, if anyone may have kept a reference to it.
    """

    def __init__(
        self,
        groups: Sequence[Group],
        state: Mapping[Tensor, Any] | None,
        slots: Sequence[Slot],
        active: list[Slot],
    ) -> None:
        self.active = active
        self._engine = active[0].engine
        self._slots = slots
        self._counts = [slot.count for slot in slots]
        self._params = [slot.param for slot in slots]
        self._active_params = [slot.param for slot in active]
        self._idle_params = [p for group in groups for p in group.params if p.grad is None]
        self._grad_layouts = _layouts(self._active_params)
        self._state = state
        self._entries = [each for each in (state or {}).values() if isinstance(each, dict)]
        # Holding them keeps their ids from being given to other objects.
        self._held = [list(entries.values()) for entries in self._entries]
        self._outline = self._outline_of(groups)

        count = len(active)
        self._grads = (DLTensor * count)(*(slot.grad for slot in active))
        self._addresses: list[int] = []
        self._data = memoryview(self._grads).cast("B").cast("Q")[:: sizeof(DLTensor) // 8]
        self._arguments = (
            c_size_t(count),
            (c_char_p * count)(*(slot.name for slot in active)),
            (c_void_p * count)(*map(addressof, self._grads)),
        )
        for slot in active:
            slot.grad_address = -1  # from now on it may be any

    def _outline_of(self, groups: Sequence[Group]) -> list[object]:
        # A parameter's type and size cannot change without its gradient's.
        outline: list[object] = [
            [(group.kind, list(map(id, group.params))) for group in groups],
            list(map(Tensor.data_ptr, self._params)),
            list(map(Tensor.stride, self._active_params)),
        ]
        if self._state is not None:
            outline += (
                list(map(id, self._state.values())),
                list(map(id, chain.from_iterable(map(dict.values, self._entries)))),
                list(map(itemgetter(0), self._counts)) == [slot.steps for slot in self._slots],
            )
        return outline

    def bind(self, groups: Sequence[Group]) -> bool:
        """Passes on the gradients. Returns False, and does nothing, if more has changed."""
        grads = list(map(_GRAD, self._active_params))
        try:
            if _layouts(grads) != self._grad_layouts:
                return False
            addresses = list(map(Tensor.data_ptr, grads))
        except (AttributeError, RuntimeError):  # one is missing or sparse
            return False
        if (
            len(set(addresses)) < len(addresses)
            or any(param.grad is not None for param in self._idle_params)
            or self._outline_of(groups) != self._outline
        ):
            return False
        if addresses != self._addresses:
            self._data[:] = memoryview(array("Q", addresses))
            self._addresses = []  # unknown, should the call fail part of the way
            self._engine.call("set_grads", *self._arguments)
            self._addresses = addresses
        return True
