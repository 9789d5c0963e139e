"""One parameter inside an engine, and its entry in `optimizer.state`."""

from array import array
from collections.abc import Mapping, Sequence
from ctypes import byref, c_int64
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradstep._library import DLTensor, Error, setting_list
from gradstep.torch._engine import Engine, describe
from gradstep.torch._names import UNCOUNTED, state_key

# These go by a tensor's rows and columns. The others do not care how its elements lie.
_BY_LINES = frozenset({"muon", "adafactor", "rowwise_adagrad"})
# Without momentum, these leave the rows that have no gradient alone.
_BY_SPARSE_ROWS = frozenset(
    {"sgd", "adagrad", "torch_adagrad", "rowwise_adagrad", "proximal_adagrad", "wngrad"}
    | {"adam", "adamw"}
)
_STATE_BITS = {"float": 32, "bfloat16": 16, "8-bit": 8}


class Kind(NamedTuple):
    """What a parameter must be added afresh for."""

    group: bytes
    algorithm: str
    optional_state: tuple[bool, ...]
    state_storage: str | None


class Group(NamedTuple):
    kind: Kind
    settings: Mapping[str, float]
    params: Sequence[Tensor]


def storage_options(state_storage: str | None) -> dict[str, float]:
    if state_storage is None:
        return {}
    if state_storage not in _STATE_BITS:
        raise Error(f"state_storage must be one of {list(_STATE_BITS)}, but is {state_storage!r}")
    return {"stateBits": _STATE_BITS[state_storage]}


def _is_usable(tensor: Tensor) -> bool:
    # Weights that are mapped from a file may start at any byte.
    return tensor.is_contiguous() and tensor.data_ptr() % tensor.element_size() == 0


def _usable(tensor: Tensor) -> Tensor:
    return tensor if _is_usable(tensor) else tensor.clone(memory_format=torch.contiguous_format)


def _fingerprint(entry: Any) -> object:
    return (id(entry), entry.data_ptr()) if isinstance(entry, Tensor) else None


