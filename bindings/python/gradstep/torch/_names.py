"""PyTorch's names for gradstep's settings."""

import functools
import re
from collections.abc import Mapping
from typing import Any

from gradstep._library import Error, algorithms, default_settings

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
    return keys | {snake_case(name): (name,) for name in settings if name not in taken}


def defaults_of(algorithm: str) -> dict[str, Any]:
    settings = default_settings(algorithm)
    defaults: dict[str, Any] = {}
    for key, names in keys_of(algorithm).items():
        values = tuple(settings[name] for name in names)
        defaults[key] = None if key == "adjust_lr_fn" else values if len(names) > 1 else values[0]
    return defaults


def settings_of(algorithm: str, group: Mapping[str, Any]) -> dict[str, float]:
    settings: dict[str, float] = {}
    for key, names in keys_of(algorithm).items():
        if key not in group:
            continue
        given = group[key]
        if key == "adjust_lr_fn":
            if given not in _ADJUSTMENTS:
                raise Error(f"gradstep does not support adjust_lr_fn={given!r}")
            given = _ADJUSTMENTS[given]
        values = given if len(names) > 1 else (given,)
        if not hasattr(values, "__len__") or len(values) != len(names):
            raise Error(f"{key} of {algorithm} must be {len(names)} numbers, but is {given!r}")
        for name, value in zip(names, values, strict=True):
            settings[name] = 0.0 if value is None and name == "epsilon1" else float(value)
    return settings


@functools.cache
def foreign_keys(algorithm: str) -> frozenset[str]:
    """Those that only other algorithms have."""
    return frozenset(key for other in algorithms() for key in keys_of(other)).difference(
        keys_of(algorithm)
    )
