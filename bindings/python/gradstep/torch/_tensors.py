"""PyTorch's tensors as DLPack's, and back."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int64, c_void_p, pointer

import torch
from torch import Tensor

from gradstep._library import DLTensor, Error, Stored, call, library

# DLPack's numbers. The sign of 8-bit codes shows in their dtype, and the library takes both as bytes.
_DEVICES = {"cpu": 1, "cuda": 2}
_CODES = {
    **dict.fromkeys((torch.int64, torch.int16), 0),
    **dict.fromkeys((torch.int8, torch.uint8), 1),
    **dict.fromkeys((torch.float64, torch.float32, torch.float16), 2),
    torch.bfloat16: 4,
}
DTYPES = {(code, 8 * dtype.itemsize): dtype for dtype, code in _CODES.items()}

_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def outline(dtype: torch.dtype, shape: tuple[int, ...]) -> DLTensor:
    """A tensor without memory."""
    if dtype not in _CODES:
        raise Error(f"gradstep cannot step {dtype}")
    sizes = (c_int64 * len(shape))(*shape)
    return DLTensor(
        None, _DEVICES["cpu"], 0, len(shape), _CODES[dtype], 8 * dtype.itemsize, 1, sizes
    )


def describe(tensor: Tensor) -> DLTensor:
    """The tensor must be contiguous, and outlive every use of the result."""
    if (device := tensor.device).type not in _DEVICES:
        raise Error(f"gradstep cannot step a tensor on {device}")
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise Error(f"gradstep cannot step a {type(tensor).__name__}")
    described = outline(tensor.dtype, tensor.shape)
    described.data = tensor.data_ptr()
    described.device_type, described.device_id = _DEVICES[device.type], device.index or 0
    return described


def addresses_of(described: Sequence[DLTensor | None]) -> ctypes.Array[c_void_p]:
    addresses = [None if each is None else ctypes.addressof(each) for each in described]
    return (c_void_p * len(addresses))(*addresses)


def adopted(managed: int) -> Tensor:
    """Takes over a DLManagedTensor."""
    return torch.from_dlpack(_new_capsule(managed, b"dltensor", None))  # type: ignore[attr-defined]


def use_current_stream(device: torch.device) -> None:
    if device.type == "cuda":
        library().gradstep_set_stream(c_void_p(torch.cuda.current_stream(device).cuda_stream))


def as_real(tensor: Tensor) -> Tensor:
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def is_usable(tensor: Tensor) -> bool:
    # Weights that are mapped from a file may start at any byte.
    return tensor.is_contiguous() and tensor.data_ptr() % tensor.element_size() == 0


def usable(tensor: Tensor) -> Tensor:
    return tensor if is_usable(tensor) else tensor.clone(memory_format=torch.contiguous_format)


def convert(to: list[Tensor], source: list[Tensor]) -> None:
    """Each is numbers, codes and their scales, or 16-bit values and their remainders."""

    def stored(tensors: list[Tensor]) -> Stored:
        array, *side = (pointer(describe(each)) for each in tensors)
        return Stored(array, side[0] if side else None, tensors[0].dtype is torch.uint8)

    source = [usable(each) for each in source]
    for tensor in (to[0], source[0]):
        use_current_stream(tensor.device)
    call("convert_numbers", byref(stored(to)), byref(stored(source)))
