"""Takes a step one parameter at a time. As in a whole step, the engines are only a cache."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradstep._library import Error, Report, setting_list
from gradstep.torch._core import Group
from gradstep.torch._distributed import is_distributed, local, part_of
from gradstep.torch._engine import Engine, Model
from gradstep.torch._gradients import Member
from gradstep.torch._stepper import Engines, State, each_once, merged, refuse_sparse
from gradstep.torch._survey import survey


class _Lent(NamedTuple):
    engine: Engine
    member: Member
    #: Where its tensors lay, and whether its gradient was sparse.
    found: object


class OpenStep:
    """From the first gradient of a step until optimizer.step()."""

    def __init__(self, groups: Sequence[Group], state: State) -> None:
        self.groups, self.state = groups, state
        self.members = {id(param): (place, group) for place, group, param in each_once(groups)}
        self.used = [(group.kind(), group.settings) for group in groups]
        self._params = list(chain.from_iterable(group.params for group in groups))
        self.updated: set[int] = set()
        #: The engines that have begun it, each with the stream of its latest update.
        self.streams: dict[Engine, Any] = {}
        self.reports: list[Report | None] = []
        self._passes: dict[int, weakref.ref[Callable[[], None]]] = {}

    def model(self) -> Model:
        return Model(self._params, list(map(local, self._params)), [], self.state)

    def watch_pass(self) -> None:
        """Autograd calls this function back if the pass succeeds, and otherwise drops it."""
        passes, number = self._passes, torch._C._current_graph_task_id()
        if number != -1 and number not in passes:

            def succeeded() -> None:
                del passes[number]

            passes[number] = weakref.ref(succeeded)
            torch.autograd.Variable._execution_engine.queue_callback(succeeded)

    def has_failed(self) -> bool:
        return any(callback() is None for callback in self._passes.values())


class Updater:
    def __init__(
        self, options: Mapping[str, float], stepped_by: dict[int, str], takes_sparse: bool
    ) -> None:
        self._options, self._stepped_by, self._takes_sparse = options, stepped_by, takes_sparse
        self.open: OpenStep | None = None
        self._engines = Engines(options, {}, stepped_by)
        self._lent: dict[int, _Lent] = {}
        self._kinds: list[object] = []

    def begin(self, groups: Sequence[Group], state: State) -> OpenStep:
        step = OpenStep(groups, state)
        kinds, model = [kind for kind, _ in step.used], step.model()
        if kinds != self._kinds or not all(
            each.is_current(model) for each in self._engines.values()
        ):
            self._start_afresh(step)
        self._kinds, self.open = kinds, step
        return step

    def update(self, step: OpenStep, param: Tensor) -> None:
        if id(param) not in step.members:
            return
        grad, param.grad = param.grad, None
        if grad is None:
            raise Error("another hook has taken the gradient; does another optimizer step it too?")
        if id(param) in step.updated:
            raise Error(
                "a parameter has a second gradient before optimizer.step(), but was stepped by the"
                " first. To accumulate gradients, turn step_in_backward() on for the last pass"
                " alone. To share weights between checkpoints, pass use_reentrant=False. If another"
                " optimizer has replaced this one, call this one's step_in_backward(False)"
            )
        if grad.is_sparse and not self._takes_sparse:
            refuse_sparse(step.groups[0])
        grad = part_of(grad, param) if is_distributed(grad) else grad
        engine, member, _ = self._lend(step, param, grad.is_sparse)
        self._enter(step, engine)
        step.updated.add(id(param))
        try:
            engine.update(member, local(param), grad)
        finally:
            torch.autograd.graph.increment_version(param)

    def end(self) -> Report | None:
        step, self.open = self.open, None
        if step is None:
            return None
        self._end_engines(step)
        model = step.model()
        for engine in self._engines.values():
            engine.seal(model)
        return merged(step.reports)

    def _lend(self, step: OpenStep, param: Tensor, sparse: bool) -> _Lent:
        """Other hooks may have moved the parameter or its state since the step began."""

        def find(member: Member) -> object:
            entries = step.state.get(param, {})
            found = survey([local(param), *(local(entries.get(key)) for key in member.keys)])
            return found and (found, sparse)

        place, group = step.members[id(param)]
        if (lent := self._lent.get(place)) is not None:
            if lent.found is not None and find(lent.member) == lent.found:
                return lent
            self._start_afresh(step)
        engine, member = self._engines.take_in(place, group, param, sparse, step.state, {})
        self._lent[place] = _Lent(engine, member, find(member))
        return self._lent[place]

    def _enter(self, step: OpenStep, engine: Engine) -> None:
        """An engine's updates share its scratch memory, so they follow one another on a GPU."""
        device = engine.core.device
        stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        if engine not in step.streams:
            for group in step.groups:
                engine.core.configure(group)
            engine.core.call("begin_step", setting_list({}))
        elif stream is not None and stream != step.streams[engine]:
            stream.wait_stream(step.streams[engine])
        step.streams[engine] = stream

    def _end_engines(self, step: OpenStep) -> None:
        for engine in list(step.streams):
            self._enter(step, engine)
            del step.streams[engine]
            report = Report() if engine.core.clips else None
            engine.core.call("end_step", report and byref(report))
            step.reports.append(report)

    def _start_afresh(self, step: OpenStep) -> None:
        self._end_engines(step)
        self._engines, self._lent = Engines(self._options, step.state, self._stepped_by), {}
