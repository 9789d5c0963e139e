"""Steps an optimizer's groups and state as they are now.

The engines are only a cache. If anything but the gradients has changed, they are made afresh.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NoReturn

import torch
from torch import Tensor

from gradstep._library import Error, Report, traits_of
from gradstep.torch._core import Core, Group
from gradstep.torch._distributed import is_flattened, largest_over, local, part_of, sharding_of
from gradstep.torch._engine import Engine, Model
from gradstep.torch._gradients import Member
from gradstep.torch._layout import Layout, repeated_in

State = MutableMapping[Any, Any]
_PLAIN = frozenset({Tensor, torch.nn.Parameter})


class Cores(dict[object, Core]):
    """One for each device and way of sharding, in the order in which parameters first need them."""

    def __init__(self, options: Mapping[str, float]) -> None:
        self._options = options

    def of(self, param: Tensor) -> Core:
        key = local(param).device, sharding_of(param)
        if key not in self:
            self[key] = Core(self._options, *key)
        return self[key]


def refuse_sparse(group: Group) -> NoReturn:
    raise RuntimeError(f"{group.algorithm.title()} does not support sparse gradients")


def merged(reports: Iterable[Report | None]) -> Report | None:
    """Of engines that have each taken their own norm."""
    norms = [report.grad_norm for report in reports if report]
    return Report(math.hypot(*norms)) if norms else None


def each_once(groups: Sequence[Group]) -> Iterator[tuple[int, Group, Tensor]]:
    """The parameters with their places, but for those that are listed again."""
    seen: set[int] = set()
    members = ((group, param) for group in groups for param in group.params)
    for place, (group, param) in enumerate(members):
        if id(param) not in seen:
            seen.add(id(param))
            yield place, group, param


class Engines(dict[Core, Engine]):
    """Those of one arrangement of groups and state."""

    def __init__(
        self, options: Mapping[str, float], state: State, stepped_by: dict[int, str]
    ) -> None:
        """`stepped_by` has, by the id of a parameter, the algorithm that last stepped it."""
        self._cores = Cores(options)
        self._repeated = repeated_in(state)
        self._stepped_by = stepped_by
        #: By algorithm, the state of its whole model and the core that steps it.
        self._models: dict[str, tuple[Core, dict[str, Tensor]]] = {}

    def _model_state(
        self,
        core: Core,
        group: Group,
        param: Tensor,
        layout: Layout,
        fitted: dict[str, Any],
        state: State,
    ) -> dict[str, Tensor]:
        if not any(array.of_model for array in layout.arrays):
            return {}
        if group.algorithm not in self._models:
            self._models[group.algorithm] = core, layout.model_state(fitted, state)
        first, shared = self._models[group.algorithm]
        if core is not first or is_flattened(param):
            raise Error(
                f"{group.algorithm} sums over the whole model, so its parameters must be on one"
                " device, and all or none of them cut by fully_shard over one mesh"
            )
        return shared

    @torch.inference_mode(False)
    @torch.no_grad()
    def take_in(
        self,
        place: int,
        group: Group,
        param: Tensor,
        sparse: bool,
        state: State,
        undo: dict[Tensor, Any],
    ) -> tuple[Engine, Member]:
        """Fits its entries in `state`. If that makes new state, `undo` gets the old entries."""
        core = self._cores.of(param)
        layout = Layout(core, group, param, sparse)
        entries = state.get(param, {})
        old = self._stepped_by.get(id(param), group.algorithm)
        # State that went with a model's, as Prodigy's moments with its d, means nothing without it.
        if old != group.algorithm and (
            layout.missing(entries) or not traits_of(old).steps_tensors_alone
        ):
            entries = {key: entries[key] for key in entries.keys() & {"remainder"}}
            state.pop(param, None)
        self._stepped_by[id(param)] = group.algorithm
        missing = layout.missing(entries)
        if fitted := layout.fitted(entries, group.counts_steps, self._repeated):
            fitted |= self._model_state(core, group, param, layout, fitted, state)
            if missing or not entries:
                undo[param] = dict(entries)
            entries.update(fitted)
            state[param] = entries
            for key in entries.keys() - fitted.keys():
                del entries[key]
        if core not in self:
            self[core] = Engine(core)
        return self[core], self[core].add(place, group, layout, fitted, begun=not missing)


class Stepper:
    def __init__(self, options: Mapping[str, float]) -> None:
        self._options = options
        self._engines: list[Engine] = []
        #: A CUDA graph refers to the tables of those that it has captured.
        self._captured: set[Engine] = set()
        self._kinds: list[object] = []
        #: The places of the parameters that no engine has, and of those with sparse gradients.
        self._outside: list[int] = []
        self._sparse: set[int] = set()
        self._flattened = False
        self.stepped_by: dict[int, str] = {}
        #: Turns the norm of this optimizer's gradients into that of the whole model's.
        self.widen_norm: Callable[[float], float] | None = None

    def _serves(self, grads: list[Any], sparse: set[int]) -> bool:
        """Whether the engines can take these gradients."""
        # All ranks must have the same members, whatever else makes one of them start afresh.
        sharded = (engine.places for engine in self._engines if engine.core.sharding)
        return (
            all(grads[place] is None for place in self._outside)
            and all(grads[place] is not None for place in chain.from_iterable(sharded))
            and all(grads[place] is None for place in self._sparse ^ sparse)
        )

    def _rebuild(
        self, groups: Sequence[Group], state: State, idle: set[int], undo: dict[Tensor, Any]
    ) -> None:
        """Takes in the parameters that have gradients, and the `idle` ones."""
        self._engines, self._kinds, self._outside, self._flattened = [], [], [], False
        engines = Engines(self._options, state, self.stepped_by)
        for place, group, param in each_once(groups):
            if param.grad is None and place not in idle:
                self._outside.append(place)
                continue
            engines.take_in(place, group, param, place in self._sparse, state, undo)
            self._flattened |= is_flattened(param)
        self._engines = list(engines.values())

    def step(
        self,
        groups: Sequence[Group],
        state: State,
        options: Mapping[str, float],
        takes_sparse: bool,
    ) -> Report | None:
        """There is a report if an option takes the norm, unless the step is being captured."""
        values = params = list(chain.from_iterable(group.params for group in groups))
        grads: list[Any] = list(map(attrgetter("grad"), params))
        if not _PLAIN.issuperset(map(type, params)):
            values = list(map(local, params))
            grads = [
                None if g is None else part_of(g, p) for g, p in zip(grads, params, strict=True)
            ]
        sparse = {place for place, grad in enumerate(grads) if grad is not None and grad.is_sparse}
        if sparse and not takes_sparse:
            refuse_sparse(groups[0])

        model = Model(params, values, grads, state)
        kinds = [group.kind() for group in groups]
        current = kinds == self._kinds and all(each.is_current(model) for each in self._engines)
        capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        undo: dict[Tensor, Any] = {}
        try:
            if not (current and self._serves(grads, sparse)):
                if capturing:
                    raise Error("a CUDA graph can capture only a step like the one before it")
                kept = (each.places for each in self._engines if current and not each.core.sharding)
                idle = {place for place in chain.from_iterable(kept) if grads[place] is None}
                self._sparse = sparse | (self._sparse & idle)
                self._rebuild(groups, state, idle, undo)
                for engine in self._engines:
                    engine.seal(model)
                self._kinds = kinds
            if self._flattened and "maxGradNorm" in options:
                raise Error("max_grad_norm would see only this rank's shards; use fully_shard")
            for engine in self._engines:
                for group in groups:
                    engine.core.configure(group)
            in_use = [engine.gradients.bind(grads) for engine in self._engines]
        except BaseException:
            _take_back(state, undo)
            raise
        try:
            report = self._run(model, options, capturing)
        finally:
            del in_use
            stepped = [param for param, grad in zip(params, grads, strict=True) if grad is not None]
            torch.autograd.graph.increment_version(stepped)
        if report and report.skipped:
            _take_back(state, undo)
        return report

    def _run(self, model: Model, options: Mapping[str, float], capturing: bool) -> Report | None:
        engines = [
            each for each in self._engines if any(model.grads[i] is not None for i in each.places)
        ]
        self._captured.update(engines if capturing else ())
        widen = self.widen_norm if "maxGradNorm" in options else None
        if options and (len(engines) > 1 or widen):
            reports = [each.step(model, {**options, "normOnly": True}, True) for each in engines]
            norm = math.hypot(*(report.grad_norm for report in reports if report))
            # The gradients of tensors that are not sharded may differ from rank to rank.
            for sharding in filter(None, (each.core.sharding for each in engines)):
                norm = largest_over(sharding, norm)
            options = {**options, "gradNorm": widen(norm) if widen else norm}
        reports = [
            each.step(model, options, not capturing and (bool(options) or each.core.clips))
            for each in engines
        ]
        return reports[-1] if options and reports else merged(reports)


def _take_back(state: State, before: Mapping[Tensor, Any]) -> None:
    """Removes state that was made for a step which then did not happen."""
    for param, entries in before.items():
        state[param] = entries
        if not entries:
            del state[param]
