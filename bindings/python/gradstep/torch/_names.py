"""PyTorch's names for gradstep's settings."""

import functools
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from gradstep._library import Error, algorithms, default_settings, traits_of

# The first that fits counts. Any other setting is the same words in snake_case.
_KEYS = (
    ("lr", ("learningRate",)),
    ("betas", ("beta1", "beta2")),
    ("eps", ("epsilon",)),
    ("eps", ("epsilon1", "epsilon2")),
    ("lr_decay", ("learningRateDecay",)),
    ("ns_steps", ("iterations",)),
    ("ns_coefficients", ("a", "b", "c")),
    ("adjust_lr_fn", ("matchAdamW",)),
)
_ADJUSTMENTS = {None: 0, "original": 0, "match_rms_adamw": 1}
# Those for which None stands for 0, and so for a value that the algorithm works out.
_MAY_BE_NONE = ("epsilon1", "beta3")
# Muon's coefficients for each iteration, which ns_coefficients gives if it is a list of triples.
_LISTED = re.compile(r"[abc]\d+")
#: An option of each of a group's parameters, and no setting of its algorithm.
MATRICES = "matrices"
#: Keys that neither PyTorch's classes nor older files have.
BEYOND_PYTORCH = frozenset({"cautious", "cautious_decay", "polar_express", MATRICES})


def snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def camel_case(name: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), name)


@functools.cache
def keys_of(algorithm: str) -> Mapping[str, tuple[str, ...]]:
    """The keys of a parameter group, each with the settings that it stands for."""
    settings = default_settings(algorithm)
    keys = {key: names for key, names in _KEYS if all(name in settings for name in names)}
    taken = {name for names in keys.values() for name in names}
    taken.update(_listed_of(algorithm))
    keys |= {snake_case(name): (name,) for name in settings if name not in taken}
    return keys | ({MATRICES: ()} if traits_of(algorithm).takes_matrices else {})


@functools.cache
def _listed_of(algorithm: str) -> tuple[str, ...]:
    return tuple(filter(_LISTED.fullmatch, default_settings(algorithm)))


def defaults_of(algorithm: str) -> dict[str, Any]:
    settings = default_settings(algorithm)
    defaults: dict[str, Any] = {}
    for key, names in keys_of(algorithm).items():
        values = tuple(settings[name] for name in names)
        defaults[key] = (
            None if key in ("adjust_lr_fn", MATRICES) else values if len(names) > 1 else values[0]
        )
    return defaults


def _is_nested(given: Any) -> bool:
    if hasattr(given, "ndim"):
        return bool(given.ndim > 1)
    return isinstance(given, Sequence) and any(
        isinstance(each, Sequence) or getattr(each, "ndim", 0) for each in given
    )


def _listed_settings(algorithm: str, triples: Any) -> dict[str, float]:
    names = _listed_of(algorithm)
    if 3 * len(triples) > len(names) or not all(
        hasattr(each, "__len__") and len(each) == 3 for each in triples
    ):
        raise Error(
            f"ns_coefficients must be 3 numbers, or up to {len(names) // 3} such triples, but is {triples!r}"
        )
    return dict(zip(names, map(float, chain.from_iterable(triples)), strict=False))


def settings_of(algorithm: str, group: Mapping[str, Any]) -> dict[str, float]:
    settings = dict.fromkeys(_listed_of(algorithm), 0.0)
    for key, names in keys_of(algorithm).items():
        if key not in group or key == MATRICES:
            continue
        given = group[key]
        if key == "ns_coefficients" and _is_nested(given):
            settings |= _listed_settings(algorithm, given)
            given = [default_settings(algorithm)[name] for name in names]
        if key == "adjust_lr_fn":
            if given not in _ADJUSTMENTS:
                raise Error(f"gradstep does not support adjust_lr_fn={given!r}")
            given = _ADJUSTMENTS[given]
        values = given if len(names) > 1 else (given,)
        if not hasattr(values, "__len__") or len(values) != len(names):
            raise Error(f"{key} of {algorithm} must be {len(names)} numbers, but is {given!r}")
        for name, value in zip(names, values, strict=True):
            settings[name] = 0.0 if value is None and name in _MAY_BE_NONE else float(value)
    return settings


@functools.cache
def foreign_keys(algorithm: str) -> frozenset[str]:
    """Those that only other algorithms have."""
    return frozenset(key for other in algorithms() for key in keys_of(other)).difference(
        keys_of(algorithm)
    )
