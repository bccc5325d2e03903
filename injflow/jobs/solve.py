"""Reconstructing some rows of a measurement file with the models that files hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from injflow.errors import InputError, about
from injflow.inference.reconstruction import reconstruct_in_chunks, reconstruct_without_prior
from injflow.jobs.checks import check_size
from injflow.measurements import Measurements, broadcast_noise
from injflow.result import Result
from injflow.settings import ReconstructSettings
from injflow.storage.prior import read_prior


@dataclass(frozen=True)
class Models:
    prior: Path | None
    guide: Path | None = None
    calibration: Path | None = None


def solve(
    path: Path, measured: Measurements, models: Models, settings: ReconstructSettings, device: torch.device
) -> Iterator[Result]:
    """Results for consecutive images of `measured`, which holds some or all of the file at `path`."""
    shape, gain = measured.operator.image_shape, measured.gain or 1.0
    y = torch.from_numpy(measured.y) / gain
    problem = y, broadcast_noise(measured.noise_std / abs(gain), y.shape), measured.operator.physics(device)
    if settings.method == "dpi":
        chunks = reconstruct_without_prior(*problem, shape, device, settings)
    elif models.prior is None:
        raise InputError(f"--method {settings.method} needs --prior.")
    else:
        prior = read_prior(models.prior).to(device)
        check_size(path, shape, models.prior, prior.image_shape)
        chunks = reconstruct_in_chunks(*problem, prior, settings)
    with about(path):
        yield from chunks
