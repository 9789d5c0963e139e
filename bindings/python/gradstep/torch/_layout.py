"""How a parameter and the tensors of its state must lie for the library to step them.

8-bit state has two entries in place of "exp_avg": "exp_avg_codes" and "exp_avg_scales". Whoever
does not know them then fails to find the state, and cannot take codes for numbers. Scales follow
the order of the parameter's axes in memory, so if that is unusual their key ends with it.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradstep import _library
from gradstep._library import Error, StatePlan, traits_of
from gradstep.torch._core import Core, Group
from gradstep.torch._distributed import is_distributed, local, part_of, placed_like
from gradstep.torch._names import MATRICES, snake_case
from gradstep.torch._tensors import DTYPES, as_real, convert, is_usable

Entries = Mapping[str, Any]
_SCALES = re.compile(r"(.+)_scales((?:_\d+)*)")


class Array(NamedTuple):
    """One tensor of a parameter's state, as real numbers in this process."""

    key: str
    name: bytes
    dtype: torch.dtype
    shape: tuple[int, ...]
    #: Its axes in the order in which they lie in memory, if it has the parameter's shape.
    axes: tuple[int, ...] | None = None
    replicated: bool = False
    #: Whether all of the algorithm's parameters have this same tensor.
    of_model: bool = False

    def lent(self, entry: Tensor) -> Tensor:
        """As the library takes it: state per row or column is a vector there."""
        numbers = self.ordered(numbers_in(entry, self.dtype))
        return numbers.view(-1) if self.axes is None and self.dtype.is_floating_point else numbers

    def ordered(self, numbers: Tensor) -> Tensor:
        if self.axes is None or self.axes == (0,):
            return numbers
        return numbers.permute(self.axes) if self.axes else numbers.view(1)


STEP = Array("step", b"", torch.float32, (), replicated=True)


def numbers_in(entry: Tensor, dtype: torch.dtype) -> Tensor:
    """NCCL has no int16, so a DTensor holds those as pairs of bytes."""
    numbers = as_real(local(entry).to_dense())
    if dtype is torch.int16 and numbers.dtype is torch.uint8:
        return numbers.flatten().view(dtype).view(numbers.shape[:-1])
    return numbers


def expanded(entries: Entries, device: torch.device | None = None) -> dict[str, Any]:
    """With floats in place of 8-bit state, on that device or else on the state's own."""
    result = dict(entries)
    for found in filter(None, map(_SCALES.fullmatch, map(str, entries))):
        if (coded := result.pop(found[1] + "_codes", None)) is None:
            continue
        codes, scales = local(coded), numbers_in(result.pop(found[0]), torch.int16)
        axes = [int(axis) for axis in found[2].split("_")[1:]] or list(range(codes.ndim))
        where = codes.device if device is None or is_distributed(coded) else device
        numbers = torch.empty_permuted(codes.shape, axes, dtype=torch.float32, device=where)
        convert([numbers.permute(axes)], [codes.permute(axes), scales.to(codes.device)])
        result.setdefault(found[1], placed_like(numbers, coded))
    return result


def repeated_in(state: Mapping[Any, Any]) -> set[int]:
    """The addresses of tensors that it has in several places."""
    every = (
        each
        for entries in state.values()
        if isinstance(entries, Mapping)
        for each in entries.values()
    )
    counts = Counter(
        local(each).data_ptr() for each in every if isinstance(each, Tensor) and not each.is_sparse
    )
    return {address for address, count in counts.items() if count > 1}


def for_pytorch(entries: Entries, param: Tensor) -> dict[str, Any]:
    """As torch.optim has them. What must be made for that is made on the CPU."""
    result = expanded(entries, torch.device("cpu"))
    result.pop("remainder", None)
    for key, entry in result.items():
        if key == "step":
            result[key] = torch.as_tensor(entry).cpu()
        elif param.is_complex() and getattr(entry, "shape", None) == (*param.shape, 2):
            result[key] = torch.view_as_complex(entry.float().contiguous())
    return result


