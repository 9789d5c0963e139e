"""What makes a torch.optim.Optimizer step through gradstep."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, TypeVar, overload

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.optim.optimizer import ParamsT, StateDict

from gradstep._library import Error, Report, traits_of
from gradstep.torch._averaging import EVAL_WEIGHT, TRAINING, leave_eval
from gradstep.torch._backward import InBackward, take_over
from gradstep.torch._core import Core, Group, clip_options, storage_options
from gradstep.torch._distributed import local, norm_over_zero_ranks, sharding_of
from gradstep.torch._layout import Layout, for_pytorch
from gradstep.torch._names import BEYOND_PYTORCH, MATRICES, keys_of, settings_of
from gradstep.torch._stepper import Cores, State, Stepper, each_once

StateStorage = Literal["float", "bfloat16", "8-bit"]
Rounding = Literal["master-copy", "stochastic"]
_Loss = TypeVar("_Loss")
_CPU = torch.device("cpu")
_SKIPS_TO_WARN = 100


class Base(torch.optim.Optimizer):
    """Every optimizer here takes these keywords beside its own.

    Args:
        state_storage: how state is kept. A group's own "state_storage" wins.
        rounding: how small updates survive in 16-bit parameters.
        seed: of stochastic rounding's noise.
        max_grad_norm: clips all gradients to this 2-norm inside the step, and leaves them
            unchanged. A step whose norm is not finite is skipped.
        adaptive_clip: clips each parameter's gradient to this multiple of its usual norm, and leaves
            the parameter alone if that gradient is not finite. It may also be a dict with any of
            ratio, decay, warmup_steps and warmup_norm.
    """

    #: Of the latest step, before clipping. None if it took no norm.
    grad_norm: float | None = None
    _takes_sparse: ClassVar[bool] = True
    _counts_steps: ClassVar[bool] = True
    _keywords: Mapping[str, Any] = {}
    _skips_in_a_row = 0
    _backward: InBackward | None = None

    def __init__(
        self,
        params: ParamsT,
        *args: Any,
        state_storage: StateStorage | None = None,
        rounding: Rounding = "master-copy",
        seed: int = 0,
        max_grad_norm: float | None = None,
        adaptive_clip: float | Mapping[str, float] | None = None,
        **kwargs: Any,
    ) -> None:
        if rounding not in ("master-copy", "stochastic"):
            raise Error(f"rounding must be 'master-copy' or 'stochastic', but is {rounding!r}")
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise Error(
                f"max_grad_norm must be above 0, or None for no clip, but is {max_grad_norm}"
            )
        self.max_grad_norm = max_grad_norm
        self._keywords = {
            "max_grad_norm": max_grad_norm,
            "rounding": rounding,
            "seed": seed,
            "adaptive_clip": adaptive_clip,
        }
        self._options = storage_options(state_storage) | clip_options(adaptive_clip)
        self._options |= {"stochastic": rounding == "stochastic", "seed": seed % 2**53}
        self._stepper = Stepper(self._options)
        self._stepper.widen_norm = norm_over_zero_ranks()
        self._made = False
        super().__init__(params, *args, **kwargs)
        self._made = True
        self._check(0)
        self.state = self._fitted(self.state)  # PyTorch's Adagrad has made its state already

    def _algorithm_of(self, group: Mapping[str, Any]) -> str:
        raise NotImplementedError

    def _settings_of(self, algorithm: str, group: Mapping[str, Any]) -> dict[str, float]:
        return settings_of(algorithm, group)

    def _inert_keys(self, group: Mapping[str, Any]) -> list[str]:
        """Those that look as if they would change the group's step, but would not."""
        # ZeroRedundancyOptimizer copies the constructor's keywords into each group.
        changed = [key for key, own in self._keywords.items() if group.get(key, own) != own]
        asked = (key for key in sorted(group.keys() & BEYOND_PYTORCH) if group[key])
        return changed + [key for key in asked if key not in keys_of(self._algorithm_of(group))]

    def _complete(self, group: dict[str, Any], old: Mapping[str, Any]) -> None:
        """Gives a loaded group the keys that PyTorch's files lack."""
        group.pop("state_storage", None)
        group |= {key: old[key] for key in old.keys() & {"state_storage"}}
        group |= {key: old[key] for key in old.keys() & BEYOND_PYTORCH if key not in group}

    def _group(self, index: int) -> Group:
        group = self.param_groups[index]
        algorithm = self._algorithm_of(group)
        if inert := self._inert_keys(group):
            raise Error(
                f"{inert[0]}={group[inert[0]]!r} would do nothing in a group of {algorithm}"
            )
        options = storage_options(group.get("state_storage"))
        if group.get(MATRICES) is not None:
            options[MATRICES] = float(group[MATRICES])
        # Stochastic rounding's noise goes by the count.
        bits = (self._options | options).get("stateBits", 32)
        counts = self._counts_steps or bool(self._options["stochastic"]) or bits < 32
        settings = self._settings_of(algorithm, group)
        return Group(b"%d" % index, algorithm, settings, options, counts, group["params"])

    def _groups(self) -> list[Group]:
        return [self._group(index) for index in range(len(self.param_groups))]

    def _check(self, first: int) -> None:
        """Refuses now what a step would refuse in these groups' settings, shapes and placements."""
        trial = Core(self._options, _CPU)
        for index in range(first, len(self.param_groups)):
            trial.configure(group := self._group(index))
            traits = traits_of(group.algorithm)
            if self._stepper.widen_norm and not traits.steps_tensors_alone:
                raise Error(
                    f"{group.algorithm} needs the whole model, but ZeroRedundancyOptimizer gives each rank a part; use DDP alone, or fully_shard"
                )
            for param in group.params:
                sharding_of(param)
                if (
                    traits.takes_matrices
                    and param.requires_grad
                    and param.ndim > 0
                    and not is_lazy(param)
                ):
                    trial.plan(group, torch.float32, param.shape, group.options)

    def _fitted(self, state: State) -> defaultdict[Tensor, Any]:
        """The state in this optimizer's storage. It shares the tensors that are so already."""
        fitted, cores = defaultdict[Tensor, Any](dict, state), Cores(self._options)
        for _, group, param in each_once(self._groups()):
            is_trainable = param.is_floating_point() or param.is_complex()
            if not (entries := state.get(param)) or not is_trainable or local(param).is_meta:
                continue
            with torch.inference_mode(False), torch.no_grad():
                layout = Layout(cores.of(param), group, param)
                fitted[param] = own = layout.fitted(entries, group.counts_steps, set())
            known = {
                "step",
                TRAINING,
                "clip_norm",
                "clip_steps",
                *(array.key for array in layout.arrays),
            }
            strangers = [key for key in own.keys() - known if isinstance(own[key], Tensor)]
            if (missing := layout.missing(entries)) and strangers:
                raise Error(f"the state has {sorted(strangers)}, but lacks {list(missing)}")
            # What it lacks is made at its next step. Version 0.1.0's master weights wait for that
            # too, since they go with the model's weights, which may be loaded later.
            if missing or "master" in entries:
                fitted[param] = dict(entries)
        return fitted

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        try:
            if self._made:
                self._check(len(self.param_groups) - 1)
        except Exception:
            self.param_groups.pop()
            raise
        take_over(self.param_groups[-1]["params"])

    def state_bytes(self) -> int:
        """Of the tensors that `state` has in this process, but for the step counts."""
        every = (entries for entries in self.state.values() if isinstance(entries, Mapping))
        tensors = (entry for entries in every for key, entry in entries.items() if key != "step")
        once = {id(each): each for each in tensors if isinstance(each, Tensor)}
        return sum(local(each).nbytes for each in once.values())

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], _Loss]) -> _Loss: ...
    def step(self, closure: Callable[[], _Loss] | None = None) -> _Loss | None:
        self._check_training()
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()

        self._note(
            self._backward.finish(self)
            if self._backward and self._backward.is_on
            else self._step_whole()
        )
        return loss

    def _check_training(self) -> None:
        if any(group.get(EVAL_WEIGHT) for group in self.param_groups):
            raise Error("the parameters hold the weights of eval(); call train() first")

    def _step_whole(self) -> Report | None:
        options = {} if self.max_grad_norm is None else {"maxGradNorm": float(self.max_grad_norm)}
        # A GradScaler sets these two, where it leaves its work to the optimizer.
        if getattr(self, "found_inf", None):
            return None
        if (scale := getattr(self, "grad_scale", None)) is not None:
            options["lossScale"] = float(scale)
        return self._stepper.step(self._groups(), self.state, options, self._takes_sparse)

    def _note(self, report: Report | None) -> None:
        self.grad_norm = norm = None if report is None else report.grad_norm
        self._skips_in_a_row = 0 if math.isfinite(norm or 0) else self._skips_in_a_row + 1
        if self._skips_in_a_row == _SKIPS_TO_WARN:
            what = "steps" if report and report.skipped else "updates of a parameter"
            message = f"gradstep has skipped {_SKIPS_TO_WARN} {what} in a row: the norm is {norm}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def step_in_backward(self, on: bool = True) -> None:
        """From now on, backward() steps each parameter and frees its gradient at once.

        Call step() after it as before. `step_in_backward(False)` goes back to ordinary steps.
        """
        self._check_between_steps("step_in_backward()")
        if self._backward is None:
            self._backward = InBackward(self)
        self._backward.switch(self, on)

    def _check_between_steps(self, call: str) -> None:
        if self._backward is not None:
            self._backward.check_closed(call)

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._check_between_steps("zero_grad()")
        super().zero_grad(set_to_none)

    def state_dict(self) -> StateDict:
        self._check_between_steps("state_dict()")
        return super().state_dict()

    def torch_state_dict(self) -> StateDict:
        """A state_dict() that torch.optim's class loads: 8-bit state becomes floats on the CPU, and
        the further digits of 16-bit parameters are left out."""
        saved = self.state_dict()
        state = dict(saved["state"])
        for packed, group in zip(saved["param_groups"], self.param_groups, strict=True):
            for index, param in zip(packed["params"], group["params"], strict=True):
                if index in state:
                    state[index] = for_pytorch(state[index], param)
        return saved | {"state": state}

    def load_state_dict(self, state_dict: StateDict) -> None:
        """As PyTorch's, but the state takes this optimizer's storage, not the parameter's dtype.

        State that was saved after eval() goes with the weights of eval(), and so leaves the
        optimizer evaluating.
        """
        self._check_between_steps("load_state_dict()")
        # Hooks just around PyTorch's own work hide the state from its casts.
        hidden: StateDict = {}
        old_groups, old_state = self.param_groups, self.state

        def hide(_: torch.optim.Optimizer, final: StateDict) -> StateDict:
            hidden.update(final)
            return final | {"state": {}}

        def put_back(_: torch.optim.Optimizer) -> None:
            groups = self.param_groups
            params: dict[int, Tensor] = {}
            try:
                for saved, old, new in zip(hidden["param_groups"], old_groups, groups, strict=True):
                    params |= dict(zip(saved["params"], new["params"], strict=True))
                    self._complete(new, old)
                    for key in self._inert_keys(new):
                        # Version 0.1.0 saved such keys, and they did nothing there either.
                        if key in self._keywords or "algorithm" in saved:
                            del new[key]
                self._check(0)
                state = self._fitted(
                    {params.get(key, key): each for key, each in hidden["state"].items()}
                )
            finally:
                self.param_groups, self.state = old_groups, old_state
            if not any(group.get(EVAL_WEIGHT) for group in groups):
                self._train(may_be_loaded=True)
            self.param_groups, self.state = groups, state
            self._stepper.stepped_by.clear()

        with (
            self.register_load_state_dict_pre_hook(hide),
            self.register_load_state_dict_post_hook(put_back, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _train(self, may_be_loaded: bool = False) -> None:
        for index, group in enumerate(self.param_groups):
            if group.get(EVAL_WEIGHT):
                leave_eval(self._group(index), self.state, group[EVAL_WEIGHT], may_be_loaded)
                group[EVAL_WEIGHT] = 0.0

    def __getstate__(self) -> dict[str, Any]:
        self._check_between_steps("copying")
        own = {
            "_options",
            "_keywords",
            "_given",
            "_made",
            "max_grad_norm",
            "_step_supports_amp_scaling",
        }
        return super().__getstate__() | {key: vars(self)[key] for key in own & vars(self).keys()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_options" in state:  # load_state_dict() passes only the state and the groups
            self._stepper = Stepper(self._options)

    def _patch_step_function(self) -> None:
        """Has torch.compile run the step as it is, hooks and all: there is nothing in it to trace."""
        super()._patch_step_function()
        kind: Any = type(self)
        if not hasattr(kind.step, "untraced"):
            kind.step = torch.compiler.disable(kind.step)
            kind.step.untraced = True
