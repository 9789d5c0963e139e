"""The C library, as gradstep_c.h declares it."""

import ctypes
import functools
import itertools
from collections.abc import Iterator, Mapping
from ctypes import byref, c_char_p, c_double, c_int32, c_int64, c_size_t, c_uint8, c_void_p
from pathlib import Path


class Error(ValueError):
    """gradstep has refused a call, and changed nothing."""


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Setting(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_double))


class Report(ctypes.Structure):
    _fields_ = (("grad_norm", c_double), ("skipped", c_int32))


@functools.cache
def library() -> ctypes.CDLL:
    """Loaded at first use, so that it finds the OpenMP runtime that PyTorch has brought.

    A CDLL's calls release the GIL.
    """
    loaded = ctypes.CDLL(str(Path(__file__).with_name("libgradstep_c.so")))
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


def names_from(function: str, *arguments: object) -> Iterator[str]:
    """Reads one of the lists that go by index."""
    name = c_char_p()
    for index in itertools.count():
        call(function, *arguments, c_size_t(index), byref(name))
        if name.value is None:
            return
        yield name.value.decode()


@functools.cache
def default_settings(algorithm: str) -> Mapping[str, float]:
    settings: dict[str, float] = {}
    setting = Setting()
    while True:
        call("default_setting", algorithm.encode(), c_size_t(len(settings)), byref(setting))
        if setting.name is None:
            return settings
        settings[setting.name.decode()] = setting.value
