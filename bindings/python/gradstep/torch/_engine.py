"""One optimizer of the C library, spoken to in PyTorch's tensors."""

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from ctypes import addressof, byref, c_char_p, c_int64, c_size_t, c_void_p

import torch
from torch import Tensor

from gradstep._library import DLTensor, Error, Report, call, library, names_from, setting_list

# DLPack's numbers.
_DEVICES = {"cpu": 1, "cuda": 2}
_CODES = {torch.float64: 2, torch.float32: 2, torch.float16: 2, torch.bfloat16: 4, torch.int64: 0}

_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def describe(tensor: Tensor) -> DLTensor:
    """The tensor must be contiguous, and outlive every use of the result."""
    if tensor.device.type not in _DEVICES or tensor.dtype not in _CODES:
        raise Error(f"gradstep cannot step {tensor.dtype} on {tensor.device}")
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise Error(f"gradstep cannot step a {type(tensor).__name__}")
    return DLTensor(
        data=tensor.data_ptr(),
        device_type=_DEVICES[tensor.device.type],
        device_id=tensor.device.index or 0,
        ndim=tensor.ndim,
        code=_CODES[tensor.dtype],
        bits=8 * tensor.element_size(),
        lanes=1,
        shape=(c_int64 * tensor.ndim)(*tensor.shape),
    )


class Engine:
    """It steps the parameters of one device."""

    def __init__(self, device: torch.device, options: Mapping[str, float]) -> None:
        self._device = device
        self.rounds_stochastically = (
            bool(options["stochastic"]) or options.get("stateBits", 32) < 32
        )
        self._handle = c_void_p()
        call("create", b"sgd", None, setting_list(options), byref(self._handle))
        weakref.finalize(self, library().gradstep_destroy, self._handle).atexit = False
        self._groups: dict[bytes, Mapping[str, float]] = {}

    def call(self, function: str, *arguments: object) -> None:
        if self._device.type == "cuda":
            stream = torch.cuda.current_stream(self._device).cuda_stream
            library().gradstep_set_stream(c_void_p(stream))
        call(function, self._handle, *arguments)

    def configure(self, group: bytes, algorithm: str, settings: Mapping[str, float]) -> None:
        if group not in self._groups:
            self.call("add_group", group, algorithm.encode(), setting_list(settings))
        elif self._groups[group] != settings:
            self.call("set_settings", group, setting_list(settings))
        self._groups[group] = settings

    def set_grads(self, names: Sequence[bytes], grads: Sequence[DLTensor | None]) -> None:
        count = len(names)
        addresses = [None if grad is None else addressof(grad) for grad in grads]
        arrays = (c_char_p * count)(*names), (c_void_p * count)(*addresses)
        self.call("set_grads", c_size_t(count), *arrays)

    def step(self, options: Mapping[str, float]) -> Report | None:
        """There is a report only if an option takes the norm, since it waits for a GPU."""
        report = Report() if options else None
        self.call("step", setting_list(options), None if report is None else byref(report))
        return report

    def raise_step_count(self, steps: int) -> bool:
        """Returns whether it was lower. If so, every parameter now has that count too."""
        count = c_int64()
        self.call("step_count", None, byref(count))
        if count.value < steps:
            self.call("set_step_count", None, c_int64(steps))
        return count.value < steps

    def state_names(self, name: bytes) -> list[str]:
        return list(names_from("state_name", self._handle, name))

    def state(self, name: bytes, state: str) -> Tensor | None:
        """The state itself, or None if it is in 8-bit blocks."""
        managed = c_void_p()
        self.call("state_array", name, state.encode(), byref(managed))
        array = _adopted(managed)
        return None if array.dtype is torch.uint8 else array

    def read_state(self, name: bytes, state: str) -> Tensor:
        managed = c_void_p()
        self.call("read_state", name, state.encode(), byref(managed))
        return _adopted(managed)

    def state_bytes(self) -> int:
        count = c_size_t()
        self.call("state_bytes", byref(count))
        return count.value


def _adopted(managed: c_void_p) -> Tensor:
    # A tensor made in inference mode has no version counter, and cannot be edited later.
    with torch.inference_mode(False):
        return torch.from_dlpack(_new_capsule(managed, b"dltensor", None))  # type: ignore[attr-defined]