class Slot:
    """Making one adds the parameter, with the state that `entries` has."""

    def __init__(
        self, engine: Engine, name: bytes, param: Tensor, kind: Kind, entries: Mapping[str, Any]
    ) -> None:
        self.engine = engine
        self.name = name
        self.param = param
        self.kind = kind
        self.address = param.data_ptr()
        self.dtype = param.dtype
        self.shape = param.shape
        self.strides = param.stride()
        self.is_table = (
            param.grad is not None
            and param.grad.is_sparse
            and kind.algorithm in _BY_SPARSE_ROWS
            and not any(kind.optional_state)
            and param.ndim > 1
        )
        self._device = param.device
        self._axes = list(range(param.ndim))
        if not self.is_table and kind.algorithm not in _BY_LINES:
            self._axes.sort(key=lambda axis: -self.strides[axis])
        if param.is_complex() and kind.algorithm in _BY_LINES:
            raise RuntimeError(f"{kind.algorithm.title()} does not support complex parameters")

        value = self._ordered(param)
        with torch.inference_mode(False):
            #: What is stepped in the parameter's place, if that does not lie as is needed.
            self.copy = None if _is_usable(value) else _usable(value)
        self._ordered_shape = value.shape
        #: The value's description serves for any gradient that lies just as it does.
        self.grad = describe(value if self.copy is None else self.copy)
        self.grad_address: int | None = None
        self.is_plain = not (self.is_table or param.is_complex()) and self.copy is None

        options = storage_options(kind.state_storage) | {"sparse": self.is_table}
        engine.call("add", name, byref(self.grad), None, kind.group, setting_list(options))
        try:
            states = engine.state_names(name)
            self._keys = {state_key(kind.algorithm, state, param.ndim): state for state in states}
            self._take(entries)
        except BaseException:
            engine.call("remove", name)
            raise
        # "step" shows this memory, so that counting a step needs no call into PyTorch.
        self.count = array("f", [self.steps])
        self._shown: dict[str, Tensor] = {}
        self._fingerprints: dict[str, object] = {}
        self._copies: dict[str, int] = {}

    def _ordered(self, tensor: Tensor) -> Tensor:
        """A tensor of the parameter's shape, as real numbers with the engine's order of axes."""
        tensor = tensor.detach().permute(self._axes)
        return torch.view_as_real(tensor) if tensor.is_complex() else torch.atleast_1d(tensor)

    def _laid_out(self, tensor: Tensor) -> Tensor:
        if tensor.shape != self.shape:
            raise Error(f"a tensor of {tensor.shape} does not fit a parameter of {self.shape}")
        return _usable(self._ordered(tensor.to_dense().resolve_conj().resolve_neg()))

    def _is_per_element(self, state: str) -> bool:
        own = self.engine.state(self.name, state)
        return own is None or own.shape == self._ordered_shape

    def _write(self, state: str, numbers: Tensor) -> None:
        if state == "master" and (remainders := self.view(state)) is not None:
            remainders.copy_(numbers)
            return
        if self._is_per_element(state):
            numbers = self._laid_out(numbers)
        else:
            numbers = numbers.flatten() if state.endswith("Var") else numbers.contiguous()
        self.engine.call("write_state", self.name, state.encode(), byref(describe(numbers)))

    def _take_master_copy(self, master: Tensor) -> None:
        """Older state has floats, which count where the parameter is still their rounding."""
        value = self._ordered(self.param)
        floats = self._laid_out(master).to(value.device)
        floats = floats.where(floats.to(value.dtype) == value, value).contiguous()
        self.engine.call("write_state", self.name, b"master", byref(describe(floats)))
        self.store_copy()

    def _take(self, entries: Mapping[str, Any]) -> None:
        given = {key: entries[key] for key in self._keys if entries.get(key) is not None}
        for key, entry in given.items():
            self._write(self._keys[key], torch.as_tensor(entry))
        if "master" in entries and "remainder" in self._keys.keys() - given.keys():
            self._take_master_copy(entries["master"])
        # Without a count, all that matters is whether the first step has been taken.
        self.steps = int(entries.get("step", "momentum_buffer" in given))
        self.restore_count()

    def restore_count(self) -> None:
        self.engine.call("set_step_count", self.name, c_int64(self.steps))

    def _as_pytorch_has_it(self, state: str, numbers: Tensor) -> Tensor:
        if self.dtype.is_complex and not numbers.is_floating_point():
            return numbers
        if numbers.shape == self._ordered_shape:
            numbers = torch.view_as_complex(numbers) if self.dtype.is_complex else numbers
            numbers = numbers.reshape([self.shape[axis] for axis in self._axes])
            return numbers.permute([self._axes.index(axis) for axis in range(len(self.shape))])
        if state == "rowVar":
            return numbers.view(*self.shape[:-1], 1)
        if state == "colVar":
            return numbers.view(*self.shape[:-2], 1, self.shape[-1])
        return numbers

    def view(self, state: str) -> Tensor | None:
        """The state itself, unless no tensor can view it."""
        with torch.inference_mode(False):
            numbers = self.engine.state(self.name, state)
            if numbers is None or (self.dtype.is_complex and numbers.dtype is torch.bfloat16):
                return None
            return self._as_pytorch_has_it(state, numbers)

    def publish(self, entries: Mapping[str, Any]) -> dict[str, Any]:
        """`entries`, with views of the state in place of what it was taken from."""
        takes_noise = self.engine.rounds_stochastically or self.kind.state_storage is not None
        self._shown = {}
        with torch.inference_mode(False):
            if self.kind.algorithm not in UNCOUNTED or takes_noise:
                self._shown["step"] = torch.frombuffer(self.count, dtype=torch.float32).view(())
        for key, state in self._keys.items():
            if (numbers := self.view(state)) is not None:
                self._shown[key] = numbers
        self._fingerprints = {key: _fingerprint(entry) for key, entry in self._shown.items()}
        others = {key: entries[key] for key in entries.keys() - self._keys.keys() - {"master"}}
        return others | self._shown

    def expose(self, entries: dict[str, Any]) -> None:
        """Adds copies of the state that no tensor can view, on the host, where there is room."""
        for key in self._keys.keys() - self._shown.keys():
            with torch.inference_mode(False):
                numbers = self.engine.read_state(self.name, self._keys[key]).cpu()
                copy = self._as_pytorch_has_it(self._keys[key], numbers)
            entries.setdefault(key, copy)
            self._shown[key] = copy
            self._fingerprints[key] = _fingerprint(copy)
            self._copies[key] = copy._version

    def is_shown_by(self, entries: Mapping[str, Any]) -> bool:
        """Whether the user has left all that was published or exposed in its place."""
        return (
            all(_fingerprint(entries.get(key)) == old for key, old in self._fingerprints.items())
            and all(self._shown[key]._version == old for key, old in self._copies.items())
            and self.count == array("f", [self.steps])
        )

    def conceal(self, entries: dict[str, Any]) -> dict[str, Any]:
        """`entries` without the copies. A state_dict may hold it, so it is not changed."""
        copies, self._copies = self._copies, {}
        for key in copies:
            del self._shown[key], self._fingerprints[key]
        return {key: entries[key] for key in entries if key not in copies} if copies else entries

    def is_as_added(self) -> bool:
        param = self.param
        return (
            param.dtype is self.dtype
            and param.shape == self.shape
            and param.stride() == self.strides
            and not (self.is_table and param.grad is not None and not param.grad.is_sparse)
        )

    def follow(self) -> bool:
        """Follows a parameter whose memory has moved, unless it must be added afresh."""
        if self.param.device != self._device or self.param.data_ptr() == 0:
            return False
        value = self._ordered(self.param)
        if _is_usable(value) != (self.copy is None):
            return False
        if self.copy is None:
            self.engine.call("set_value", self.name, byref(describe(value)))
        self.address = self.param.data_ptr()
        return True

    def load_copy(self) -> None:
        if self.copy is not None:
            self.copy.copy_(self._ordered(self.param))

    def store_copy(self) -> None:
        if self.copy is not None:
            self._ordered(self.param).copy_(self.copy)

    def dense_gradient(self, grad: Tensor, in_use: list[Tensor]) -> DLTensor:
        """Of a copy, which `in_use` keeps alive."""
        laid_out = self._laid_out(grad)
        shares = grad.layout == torch.strided and laid_out.data_ptr() == grad.data_ptr()
        in_use.append(laid_out.clone() if shares else laid_out)
        return describe(in_use[-1])

    def set_rows(self, grad: Tensor, seen: set[int], in_use: list[Tensor]) -> None:
        if grad.sparse_dim() != 1:
            grad = grad.to_dense().to_sparse(1)
        rows = grad._indices().contiguous()
        values = grad._values().resolve_conj().contiguous()
        values = torch.view_as_real(values) if values.is_complex() else values
        # Autograd gives embeddings that are added together one gradient.
        if (address := values.untyped_storage().data_ptr()) in seen:
            values = values.clone()
        seen.add(address)
        in_use += rows, values
        self.engine.call(
            "set_sparse_grad", self.name, byref(describe(rows)), byref(describe(values))
        )
