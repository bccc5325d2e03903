"""What inference asks of a model of the noise."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self, TypeGuard

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor, nn


class NoiseModel(ABC):
    """The noise e in y = A x + e. Inference takes it as e ~ N(0, diag σ²), with the σ that `std` gives."""

    @classmethod
    @abstractmethod
    def from_deepinv(cls, model: nn.Module, y: Tensor) -> Self | None:
        """The equivalent of a deepinv noise model for the measurements y (B, …), or None if it is of another kind."""

    @abstractmethod
    def std(self, y: np.ndarray) -> np.ndarray:
        """σ, in y's units, as an array that broadcasts to y. For complex y, that of each real and imaginary part."""


def is_deepinv(model: nn.Module, name: str) -> TypeGuard[Any]:
    """Whether `model` is of that class of `deepinv.physics`. Only a caller who has loaded deepinv has such a model."""
    import deepinv

    return isinstance(model, getattr(deepinv.physics, name))
