"""The batch of scans that every reader gives and every method takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from injflow.core.arrays import Shape
from injflow.core.errors import InputError, dimensions
from injflow.physics.adapters import for_each_image, moved
from injflow.physics.noise import NoiseModel
from injflow.physics.operators import Operator
from injflow.physics.operators.given import Given

if TYPE_CHECKING:
    from deepinv.physics import LinearPhysics

_STRAY_SIGNAL = 8.0
"""In standard deviations of the noise, which all but never reaches it. Noise where nothing was measured is harmless,
but signal there means that the mask is not the one that was used."""


@dataclass(frozen=True)
class ScanBatch:
    """y = gain·A x + noise, for each of B images x. y is (B, …), in the scanner's units. An unknown gain is None.

    It holds plain arrays. `device` is where `physics` and `each` make their tensors.
    """

    y: np.ndarray
    noise: NoiseModel
    operator: Operator
    gain: float | None = 1.0
    device: torch.device = torch.device("cpu")  # noqa: RUF009  (a device is immutable)

    def __post_init__(self) -> None:
        y, operator = self.y, self.operator
        if isinstance(operator, Given):
            # It states no shapes, so `each` checks it against y by applying it.
            _broadcast(self.noise_std, y.shape)
            return
        check_measurement_shape(y.shape, operator)
        if operator.image_count not in (None, len(y)):
            raise InputError(f"/operator describes {operator.image_count} images, but /y has {len(y)}.")
        if self.gain == 0:
            raise InputError("the operator's gain is 0.")
        noise_std = _broadcast(self.noise_std, y.shape).numpy()
        rounding = 1e-5 * np.abs(y).max()
        if ((np.abs(y) > _STRAY_SIGNAL * noise_std + rounding) & ~operator.measured).any():
            raise InputError(
                "/y holds signal where the mask says that nothing was measured.\n"
                "Check that the mask is not inverted, transposed or shifted, and set y to zero outside it."
            )

    def __len__(self) -> int:
        return len(self.y)

    @property
    def noise_std(self) -> np.ndarray:
        """The noise's standard deviation, in y's units. It broadcasts to y."""
        return self.noise.std(self.y)

    @cached_property
    def physics(self) -> LinearPhysics:
        """A, for the whole batch."""
        return self.operator.physics(self.device)

    @cached_property
    def image_shape(self) -> Shape:
        """(C, H, W), as the operator states it, or else as its adjoint gives it."""
        return self.operator.image_shape or tuple(
            self.physics.A_adjoint(torch.tensor(self.y).to(self.device)).shape[1:]
        )

    def to(self, device: torch.device) -> ScanBatch:
        return self if device == self.device else replace(self, device=device)

    def each(self, shape: Shape, like: Tensor) -> Iterator[tuple[Tensor, Tensor, LinearPhysics]]:
        """Each scan's y (1, …), its noise's standard deviation (1, …), and its A for any number of images of `shape`.

        They are on the device of `like` and at its precision, and a known gain is divided out. Scans that share an
        operator get the same object.
        """
        from injflow.physics.operators.mri_physics import for_channels

        y, noise_std = torch.tensor(self.y, device="cpu"), self.noise_std
        if self.gain is not None and self.gain != 1:
            y, noise_std = y / self.gain, noise_std / abs(self.gain)
        probe = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0), device="cpu").to(like)
        operators = for_each_image(for_channels(moved(self.physics, probe), shape[0]), y, probe)
        dtype = like.dtype.to_complex() if y.is_complex() else like.dtype
        for row, std, physics in zip(y.split(1), _broadcast(noise_std, y.shape).split(1), operators, strict=True):
            yield row.to(like.device, dtype), std.to(like), physics


def check_measurement_shape(shape: tuple[int, ...], operator: Operator) -> None:
    """Raise an `InputError` unless `shape` is that of one or more of the operator's measurements."""
    if shape[1:] != operator.measurement_shape:
        raise InputError(
            f"/y is {dimensions(shape)}, but this {operator.kind} operator gives "
            f"B×{dimensions(operator.measurement_shape)}."
        )
    if shape[0] == 0:
        raise InputError("/y holds no measurements.")


def _broadcast(noise_std: np.ndarray, shape: tuple[int, ...]) -> torch.Tensor:
    if (noise_std < 0).any():
        raise InputError(f"noise_std is negative ({noise_std.min():g}).")
    try:
        return torch.tensor(noise_std, dtype=torch.float32).expand(shape)
    except RuntimeError:
        raise InputError(
            f"noise_std is {dimensions(noise_std.shape)}, which does not broadcast to y's {dimensions(shape)}."
        ) from None
