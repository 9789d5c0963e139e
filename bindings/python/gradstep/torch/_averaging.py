"""eval() and train(), for algorithms whose state leads from the weights to their average."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from gradstep.torch._core import Core, Group
from gradstep.torch._distributed import local, part_of, placed_like
from gradstep.torch._layout import Entries, numbers_in
from gradstep.torch._names import snake_case
from gradstep.torch._stepper import State, each_once
from gradstep.torch._tensors import as_real, convert

#: A group's key for the multiple of that state which eval() has added to the weights, or else 0.
EVAL_WEIGHT = "eval_weight"
#: From eval() to train(), this key of a parameter's state has the values that eval() replaced.
TRAINING = "training"


def lead_of(algorithm: str, settings: Mapping[str, float]) -> tuple[str, float]:
    """That state's key and the multiple to add, which is 0 if the algorithm has none."""
    group = Group(b"trial", algorithm, settings, {}, True, ())
    for plan in Core({}, torch.device("cpu")).plan(group, torch.float32, (1, 1), {}):
        if plan.eval_weight:
            return snake_case(plan.torch_name.decode()), plan.eval_weight
    return "", 0.0


@functools.cache
def has_lead(algorithm: str) -> bool:
    return lead_of(algorithm, {})[1] != 0


def _stepped(group: Group, state: State, key: str) -> Iterator[tuple[Tensor, Tensor, Entries]]:
    for _, _, param in each_once([group]):
        if key in (entries := state.get(param, {})):
            yield param, as_real(local(param)), entries


def _led(values: Tensor, entries: Entries, key: str, weight: float) -> Tensor:
    """The values, with all their digits, plus that multiple of the state."""
    lead = as_real(local(entries[key])).to(values.device)
    wide = values
    if "remainder" in entries and values.element_size() == 2:
        remainder = numbers_in(entries["remainder"], torch.int16).to(values.device)
        wide = torch.empty(values.shape, dtype=torch.float32, device=values.device)
        convert([wide], [values, remainder])
    return (wide + weight * lead).to(values.dtype)


def enter_eval(group: Group, state: State) -> float:
    """Returns the group's EVAL_WEIGHT."""
    key, weight = lead_of(group.algorithm, group.settings)
    members = list(_stepped(group, state, key))
    with torch.inference_mode(False), torch.no_grad():
        # The copies come first, so that running out of memory changes nothing.
        copies = [values.clone() for _, values, _ in members]
        for (param, values, entries), copy in zip(members, copies, strict=True):
            values.copy_(_led(copy, entries, key, weight))
            # A state_dict may hold the old entries, so they are not changed.
            state[param] = {**entries, TRAINING: placed_like(copy, param)}
            torch.autograd.graph.increment_version(param)
    return weight if members else 0.0


def leave_eval(group: Group, state: State, weight: float, may_be_loaded: bool) -> None:
    """If `may_be_loaded`, a tensor with any edit is taken to have been written as a whole."""
    key, _ = lead_of(group.algorithm, group.settings)
    with torch.inference_mode(False), torch.no_grad():
        for param, values, old in _stepped(group, state, key):
            entries: dict[str, Any] = {name: old[name] for name in old if name != TRAINING}
            if TRAINING not in old:
                # torch.distributed.checkpoint loads only the keys that a fresh optimizer has.
                values.copy_(_led(values, old, key, -weight))
            else:
                training = part_of(old[TRAINING], param).to(values)
                edited = (values != _led(training, old, key, weight)) & (values != training)
                edited |= edited.any() & may_be_loaded
                values.copy_(values.where(edited, training))
                for name in entries.keys() & {key, "remainder"} if edited.any() else ():
                    entries[name] = restarted = placed_like(local(old[name]).clone(), old[name])
                    numbers = numbers_in(restarted, torch.float32 if name == key else torch.int16)
                    numbers.masked_fill_(edited.to(numbers.device), 0)
            state[param] = entries
            torch.autograd.graph.increment_version(param)
