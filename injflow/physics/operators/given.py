"""A deepinv operator that a caller passes from Python."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

from injflow.physics.adapters import on_device
from injflow.physics.operators.base import Operator

if TYPE_CHECKING:
    from deepinv.physics import LinearPhysics


class Given(Operator):
    """It is known only by what it does. So it states no `image_shape`, has no parts, and no file can hold it."""

    kind = "given"
    threaded = False

    def __init__(self, physics: LinearPhysics) -> None:
        super().__init__((), np.empty(0))
        self._physics = physics

    def parts(self) -> dict[str, np.ndarray]:
        return {}

    def describe(self) -> dict[str, str]:
        return {}

    def physics(self, device: torch.device) -> LinearPhysics:
        return on_device(self._physics, device)
