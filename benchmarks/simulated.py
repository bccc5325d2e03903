"""Simulated raw scans of clean images, with coils, phase and noise, and their way into the library."""

import tempfile
from pathlib import Path

import numpy as np
from raw_cases import Case

from injflow.core.settings import ImportSettings
from injflow.io.importers import Report, open_scan
from injflow.io.importers.coils import to_kspace
from injflow.physics.scans import ScanBatch
from injflow.physics.specs.coils import ring_of_coils
from injflow.physics.specs.mri import sampled_lines


def raw_case(image: np.ndarray, coils: int, noise_std: float, rng: np.random.Generator) -> Case:
    """An image (H, W) with a random quadratic phase, under a ring of coils, to be seen in a quarter of its columns."""
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, side) for side in image.shape), indexing="ij")
    phase = np.tensordot(rng.normal(0, 1, 5), [rows, columns, rows**2, columns**2, rows * columns], 1)
    kspace = to_kspace(image * np.exp(1j * phase) * ring_of_coils(coils, image.shape))
    real, imaginary = rng.normal(0, noise_std, (2, *kspace.shape))
    mask = np.broadcast_to(sampled_lines(image.shape[1], 4, rng), image.shape)
    return Case(f"{coils} coils", (kspace + real + 1j * imaginary).astype(np.complex64), mask)


def imported(kspace: np.ndarray, noise_std: float | None = None, trajectory: np.ndarray | None = None) -> ScanBatch:
    """What `injflow import` makes of one slice's k-space (K, H, W), or of its samples on a `trajectory`."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "scan.npy"), kspace)
        settings = ImportSettings(kind="mri", noise_std=noise_std)
        if trajectory is not None:
            np.save(points := Path(folder, "trajectory.npy"), trajectory)
            settings = settings.model_copy(update={"trajectory": str(points)})
        with open_scan(path, None, settings, Report(), maps=False) as (found, _):
            return next(found.pieces).measured
