"""Measurements with the operator that made them, and their simulation."""

from dataclasses import dataclass

import numpy as np
import torch

from injflow.errors import InputError, dimensions
from injflow.operators import OPERATORS, Operator
from injflow.settings import SimulateSettings

# Noise where nothing was measured is harmless. Signal there means that the mask is not the one that was used.
_STRAY_SIGNAL = 8.0
_SIMULATION_BATCH = 64


@dataclass(frozen=True)
class Measurements:
    """y = gain·A x + noise, for each of B images. `noise_std` broadcasts to `y`."""

    y: np.ndarray
    noise_std: np.ndarray
    operator: Operator
    gain: float = 1.0

    def __post_init__(self) -> None:
        y, operator = self.y, self.operator
        if y.shape[1:] != operator.measurement_shape:
            raise InputError(
                f"/y is {dimensions(y.shape)}, but this {operator.kind} operator gives "
                f"B×{dimensions(operator.measurement_shape)}."
            )
        if len(y) == 0:
            raise InputError("/y holds no measurements.")
        if operator.image_count not in (None, len(y)):
            raise InputError(f"/operator has {operator.image_count} masks, but /y has {len(y)} images.")
        if self.gain == 0:
            raise InputError("the operator's gain is 0.")
        noise_std = broadcast_noise(self.noise_std, y.shape).numpy()
        rounding = 1e-5 * np.abs(y).max()
        if ((np.abs(y) > _STRAY_SIGNAL * noise_std + rounding) & ~operator.measured).any():
            raise InputError(
                "/y holds signal where the mask says that nothing was measured.\n"
                "Check that the mask is not inverted, transposed or shifted, and set y to zero outside it."
            )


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
    kind = OPERATORS[settings.operator]
    for flag in {flag for other in OPERATORS.values() for flag in other.flags} - set(kind.flags):
        if getattr(settings, flag) is not None:
            raise InputError(f"--{flag} does not apply to --operator {kind.kind}.")
    rng = np.random.default_rng(settings.seed)
    operator = kind.design(images.shape[1:], settings, rng)
    physics = operator.physics(torch.device("cpu"))
    clean = torch.cat([physics.A(batch) for batch in torch.from_numpy(images).split(_SIMULATION_BATCH)]).numpy()
    noise_std = kind.default_noise_std if settings.noise_std is None else settings.noise_std
    noise = noise_std * rng.standard_normal(clean.shape, dtype=np.float32)
    return Measurements(clean + noise * operator.measured, np.array(noise_std), operator)
