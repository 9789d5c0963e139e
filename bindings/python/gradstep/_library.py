"""The C library, as gradstep_c.h declares it."""

import ctypes
import functools
import os
from collections.abc import Mapping
from ctypes import (
    CFUNCTYPE,
    POINTER,
    byref,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_void_p,
)
from pathlib import Path


class Error(ValueError):
    """gradstep has refused a call, and changed nothing."""


# The values of gradstep_neighbours and gradstep_per.
ANY_ORDER, BY_MATRIX, BY_SHAPE = range(3)
PER_ELEMENT, PER_ROW, PER_COLUMN, PER_TENSOR, PER_MODEL = range(5)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Setting(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_double))


class Report(ctypes.Structure):
    _fields_ = (("grad_norm", c_double), ("skipped", c_int32))


class Traits(ctypes.Structure):
    _fields_ = (
        ("neighbours", c_int32),
        ("lazy_rows", c_int32),
        ("takes_matrices", c_int32),
        ("steps_tensors_alone", c_int32),
    )


class StatePlan(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("torch_name", c_char_p),
        ("per", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", ctypes.c_uint16),
        ("count", c_size_t),
        ("scales_per_row", c_size_t),
        ("start", c_double),
        ("eval_weight", c_double),
        ("non_negative", c_int32),
        ("optional", c_int32),
        ("replicated", c_int32),
        ("of_algorithm", c_int32),
        ("row_length", c_size_t),
    )


class Stored(ctypes.Structure):
    _fields_ = (
        ("array", POINTER(DLTensor)),
        ("side", POINTER(DLTensor)),
        ("non_negative", c_int32),
    )


AddUp = CFUNCTYPE(c_int32, c_void_p, c_void_p)
Exchange = CFUNCTYPE(c_int32, c_void_p, c_void_p, POINTER(c_size_t), c_void_p, POINTER(c_size_t))


class Team(ctypes.Structure):
    _fields_ = (
        ("rank", c_size_t),
        ("size", c_size_t),
        ("by_rows", c_int32),
        ("context", c_void_p),
        ("add_up", AddUp),
        ("exchange", Exchange),
    )


@functools.cache
def library() -> ctypes.CDLL:
    """Loads the library at first use, so that it finds PyTorch's OpenMP runtime already loaded.

    Calls through a CDLL release the GIL.
    """
    # Our copy of OpenBLAS reads this once, as it loads. It then starts no threads that would
    # compete with PyTorch's, and the library shares products out among OpenMP's instead.
    name = "OPENBLAS_NUM_THREADS"
    before = os.environ.get(name)
    os.environ[name] = "1"
    try:
        loaded = ctypes.CDLL(str(Path(__file__).with_name("libgradstep_c.so")))
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
    loaded.gradstep_last_error.restype = c_char_p
    loaded.gradstep_set_stream.restype = None
    loaded.gradstep_destroy.restype = None
    return loaded


def call(function: str, *arguments: object) -> None:
    """Calls a function that returns a status. A whole number needs its ctypes type."""
    status = getattr(library(), "gradstep_" + function)(*arguments)
    if status != 0:
        kind = {1: Error, 2: MemoryError}.get(status, RuntimeError)
        raise kind(library().gradstep_last_error().decode(errors="replace"))


def setting_list(settings: Mapping[str, float]) -> ctypes.Array[Setting]:
    pairs = (Setting(name.encode(), value) for name, value in settings.items())
    return (Setting * (len(settings) + 1))(*pairs)


def algorithms() -> list[str]:
    """The names that `Optimizer` takes."""
    names: list[str] = []
    name = c_char_p()
    while True:
        call("algorithm_name", c_size_t(len(names)), byref(name))
        if name.value is None:
            return names
        names.append(name.value.decode())


def traits_of(algorithm: str, settings: Mapping[str, float] | None = None) -> Traits:
    traits = Traits()
    call("algorithm_traits", algorithm.encode(), setting_list(settings or {}), byref(traits))
    return traits


@functools.cache
def default_settings(algorithm: str) -> Mapping[str, float]:
    settings: dict[str, float] = {}
    setting = Setting()
    while True:
        call("default_setting", algorithm.encode(), c_size_t(len(settings)), byref(setting))
        if setting.name is None:
            return settings
        settings[setting.name.decode()] = setting.value
