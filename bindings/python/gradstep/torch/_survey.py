"""Reads where many tensors lie. Each step does, and with small tensors that is most of its time."""

import ctypes
import functools
from array import array
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p, py_object
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradstep._library import library

_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _ExchangeApi(ctypes.Structure):
    """The start of DLPack's table of functions, in its version 1."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("others", c_void_p * 4),
        ("describe", c_void_p),
    )


class Survey(NamedTuple):
    addresses: "array[int]"
    #: It changes with any device, type, shape or strides.
    forms: object


@functools.cache
def _in_c() -> Any:
    """PyTorch has the table from 2.10. Through it, a tensor is read twice as fast."""
    if (capsule := getattr(Tensor, "__dlpack_c_exchange_api__", None)) is None:
        return None
    table = _ExchangeApi.from_address(_capsule_pointer(capsule, b"dlpack_exchange_api"))
    # This kind of function keeps the GIL, and raises what PyTorch has raised.
    run = ctypes.PYFUNCTYPE(ctypes.c_int, c_void_p, c_size_t, *[c_void_p] * 4)
    return (
        functools.partial(run(("gradstep_survey", library())), table.describe)
        if table.major == 1
        else None
    )


def hints_for(tensors: Sequence[Tensor]) -> "array[int]":
    """Where PyTorch keeps what a survey reads of them. Stale hints only make it slower."""
    pairs = ((each._cdata, torch._C._storage_address(each)) for each in tensors)  # type: ignore[attr-defined]
    return array("Q", chain.from_iterable(pairs))


def survey(tensors: Sequence[Any], hints: "array[int] | None" = None) -> Survey | None:
    """None if one is not a tensor with strides."""
    try:
        if (run := _in_c()) is None:
            forms = [(each.dtype, each.shape, each.stride()) for each in tensors]
            return Survey(array("Q", map(Tensor.data_ptr, tensors)), forms)
        objects = tuple(tensors)
        items = id(objects) + tuple.__basicsize__  # a tuple ends with the addresses of its items
        addresses, digest = array("Q", bytes(8 * len(objects))), c_uint64()
        ahead = hints.buffer_info()[0] if hints and len(hints) == 2 * len(objects) else None
        run(len(objects), items, ahead, addresses.buffer_info()[0], byref(digest))
        return Survey(addresses, digest.value)
    except (AttributeError, BufferError, RuntimeError, TypeError):
        return None
