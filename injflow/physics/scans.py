"""Measurements with the operator that made them, and their simulation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from injflow.core.errors import InputError, dimensions
from injflow.core.limits import check_array_shape
from injflow.core.settings import SimulateSettings
from injflow.physics.operators import OPERATORS, Operator

# Noise where nothing was measured is harmless. Signal there means that the mask is not the one that was used.
_STRAY_SIGNAL = 8.0


@dataclass(frozen=True)
class Measurements:
    """y = gain·A x + noise, for each of B images. `noise_std` broadcasts to `y`. An unknown gain is None."""

    y: np.ndarray
    noise_std: np.ndarray
    operator: Operator
    gain: float | None = 1.0

    def __post_init__(self) -> None:
        y, operator = self.y, self.operator
        check_measurement_shape(y.shape, operator)
        if operator.image_count not in (None, len(y)):
            raise InputError(f"/operator describes {operator.image_count} images, but /y has {len(y)}.")
        if self.gain == 0:
            raise InputError("the operator's gain is 0.")
        noise_std = broadcast_noise(self.noise_std, y.shape).numpy()
        rounding = 1e-5 * np.abs(y).max()
        if ((np.abs(y) > _STRAY_SIGNAL * noise_std + rounding) & ~operator.measured).any():
            raise InputError(
                "/y holds signal where the mask says that nothing was measured.\n"
                "Check that the mask is not inverted, transposed or shifted, and set y to zero outside it."
            )


def check_measurement_shape(shape: tuple[int, ...], operator: Operator) -> None:
    if shape[1:] != operator.measurement_shape:
        raise InputError(
            f"/y is {dimensions(shape)}, but this {operator.kind} operator gives "
            f"B×{dimensions(operator.measurement_shape)}."
        )
    if shape[0] == 0:
        raise InputError("/y holds no measurements.")


def broadcast_noise(noise_std: np.ndarray, shape: tuple[int, ...]) -> torch.Tensor:
    if (noise_std < 0).any():
        raise InputError(f"noise_std is negative ({noise_std.min():g}).")
    try:
        return torch.tensor(noise_std, dtype=torch.float32).expand(shape)
    except RuntimeError:
        raise InputError(
            f"noise_std is {dimensions(noise_std.shape)}, which does not broadcast to y's {dimensions(shape)}."
        ) from None


def simulate(images: np.ndarray, settings: SimulateSettings) -> Measurements:
    """Draw an operator, and measure the images (B, C, H, W) with it."""
    return next(simulate_in_chunks(images, settings, len(images)))


def simulate_in_chunks(images: np.ndarray, settings: SimulateSettings, chunk_size: int) -> Iterator[Measurements]:
    """The same measurements, for `chunk_size` images at a time."""
    kind, shape = OPERATORS[settings.operator], images.shape[1:]
    for flag in sorted({flag for other in OPERATORS.values() for flag in other.flags} - set(kind.flags)):
        if (value := getattr(settings, flag)) is not None and value is not False:
            raise InputError(f"--{flag.replace('_', '-')} does not apply to --operator {kind.kind}.")
    if kind.kind == "mask" and settings.mask_per_image and settings.fraction is None:
        raise InputError("--mask-per-image needs --fraction, since a central hole is the same for every image.")
    rng, mask_rng = np.random.default_rng(settings.seed), np.random.default_rng([settings.seed, 1])
    operator = kind.design(shape, settings, rng)
    check_array_shape(operator.measurement_shape, "one image's measurement")
    physics = operator.physics(torch.device("cpu"))
    noise_std = kind.default_noise_std if settings.noise_std is None else settings.noise_std
    for start in range(0, len(images), chunk_size):
        chunk = torch.tensor(images[start : start + chunk_size])
        if settings.mask_per_image:
            masks = np.stack([kind.design(shape, settings, mask_rng).array for _ in chunk])
            operator = kind.from_parts(shape, operator.parts() | {"mask": masks})
            physics = operator.physics(torch.device("cpu"))
        clean = physics.A(chunk).numpy()
        noise = noise_std * rng.standard_normal(clean.shape, dtype=np.float32)
        yield Measurements(np.ascontiguousarray(clean + noise * operator.measured), np.array(noise_std), operator)