class Layout:
    """It refers to its parameter, so it is kept no longer than it is needed."""

    def __init__(self, core: Core, group: Group, param: Any, sparse: bool = False) -> None:
        traits = traits_of(group.algorithm, group.settings)
        by_lines = traits.neighbours != _library.ANY_ORDER
        if by_lines and param.is_complex():
            raise RuntimeError(f"{group.algorithm.title()} does not support complex parameters")
        if by_lines and core.sharding and not core.sharding.by_rows:
            raise Error(
                f"{group.algorithm} needs one Shard(0), not the placements {param.placements}"
            )
        if param.is_conj() or param.is_neg():
            raise Error("gradstep cannot step a lazily conjugated or negated view; clone it")
        self._param = param
        self._by_shape = traits.neighbours == _library.BY_SHAPE
        self.value = as_real(local(param))
        self.is_table = sparse and bool(traits.lazy_rows) and param.ndim > 1
        axes = tuple(range(self.value.ndim))
        if not (by_lines or self.is_table or is_distributed(param) or self.value.is_contiguous()):
            strides = self.value.stride()
            axes = tuple(sorted(axes, key=lambda axis: -strides[axis]))
        self.like_value = Array("", b"", self.value.dtype, self.value.shape, axes)
        self.options = {**group.options, "sparse": self.is_table}
        if param.ndim == 0:
            self.options.setdefault(MATRICES, 1)
        if core.sharding:
            self.options["wholeCount"] = param.numel() * (2 if param.is_complex() else 1)
        shape = self.like_value.ordered(self.value).shape
        plans = core.plan(group, self.value.dtype, shape, self.options)
        self._states = [(plan, self._key_of(plan)) for plan in plans]
        self.arrays = [array for state in self._states for array in self._arrays_of(*state)]

    def _key_of(self, plan: StatePlan) -> str:
        of_vector = plan.per == _library.PER_COLUMN and self.value.ndim < 2
        return "variance" if of_vector else snake_case(plan.torch_name.decode())

    def _arrays_of(self, plan: StatePlan, key: str) -> list[Array]:
        dtype, shape, axes = DTYPES[plan.code, plan.bits], self.value.shape, self.like_value.axes
        if plan.per != _library.PER_ELEMENT:
            of_model = plan.per == _library.PER_MODEL
            sizes: tuple[int, ...] = (
                () if plan.per == _library.PER_TENSOR or of_model else (plan.count,)
            )
            if (
                plan.per == _library.PER_ROW
                and len(shape) > 2
                and 0 < plan.row_length < shape[1:].numel()
            ):
                sizes = (shape[0], shape[1:].numel() // plan.row_length)  # a stack of matrices
            if self._by_shape and plan.per == _library.PER_ROW:
                sizes = (*shape[:-1], 1)
            if self._by_shape and plan.per == _library.PER_COLUMN:
                sizes = (*shape[:-2], 1, shape[-1]) if len(shape) > 1 else shape
            return [Array(key, plan.name, dtype, sizes, None, plan.replicated, of_model)]
        if not plan.scales_per_row:
            return [Array(key, plan.name, dtype, shape, axes)]
        assert axes
        order = "" if list(axes) == sorted(axes) else "".join(f"_{axis}" for axis in axes)
        blocks = (shape[axes[0]] if len(shape) > 1 else 1, plan.scales_per_row)
        dtype = torch.uint8 if plan.non_negative else torch.int8
        return [
            Array(f"{key}_codes", plan.name, dtype, shape, axes),
            Array(f"{key}_scales{order}", plan.name + b".scales", torch.int16, blocks),
        ]

    def missing(self, entries: Entries) -> dict[str, bool]:
        """The keys of the algorithm's state that `entries` lacks, and whether each is optional."""
        return {
            key: bool(plan.optional)
            for plan, key in self._states
            if plan.of_algorithm and entries.get(key) is None and f"{key}_codes" not in entries
        }

    def fitted(self, entries: Entries, counts_steps: bool, repeated: set[int]) -> dict[str, Any]:
        """The entries with every array in its place.

        Tensors that already fit are kept, unless their addresses are `repeated` in the state.
        """
        missing = self.missing(entries)
        has_some = any(plan.of_algorithm and key not in missing for plan, key in self._states)
        if not all(missing.values()) and (has_some or entries.get("step")):
            raise Error(f"the state has {list(entries)}, but lacks {list(missing)}")
        result = dict(entries)
        if counts_steps or "step" in entries:
            # A first momentum starts with the first step, as SGD's dampening goes.
            count = entries.get("step", has_some) if has_some or not missing else 0
            result["step"] = self._fit(STEP, count, repeated)
        stale = [result.pop(key, None) for key in ("remainder", "master")]
        for plan, key in self._states:
            arrays = self._arrays_of(plan, key)
            if plan.name == b"master":
                result[key] = self._remainder(arrays[0], stale[0], stale[1], repeated)
                continue
            given = {name: result.pop(name) for name in list(result) if _is_of(name, key)}
            if given.keys() == {array.key for array in arrays} and key not in missing:
                result |= {
                    array.key: self._fit(array, given[array.key], repeated) for array in arrays
                }
            elif (numbers := expanded(given).get(key)) is None and f"{key}_codes" in given:
                raise Error(f"the state has {key}_codes, but lacks their scales")
            else:
                result |= self._made(arrays, plan, numbers)
        return result

    def model_state(self, fitted: dict[str, Any], state: Mapping[Any, Any]) -> dict[str, Tensor]:
        """The one tensor of each state of the whole model, which a load or a move may have copied.

        All parameters that have that state in `state` are given it.
        """
        shared: dict[str, Tensor] = {}
        for array in (each for each in self.arrays if each.of_model):
            holders = [
                each for each in state.values() if isinstance(each, dict) and array.key in each
            ]
            found = {id(each[array.key]): each[array.key] for each in holders or [fitted]}
            first, *others = (self._fit(array, each, set()) for each in found.values())
            if not all(each.allclose(first, 0, 0, equal_nan=True) for each in others):
                raise Error(
                    f"{array.key} belongs to the whole model, but differs between its parameters; change it in place"
                )
            shared[array.key] = first
            for each in holders:
                each[array.key] = first
        return shared

    def _made(self, arrays: list[Array], plan: StatePlan, given: Any) -> dict[str, Tensor]:
        made = [self._empty(array).zero_() for array in arrays]
        if given is not None or plan.start:
            wide = arrays[0] if len(arrays) == 1 else arrays[0]._replace(dtype=torch.float32)
            numbers = made[0] if len(arrays) == 1 else self._empty(wide)
            numbers[...] = plan.start if given is None else self._part(wide, given)
            if len(arrays) > 1:
                convert([wide.ordered(made[0]), made[1]], [wide.ordered(numbers)])
        return {each.key: self._shown(each, new) for each, new in zip(arrays, made, strict=True)}

    def _remainder(self, array: Array, given: Any, master: Any, repeated: set[int]) -> Tensor:
        if given is not None:
            return self._fit(array, given, repeated)
        remainder = self._empty(array).zero_()
        if master is not None:
            # Version 0.1.0 saved floats. They count where the parameter is still their rounding.
            floats = self._part(array._replace(dtype=torch.float32), master).to(self.value.device)
            value = self._empty(self.like_value)
            convert([array.ordered(value), array.ordered(remainder)], [array.ordered(floats)])
            # At a tie the two roundings differ, and the nearest remainder has the other sign.
            remainder = remainder.where(value == self.value, ~remainder)
            remainder *= floats.to(value.dtype) == self.value
        return self._shown(array, remainder)

    def _empty(self, array: Array) -> Tensor:
        axes = array.axes or range(len(array.shape))
        return torch.empty_permuted(
            array.shape, [*axes], dtype=array.dtype, device=self.value.device
        )

    def _part(self, array: Array, given: Any) -> Tensor:
        whole = given if isinstance(given, Tensor) else torch.tensor(given, dtype=torch.float64)
        numbers = numbers_in(part_of(whole, None if array.replicated else self._param), array.dtype)
        if numbers.shape != array.shape and (
            array.axes is not None or numbers.numel() != torch.Size(array.shape).numel()
        ):
            raise Error(
                f"{array.key} of {whole.shape} does not fit a parameter of {self._param.shape}"
            )
        return numbers.reshape(array.shape)

    def _fit(self, array: Array, given: Any, repeated: set[int]) -> Tensor:
        numbers = self._part(array, given)
        fits = (numbers.dtype, numbers.device) == (array.dtype, self.value.device)
        if not (fits and is_usable(array.ordered(numbers))) or (
            numbers.data_ptr() in repeated and not array.of_model
        ):
            numbers = self._empty(array).copy_(numbers)
        shown = self._shown(array, numbers)
        return given if _form_of(given) == _form_of(shown) else shown

    def _shown(self, array: Array, numbers: Tensor) -> Tensor:
        if (
            self._param.is_complex()
            and array.axes
            and array.dtype in (torch.float32, torch.float64)
        ):
            numbers = torch.view_as_complex(numbers)
        if array.replicated or not is_distributed(self._param):
            return numbers
        if array.dtype is torch.int16:
            numbers = numbers.flatten().view(torch.uint8).view(*numbers.shape, 2)
        return placed_like(numbers, self._param)


def _is_of(name: object, key: str) -> bool:
    found = _SCALES.fullmatch(str(name))
    return name in (key, f"{key}_codes") or (found is not None and found[1] == key)


def _form_of(entry: Any) -> object:
    if not isinstance(entry, Tensor) or entry.is_sparse:
        return None
    return (
        is_distributed(entry),
        entry.dtype,
        entry.shape,
        local(entry).device,
        local(entry).data_ptr(),
    )
