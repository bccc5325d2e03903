"""The protocol of the measurement file that `--like` names."""

from collections.abc import Iterator
from pathlib import Path

import torch

from injflow.core.settings import ReconstructSettings
from injflow.inference.fixed_size.checks import distinct_operators
from injflow.inference.reconstruct import check
from injflow.io.storage.measurement import load_measurements, measurement_layout
from injflow.jobs.solve import Models, naming_files
from injflow.model.base import BasePrior
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened import WhitenedOperator

_ROWS_AT_ONCE = 32
"""A round number that bounds memory, not tuned."""


def operators_like(
    path: Path, prior: BasePrior, models: Models, settings: ReconstructSettings, device: torch.device
) -> tuple[list[WhitenedOperator], dict[str, str]]:
    """Every distinct pair of operator and noise in the file, and a description of the operator.

    `prior` is what `models` holds, on `device`. It must be able to reconstruct the file with these settings.
    """

    def batches() -> Iterator[ScanBatch]:
        for first in range(0, measurement_layout(path)[0], _ROWS_AT_ONCE):
            scans = load_measurements(path, slice(first, first + _ROWS_AT_ONCE)).to(device)
            check(prior, scans, settings)
            yield scans

    with naming_files(path, models):
        return distinct_operators(prior, batches()), load_measurements(path, slice(0, 1)).operator.describe()
