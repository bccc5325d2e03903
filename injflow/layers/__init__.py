"""The layers of Eq. 1. `InjectiveReLU` is public; a stack of any of them is described by an architecture."""

from injflow.layers.relu import InjectiveReLU

__all__ = ["InjectiveReLU"]
