"""The files that the demo starts from."""

import logging
import shutil
from pathlib import Path

import numpy as np

from injflow.io.importers.coils import to_kspace
from injflow.io.storage.atomic import replacing
from injflow.io.storage.prior import BUILTIN
from injflow.phantoms import phantoms
from injflow.physics.specs.coils import ring_of_coils

log = logging.getLogger(__name__)

_COILS = 8
_NOISE_STD = 0.003
"""Low, since the full scan serves as the truth, and its own noise would count as error."""
_SCANNER_UNITS = 1000.0
"""Any number would do. It shows that a scan need not be scaled."""


def make_raw_scan(out: Path, size: int) -> None:
    """Write the full, noisy k-space (coil, row, column) of a head phantom with a smooth phase, as a NumPy file."""
    rows, columns = np.meshgrid(*[np.linspace(-1, 1, size)] * 2, indexing="ij")
    image = phantoms(1, size, seed=1)[0] / 255 * np.exp(1j * (rows + 1.5 * columns**2))
    kspace = to_kspace(image * ring_of_coils(_COILS, image.shape))
    real, imaginary = np.random.default_rng(0).normal(0, _NOISE_STD, (2, *kspace.shape))
    with replacing(out) as temporary, temporary.open("wb") as file:
        np.save(file, (_SCANNER_UNITS * (kspace + real + 1j * imaginary)).astype(np.complex64))
    log.info("Wrote %s: simulated k-space, from %d coils.", out, _COILS)


def copy_builtin(out: Path) -> None:
    """Put the built-in prior where the example deployments look for one."""
    with replacing(out) as temporary:
        shutil.copyfile(BUILTIN, temporary)
