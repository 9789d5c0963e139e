"""Keeps engines in line with an optimizer's groups and state, and steps them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gradstep._library import DLTensor, Error, Report
from gradstep.torch._engine import Engine
from gradstep.torch._routine import Routine
from gradstep.torch._slot import Group, Slot

State = defaultdict[Tensor, Any]
#: From eval() to train(), this key of a parameter's state has the values that eval() replaced.
_TRAINING = "training"


def was_evaluating(state: Mapping[Any, Any]) -> bool:
    return any(isinstance(entries, Mapping) and _TRAINING in entries for entries in state.values())


class Stepper:
    """A parameter is added at its first gradient, with whatever `state` has for it.

    If it changes in any way but by moving, or its entry in `state` is replaced, it is taken out,
    and comes in again the same way. So `state` is all that is ever saved or copied.
    """

    def __init__(self, options: Mapping[str, float]) -> None:
        self._options = options
        self._state: State = defaultdict(dict)
        #: Whether `state` has been read since the last step, and whether it ever has.
        self._exposed = self._handed_out = False
        self._routine: Routine | None = None
        self._slots: dict[int, Slot] = {}
        self._engines: dict[torch.device, Engine] = {}
        self._names_given: set[bytes] = set()
        self._engines_evaluate = False

    @property
    def state(self) -> State:
        if not self._exposed:
            for slot in self._slots.values():
                self._expose(slot)
        self._exposed = self._handed_out = True
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        self._state = state
        self._exposed = True
        self._handed_out |= bool(self._slots or state)

    def state_bytes(self) -> int:
        return sum(engine.state_bytes() for engine in self._engines.values())

    def _expose(self, slot: Slot) -> None:
        if entries := self._state.get(slot.param):
            slot.expose(entries)

    def _remove(self, slot: Slot) -> None:
        self._expose(slot)
        slot.engine.call("remove", slot.name)
        del self._slots[id(slot.param)]
        self._names_given.remove(slot.name)

    def _put(self, param: Tensor, entries: dict[str, Any]) -> None:
        if entries:
            self._state[param] = entries

    def _follow_state(self) -> None:
        for slot in list(self._slots.values()):
            entries = self._state.get(slot.param, {})
            if slot.is_shown_by(entries):
                self._put(slot.param, slot.conceal(entries))
            else:
                self._remove(slot)
        self._exposed = False

    def _follow_params(self, groups: Sequence[Group]) -> list[Slot]:
        """Returns the slots that stay."""
        staying: dict[int, Slot] = {}
        for kind, _, params in groups:
            for param in params:
                slot = self._slots.get(id(param))
                if (
                    slot is not None
                    and slot.kind == kind
                    and slot.is_as_added()
                    and (slot.address == param.data_ptr() or slot.follow())
                ):
                    staying[id(param)] = slot
        for key in self._slots.keys() - staying.keys():
            self._remove(self._slots[key])
        return list(staying.values())

    def _add(self, group: Group, param: Tensor, index: int) -> Slot:
        if param.device not in self._engines:
            self._engines[param.device] = Engine(param.device, self._options)
        engine = self._engines[param.device]
        engine.configure(group.kind.group, group.kind.algorithm, group.settings)
        # Stochastic rounding's noise goes by the name, which so repeats after a resume.
        name = b"%d" % index
        while name in self._names_given:
            name += b"'"
        entries = self._state.get(param, {})
        try:
            slot = Slot(engine, name, param, group.kind, entries)
        except MemoryError:
            torch.cuda.empty_cache()  # state is not PyTorch's, whose cache may hold all memory
            slot = Slot(engine, name, param, group.kind, entries)
        self._slots[id(param)] = slot
        self._names_given.add(name)
        self._put(param, slot.publish(entries))
        return slot

    def _add_new(self, groups: Sequence[Group], with_state: bool) -> list[Slot]:
        members = [(group, param) for group in groups for param in group.params]
        added = [
            self._add(group, param, index)
            for index, (group, param) in enumerate(members)
            if id(param) not in self._slots
            and (self._state.get(param) if with_state else param.grad is not None)
        ]
        # The noise also goes by the engine's own count, which would repeat after a load.
        for engine in {slot.engine for slot in added}:
            own = [slot for slot in self._slots.values() if slot.engine is engine]
            if engine.raise_step_count(max(slot.steps for slot in own)):
                for slot in own:
                    slot.restore_count()
        return added

    def _prepare(self, groups: Sequence[Group]) -> list[Slot]:
        self._routine = None
        self._follow_state()
        slots = self._follow_params(groups)
        self._configure(groups)
        return slots

    def _configure(self, groups: Sequence[Group]) -> None:
        for engine in self._engines.values():
            for kind, settings, _ in groups:
                engine.configure(kind.group, kind.algorithm, settings)

    def _bind(self, slots: Sequence[Slot], seen: set[int], in_use: list[Tensor]) -> list[Slot]:
        """Passes on the gradients that have moved. Returns the slots that have one."""
        active: list[Slot] = []
        moved: list[tuple[Slot, DLTensor | None, int | None]] = []
        for slot in slots:
            grad = slot.param.grad
            if grad is None:
                if slot.grad_address is not None:
                    moved.append((slot, None, None))
                continue
            active.append(slot)
            if (
                slot.is_plain
                and grad.layout is torch.strided
                and grad.dtype is slot.dtype
                and grad.shape == slot.shape
                and grad.stride() == slot.strides
                and not grad.is_neg()
                and (address := grad.data_ptr()) not in seen
            ):
                seen.add(address)
                if address != slot.grad_address:
                    slot.grad.data = address
                    moved.append((slot, slot.grad, address))
            else:
                slot.load_copy()
                slot.grad_address = -1
                if slot.is_table:
                    slot.set_rows(grad, seen, in_use)
                else:
                    moved.append((slot, slot.dense_gradient(grad, in_use), -1))

        for slot, _, _ in moved:
            slot.grad_address = -1  # unknown, should the call fail part of the way
        for engine in self._engines.values():
            own = [change for change in moved if change[0].engine is engine]
            engine.set_grads([change[0].name for change in own], [change[1] for change in own])
        for slot, _, bound in moved:
            slot.grad_address = bound
        return active

    def _bind_all(self, groups: Sequence[Group], in_use: list[Tensor]) -> list[Slot]:
        # In this order, since an allocator may have given an old address to any other tensor.
        seen: set[int] = set()
        active = self._bind(self._prepare(groups), seen, in_use)
        active += self._bind(self._add_new(groups, with_state=False), seen, in_use)
        slots = list(self._slots.values())
        one_engine = len({slot.engine for slot in slots}) == 1
        if active and one_engine and not in_use and not any(slot.is_table for slot in slots):
            self._routine = Routine(
                groups, self._state if self._handed_out else None, slots, active
            )
        return active

    def step(
        self, groups: Sequence[Group], options: Mapping[str, float], check: Callable[[], None]
    ) -> Report | None:
        """`check` may refuse gradients, and is spared those that are like the last step's."""
        in_use: list[Tensor] = []
        if self._routine and not self._exposed and self._routine.bind(groups):
            self._configure(groups)
            active = self._routine.active
        else:
            check()
            active = self._bind_all(groups, in_use)

        engines = {slot.engine for slot in active}
        if len(engines) > 1 and "maxGradNorm" in options:
            raise Error("max_grad_norm needs all parameters on one device")
        report = None
        for engine in engines:
            report = engine.step(options)
        if report is not None and report.skipped:
            return report

        for slot in active:
            slot.steps += 1
            slot.count[0] = slot.steps
            if slot.copy is not None:
                slot.store_copy()
        if self._routine is None:
            for slot in self._slots.values():
                # A table counts every step, but PyTorch only those with a gradient.
                if slot.is_table and slot.grad_address is None:
                    slot.restore_count()
        torch.autograd.graph.increment_version([slot.param for slot in active])
        return report

    def eval(self, groups: Sequence[Group]) -> None:
        slots = self._prepare(groups)
        for slot in slots:
            slot.engine.set_grads([slot.name], [None])  # its memory may have been freed
            slot.grad_address = None
        for slot in slots + self._add_new(groups, with_state=True):
            slot.load_copy()
        self._switch("eval")
        for slot in self._slots.values():
            if _TRAINING in slot.engine.state_names(slot.name):
                self._state[slot.param] = self._state[slot.param] | {
                    _TRAINING: slot.view(_TRAINING)
                }

    def train(self, groups: Sequence[Group]) -> None:
        if not self._engines_evaluate:
            self._repeat_eval(groups)
        for slot in self._slots.values():
            if not slot.is_as_added() or not slot.follow():
                raise Error("a parameter has changed its type, shape or device since eval()")
            slot.load_copy()
        self._switch("train")
        for param, entries in self._replaced().items():
            # A state_dict may hold the old entries, so they are not changed.
            self._state[param] = {key: entries[key] for key in entries if key != _TRAINING}

    def _replaced(self) -> dict[Tensor, dict[str, Any]]:
        return {key: each for key, each in self._state.items() if was_evaluating({key: each})}

    def _repeat_eval(self, groups: Sequence[Group]) -> None:
        """Brings the engines to where they were when the state was saved.

        Where the parameters hold neither set of that state's weights, train() keeps them.
        """
        trained = {param: each[_TRAINING] for param, each in self._replaced().items()}
        held = {param: param.detach().clone() for param in trained}
        try:
            for param, values in trained.items():
                param.copy_(values)
            self.eval(groups)
            for param, values in trained.items():
                held[param] = held[param].where(held[param] != values.to(param), param)
        finally:
            for param, values in held.items():
                param.copy_(values)

    def _switch(self, function: str) -> None:
        for engine in self._engines.values():
            engine.call(function)
        self._engines_evaluate = function == "eval"
        for slot in self._slots.values():
            slot.store_copy()
        torch.autograd.graph.increment_version([slot.param for slot in self._slots.values()])
