"""Steps each parameter as soon as the backward pass has finished its gradient."""

import gc
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, product
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor

from gradstep._library import Error, Report, traits_of
from gradstep.torch._core import Group
from gradstep.torch._distributed import is_distributed
from gradstep.torch._updater import OpenStep, Updater

if TYPE_CHECKING:
    from gradstep.torch._base import Base


class InBackward:
    """The part of an optimizer that serves step_in_backward(). It does not keep that alive."""

    def __init__(self, optimizer: "Base") -> None:
        self._optimizer = weakref.ref(optimizer)
        self._updater = Updater(
            optimizer._options, optimizer._stepper.stepped_by, optimizer._takes_sparse
        )
        self._hooks: _Hooks | None = None
        self._lock = threading.Lock()  # autograd has a thread for each device
        self._has_begun = False
        self._left_to_unscale = getattr(optimizer, "_step_supports_amp_scaling", False)

    @property
    def is_on(self) -> bool:
        return self._hooks is not None

    def switch(self, optimizer: "Base", on: bool) -> None:
        if on:
            groups = _checked_groups(optimizer)
            self._hooks = self._hooks or _Hooks(self._on_gradient)
            take_over(chain.from_iterable(group.params for group in groups))
            self._hooks.cover(groups)
        elif self._hooks is not None:
            self._hooks.remove()
            self._hooks = None
        # This has a GradScaler show itself to step(), and Lightning refuse a clip that would see nothing.
        vars(optimizer)["_step_supports_amp_scaling"] = on or self._left_to_unscale

    def check_closed(self, call: str) -> None:
        """A pass that has failed has stepped some parameters, and the run goes on from there."""
        if (step := self._updater.open) is None:
            return
        if not step.has_failed():
            raise Error(f"backward() has already stepped the parameters; call step() before {call}")
        self._updater.end()

    def finish(self, optimizer: "Base") -> Report | None:
        """Steps by the gradients that no hook has seen, and ends the step."""
        scaled = vars(optimizer).pop("found_inf", None) is not None
        vars(optimizer).pop("grad_scale", None)
        groups = optimizer._groups()
        try:
            for param in chain.from_iterable(group.params for group in groups if not scaled):
                if param.grad is not None:
                    self._updater.update(self._step(optimizer), param)
        finally:
            step = self._updater.open
            report = self._updater.end()
        assert self._hooks is not None
        self._hooks.cover(groups)
        if scaled:
            raise Error(
                "step_in_backward() takes no GradScaler, and backward() has stepped by scaled"
                " gradients; go back to a checkpoint"
            )
        if step is not None and [(each.kind(), each.settings) for each in groups] != step.used:
            raise Error(
                "param_groups changed after backward() had stepped by them; change them before it"
            )
        return report

    def _step(self, optimizer: "Base") -> OpenStep:
        if self._updater.open is not None:
            return self._updater.open
        optimizer._check_training()
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            raise Error("a CUDA graph cannot capture step_in_backward(); take ordinary steps")
        if not self._has_begun:
            _refuse_scalers()
        self._has_begun = True
        return self._updater.begin(_checked_groups(optimizer), optimizer.state)

    def _on_gradient(self, param: Tensor) -> None:
        if (optimizer := self._optimizer()) is None:
            return
        with self._lock:
            if self._updater.open is not None and self._updater.open.has_failed():
                self._updater.end()
            step = self._step(optimizer)
            step.watch_pass()
            self._updater.update(step, param)


def _refuse_scalers() -> None:
    """A GradScaler shows itself only in step(), when it is too late. So all objects are searched."""

    def any_has_scaled() -> bool:
        found = (each for each in gc.get_objects() if issubclass(type(each), torch.GradScaler))
        return any(getattr(scaler, "_scale", None) is not None for scaler in found)

    if any_has_scaled():
        gc.collect()
        if any_has_scaled():
            raise Error(
                "a GradScaler is in use, and step_in_backward() would step by scaled gradients;"
                " train in bfloat16 without one, or take ordinary steps"
            )


def _checked_groups(optimizer: "Base") -> list[Group]:
    if optimizer.max_grad_norm is not None:
        raise Error(
            "max_grad_norm needs all gradients at once; with step_in_backward(), pass"
            " adaptive_clip=1.05 in its place, or else take ordinary steps"
        )
    groups = optimizer._groups()
    for algorithm in {group.algorithm for group in groups}:
        if not traits_of(algorithm).steps_tensors_alone:
            raise Error(
                f"{algorithm} needs all gradients at once, so it can only take ordinary steps"
            )
    # Only FSDP2 runs a parameter's hooks after it has averaged the gradient.
    if dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
        params = chain.from_iterable(group.params for group in groups)
        if not all(is_distributed(param) for param in params if param.requires_grad):
            raise Error(
                "step_in_backward() would step before DDP, or anything else, has averaged the"
                " gradients of plain tensors over the ranks; use fully_shard, or ordinary steps"
            )
    return groups


class _Hooks:
    """They call `method`, but do not keep its object alive, and go when this does."""

    def __init__(self, method: Callable[[Tensor], None]) -> None:
        self._method = weakref.WeakMethod(method)
        self._handles: dict[int, tuple[weakref.ref[Tensor], Any]] = {}
        self.remove = weakref.finalize(self, _remove_all, self._handles)
        _ALL_HOOKS.add(self)

    def uncover(self, param: Tensor) -> None:
        if known := self._handles.pop(id(param), None):
            known[1].remove()

    def cover(self, groups: Sequence[Group]) -> None:
        """Adds them where there are none yet. A frozen parameter can have none."""
        method = self._method

        def hook(param: Tensor) -> None:
            if (bound := method()) is not None:
                bound(param)

        for param in chain.from_iterable(group.params for group in groups):
            known = self._handles.get(id(param))
            if param.requires_grad and (known is None or known[0]() is not param):
                handle = param.register_post_accumulate_grad_hook(hook)
                self._handles[id(param)] = weakref.ref(param), handle


_ALL_HOOKS: weakref.WeakSet[_Hooks] = weakref.WeakSet()


def take_over(params: Iterable[Tensor]) -> None:
    """Stops every optimizer from stepping these in the backward pass, until its next step().

    An optimizer that has been replaced may still be alive, in a scheduler or a notebook's history.
    """
    for hooks, param in product(_ALL_HOOKS, params):
        hooks.uncover(param)


def _remove_all(handles: Mapping[int, Any]) -> None:
    for _, handle in handles.values():
        handle.remove()
