"""Fused optimizer steps. PyTorch's optimizers are in `gradstep.torch`."""

from gradstep._library import Error

__all__ = ["Error"]
