"""Reconstructing some rows of a measurement file with the models that files hold."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch

from injflow.core.errors import FileError, InputError, about, dimensions
from injflow.core.posterior import Result
from injflow.core.settings import ReconstructSettings
from injflow.inference.calibration import Calibration, calibrated
from injflow.inference.compatibility import Mismatch, find_mismatch
from injflow.inference.fixed_size.whitening import Problem
from injflow.inference.reconstruct import Reconstructor, reconstruct_without_prior
from injflow.io.storage.calibration import read_calibration
from injflow.io.storage.guide import read_guide
from injflow.io.storage.hdf5 import content_hash
from injflow.io.storage.prior import read_prior
from injflow.jobs.checks import check_size
from injflow.jobs.problems import described, problem_of
from injflow.physics.scans import Measurements


@dataclass(frozen=True)
class Models:
    prior: Path | None
    guide: Path | None = None
    calibration: Path | None = None


def solve(
    path: Path, measured: Measurements, models: Models, settings: ReconstructSettings, device: torch.device
) -> Iterator[Result]:
    """Results for consecutive images of `forwardd`, which holds some or all of the file at `path`."""
    shape, problem = measured.operator.image_shape, problem_of(measured, device)
    if settings.method == "dpi":
        if models.guide or models.calibration:
            raise InputError("--method dpi uses no prior, so it takes neither --guide nor --calibration.")
        with about(path):
            yield from reconstruct_without_prior(problem, shape, device, settings)
        return
    if models.prior is None:
        raise InputError(f"--method {settings.method} needs --prior.")
    reconstructor = load_reconstructor(models.prior, models.guide, device)
    check_size(path, shape, models.prior, reconstructor.prior.image_shape)
    calibration = read_calibration(models.calibration) if models.calibration else None
    with about(path):
        if found := _find(reconstructor, calibration, problem, measured, settings):
            raise FileError(f"{getattr(models, found.role)}: {found}")
        for result in reconstructor.reconstruct(problem, settings):
            yield result if calibration is None else calibrated(result, calibration, reconstructor.prior)


def mismatch(measured: Measurements, models: Models, settings: ReconstructSettings) -> str | None:
    """Why `solve` would refuse these models for these scans, or None if it would not."""
    if models.prior is None:
        return "there is no prior."
    device = torch.device("cpu")
    reconstructor = load_reconstructor(models.prior, models.guide, device)
    if reconstructor.prior.image_shape != measured.operator.image_shape:
        return f"the prior was trained on {dimensions(reconstructor.prior.image_shape)} images."
    calibration = read_calibration(models.calibration) if models.calibration else None
    found = _find(reconstructor, calibration, problem_of(measured, device), measured, settings)
    return None if found is None else str(found)


def load_reconstructor(prior: Path, guide: Path | None, device: torch.device) -> Reconstructor:
    """The last one is kept while its files stay the same, so that a run's chunks share its set-up."""
    return _load(prior, guide, device, content_hash(prior), content_hash(guide) if guide else None)


@lru_cache(1)
def _load(prior: Path, guide: Path | None, device: torch.device, *contents: str | None) -> Reconstructor:
    return Reconstructor(read_prior(prior).to(device), read_guide(guide).to(device) if guide else None)


def _find(
    reconstructor: Reconstructor,
    calibration: Calibration | None,
    problem: Problem,
    measured: Measurements,
    settings: ReconstructSettings,
) -> Mismatch | None:
    if reconstructor.guide is None and calibration is None:
        return None
    operators = reconstructor.intake.operators(problem)
    return find_mismatch(reconstructor, calibration, operators, described(measured.operator), settings)
