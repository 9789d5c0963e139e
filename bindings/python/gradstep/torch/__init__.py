"""Drop-in replacements for torch.optim's classes, and `Optimizer` for all that they lack."""

import torch

from gradstep._library import algorithms
from gradstep.torch._drop_ins import (
    SGD,
    Adadelta,
    Adafactor,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    NAdam,
    RAdam,
    RMSprop,
)
from gradstep.torch._general import Optimizer
from gradstep.torch._recipe import muon_groups

__all__ = [
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "algorithms",
    "muon_groups",
]

if hasattr(torch.optim, "Muon"):
    from gradstep.torch._drop_ins import Muon

    __all__ += ["Muon"]
