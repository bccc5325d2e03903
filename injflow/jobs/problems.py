"""From what a measurement file holds to what inference takes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from injflow.core.arrays import digest
from injflow.core.errors import about, dimensions
from injflow.inference.fixed_size.whitening import Problem
from injflow.inference.reconstruct import Reconstructor
from injflow.io.storage.measurement import load_measurements, measurement_layout
from injflow.jobs.checks import check_size
from injflow.physics.operators import Operator
from injflow.physics.scans import Measurements, broadcast_noise
from injflow.physics.whitened import WhitenedOperator

_ROWS_AT_ONCE = 32


def problem_of(measured: Measurements, device: torch.device) -> Problem:
    gain = measured.gain or 1.0
    y = torch.from_numpy(measured.y) / gain
    noise_std = broadcast_noise(measured.noise_std / abs(gain), y.shape)
    return Problem(y, noise_std, measured.operator.physics(device), unknown_gain=measured.gain is None)


def described(operator: Operator) -> dict[str, str]:
    """A few words on each part of the operator, enough to tell a user how two of them differ."""
    words = {"kind": operator.kind}
    for name, part in operator.parts().items():
        if part.ndim == 0:
            words[name] = f"{part.item():g}"
        elif name in operator.per_image:
            words[name] = "one for each image"
        else:
            size = f"{np.count_nonzero(part):,} of {part.size:,} entries" if name == "mask" else dimensions(part.shape)
            words[name] = f"{size} with checksum {digest(part)[:6]}"
    return words


def operators_like(
    path: Path, reconstructor: Reconstructor, prior: Path
) -> tuple[list[WhitenedOperator], dict[str, str]]:
    """Every distinct pair of operator and noise in the file, and a description of the operator."""
    count, shape = measurement_layout(path)
    check_size(path, shape, prior, reconstructor.prior.image_shape)

    def found() -> Iterator[WhitenedOperator]:
        for first in range(0, count, _ROWS_AT_ONCE):
            measured = load_measurements(path, slice(first, min(first + _ROWS_AT_ONCE, count)))
            yield from reconstructor.intake.operators(problem_of(measured, reconstructor.prior.device))

    with about(path):
        return list(dict.fromkeys(found())), described(load_measurements(path, slice(0, 1)).operator)
