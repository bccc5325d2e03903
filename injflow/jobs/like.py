"""The scans of the measurement file that `--like` names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from injflow.core.errors import SizeMismatch, about
from injflow.core.settings import ReconstructSettings
from injflow.inference.reconstruct import check
from injflow.io.storage.measurement import load_measurements, measurement_layout
from injflow.jobs.checks import size_error
from injflow.jobs.solve import Models, naming_files
from injflow.model.base import BasePrior
from injflow.physics.scans import ScanBatch

_ROWS_AT_ONCE = 32
"""A round number that bounds memory, not tuned."""


def scans_like(
    path: Path, prior: BasePrior, models: Models, settings: ReconstructSettings, device: torch.device
) -> Iterator[ScanBatch]:
    """The file's scans, a few at a time. All are checked at once: `prior`, which `models` holds, must take them."""

    def batches() -> Iterator[ScanBatch]:
        for first in range(0, measurement_layout(path)[0], _ROWS_AT_ONCE):
            yield load_measurements(path, slice(first, first + _ROWS_AT_ONCE)).to(device)

    with naming_files(path, models):
        for scans in batches():
            check(prior, scans, settings)
    return batches()


@contextmanager
def about_images(images: Path, prior: Path) -> Iterator[None]:
    """Name the file of images in any `InputError`, and the prior too in a `SizeMismatch`."""
    with about(images):
        try:
            yield
        except SizeMismatch as error:
            raise size_error(images, error.given, prior, error.trained) from None
