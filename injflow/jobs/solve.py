"""Reconstructing some rows of a measurement file with the models that files hold.

Inference, and so torch, is imported only once there is something to solve: a mistake in the inputs is told at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from injflow.core.errors import FileError, InputError, Mismatch, SizeMismatch, about, dimensions
from injflow.core.registry import needs_prior
from injflow.core.settings import ReconstructSettings
from injflow.io.storage.calibration import read_calibration
from injflow.io.storage.guide import read_guide
from injflow.io.storage.hdf5 import content_hash
from injflow.io.storage.prior import prior_file, read_prior
from injflow.jobs.checks import size_error

if TYPE_CHECKING:
    import torch

    from injflow.core.posterior import Posterior
    from injflow.inference.calibration import Calibration
    from injflow.model.base import BasePrior
    from injflow.physics.scans import ScanBatch


@dataclass(frozen=True)
class Models:
    """The files of a prior, a guide and a calibration. With no prior, a method that needs one takes the built-in."""

    prior: Path | None
    guide: Path | None = None
    calibration: Path | None = None


def solve(
    path: Path, scans: ScanBatch, models: Models, settings: ReconstructSettings, device: torch.device
) -> Posterior:
    """The posterior of `scans`, which are some or all of the file at `path`. An error names the file at fault."""
    from injflow.inference.reconstruct import reconstruct

    refuse_unused(models, settings)
    prior = load_prior(prior_file(models.prior), models.guide, device) if needs_prior(settings.method) else None
    calibration = _calibration(models)
    with naming_files(path, models):
        return reconstruct(prior, scans.to(device), settings, calibration)


def refuse_unused(models: Models, settings: ReconstructSettings) -> None:
    """Raise if a guide or a calibration is given to a method that has no prior."""
    if not needs_prior(settings.method) and (models.guide or models.calibration):
        raise InputError(f"--method {settings.method} uses no prior, so it takes neither --guide nor --calibration.")


def mismatch(scans: ScanBatch, models: Models, settings: ReconstructSettings) -> str | None:
    """Why `solve` would refuse these models for these scans, or None if it would not."""
    from injflow.inference.reconstruct import check

    try:
        check(load_prior(prior_file(models.prior), models.guide, scans.device), scans, settings, _calibration(models))
    except SizeMismatch as error:
        return f"the prior was trained on {dimensions(error.trained)} images."
    except Mismatch as error:
        return str(error)
    return None


@contextmanager
def naming_files(measurements: Path, models: Models) -> Iterator[None]:
    """Name the model's file in a `Mismatch`, and the measurement file in any other `InputError`."""
    with about(measurements):
        try:
            yield
        except SizeMismatch as error:
            raise size_error(measurements, error.given, models.prior, error.trained) from None
        except Mismatch as error:
            raise FileError(f"{getattr(models, error.role)}: {error}") from None


def load_prior(prior: Path, guide: Path | None, device: torch.device) -> BasePrior:
    """The prior, with any guide. The last is cached by content, so that a run's chunks share its set-up."""
    return _load(prior, guide, device, content_hash(prior), content_hash(guide) if guide else None)


@lru_cache(1)
def _load(prior: Path, guide: Path | None, device: torch.device, *contents: str | None) -> BasePrior:
    from injflow.inference.guide import with_guide

    return with_guide(read_prior(prior), read_guide(guide) if guide else None).to(device)


def _calibration(models: Models) -> Calibration | None:
    return read_calibration(models.calibration) if models.calibration else None
