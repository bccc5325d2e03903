"""The batch of scans that every reader gives and every method takes."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from injflow.core.arrays import Shape
from injflow.core.errors import InputError, dimensions
from injflow.physics.noise import NoiseModel
from injflow.physics.operators import Operator

if TYPE_CHECKING:
    import torch
    from deepinv.physics import LinearPhysics
    from torch import Tensor

_STRAY_SIGNAL = 8.0
"""In standard deviations of the noise, which all but never reaches it. Noise where nothing was measured is harmless,
but signal there means that the mask is not the one that was used."""


class _CpuByDefault:
    """A dataclass's field for a device. Scans are read, checked and stored without torch until it is asked for."""

    def __get__(self, batch: object, owner: type) -> torch.device:
        if batch is None:
            return cast("torch.device", None)
        import torch

        return vars(batch)["device"] or torch.device("cpu")

    def __set__(self, batch: object, device: torch.device | None) -> None:
        vars(batch)["device"] = device


@dataclass(frozen=True)
class ScanBatch:
    """y = gain·A x + noise, for each of B images x. y is (B, …), in the scanner's units. An unknown gain is None.

    It holds plain arrays. `device` is where `physics` and `each` make their tensors.
    """

    y: np.ndarray
    noise: NoiseModel
    operator: Operator
    gain: float | None = 1.0
    device: _CpuByDefault = _CpuByDefault()
    doubts: tuple[str, ...] = ()
    """Why the operator or the noise may not be the scanner's, in sentences. Each keeps the images from `trusted`."""

    def __post_init__(self) -> None:
        y, operator = self.y, self.operator
        if not operator.image_shape:
            # It states no shapes, so `each` checks it against y by applying it.
            _broadcast(self.noise_std, y.shape)
            return
        check_measurement_shape(y.shape, operator)
        if operator.image_count not in (None, len(y)):
            raise InputError(f"/operator describes {operator.image_count} images, but /y has {len(y)}.")
        if self.gain == 0:
            raise InputError("the operator's gain is 0.")
        if _has_stray_signal(y, _broadcast(self.noise_std, y.shape), operator.measured):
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
        if self.operator.image_shape:
            return self.operator.image_shape
        import torch

        return tuple(self.physics.A_adjoint(torch.tensor(self.y).to(self.device)).shape[1:])

    def to(self, device: torch.device) -> ScanBatch:
        if device == self.device:
            return self
        # Not `replace`, which would check the arrays again.
        other = copy.copy(self)
        vars(other).pop("physics", None)
        object.__setattr__(other, "device", device)
        return other

    def each(self, shape: Shape, like: Tensor) -> Iterator[tuple[Tensor, Tensor, LinearPhysics]]:
        """Each scan's y (1, …), its noise's standard deviation (1, …), and its A for any number of images of `shape`.

        They are on the device of `like` and at its precision, and a known gain is divided out. Scans that share an
        operator get the same object.
        """
        import torch

        from injflow.physics.adapters import for_each_image, moved
        from injflow.physics.operators.mri_physics import for_channels

        y, noise_std = torch.tensor(self.y, device="cpu"), self.noise_std
        if self.gain is not None and self.gain != 1:
            y, noise_std = y / self.gain, noise_std / abs(self.gain)
        probe = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0), device="cpu").to(like)
        operators = for_each_image(for_channels(moved(self.physics, probe), shape[0]), y, probe)
        dtype = like.dtype.to_complex() if y.is_complex() else like.dtype
        levels = torch.tensor(noise_std, dtype=torch.float32).expand(y.shape)
        for row, std, physics in zip(y.split(1), levels.split(1), operators, strict=True):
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


def _has_stray_signal(y: np.ndarray, noise_std: np.ndarray, measured: np.ndarray) -> bool:
    # Nearly every scan is exactly zero there, which is far quicker to see.
    if measured.all() or not ((y != 0) & ~measured).any():
        return False
    return bool(((np.abs(y) > _STRAY_SIGNAL * noise_std + 1e-5 * np.abs(y).max()) & ~measured).any())


def _broadcast(noise_std: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if (noise_std < 0).any():
        raise InputError(f"noise_std is negative ({noise_std.min():g}).")
    try:
        return np.broadcast_to(noise_std, shape)
    except ValueError:
        raise InputError(
            f"noise_std is {dimensions(noise_std.shape)}, which does not broadcast to y's {dimensions(shape)}."
        ) from None
