"""From any file that injflow reads to a description of it."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py

from injflow.core.errors import about, reading
from injflow.io.readers import describe_images
from injflow.io.storage import hdf5
from injflow.io.storage.describe import describe, is_own
from injflow.jobs.score import score_file

_VALUES_AT_ONCE = 2**22


def inspect(path: Path, variable: str | None = None) -> dict[str, Any]:
    """The file is read as the other commands read it, so one that is described is one that they accept."""
    if variable is not None or not _is_own_file(path):
        return {"kind": "images", **describe_images(path, variable)}
    facts = describe(path)
    if check := _CHECKS.get(facts["kind"]):
        facts |= check(path) or {}
    return facts


def _is_own_file(path: Path) -> bool:
    with about(path), reading("HDF5"):
        if not path.is_file() or not h5py.is_hdf5(path):
            return False
        with h5py.File(path, "r") as file:
            return is_own(file)


def _measurement(path: Path) -> None:
    from injflow.io.storage.measurement import load_companions, load_measurements, measurement_layout

    count, image_shape = measurement_layout(path)
    with hdf5.open_file(path) as file:
        step = max(1, _VALUES_AT_ONCE // max(file["y"].size // count, math.prod(image_shape)))
    for first in range(0, count, step):
        load_measurements(path, slice(first, first + step))
        load_companions(path, count, image_shape, slice(first, first + step))


def _prior(path: Path) -> None:
    from injflow.io.storage.prior import read_prior

    read_prior(path)


def _guide(path: Path) -> None:
    from injflow.io.storage.guide import read_guide

    read_guide(path)


def _calibration(path: Path) -> None:
    from injflow.io.storage.calibration import read_calibration

    read_calibration(path)


def _result(path: Path) -> dict[str, Any]:
    return {"scores": score_file(path)}


_CHECKS: dict[str, Callable[[Path], dict[str, Any] | None]] = {
    "measurement": _measurement,
    "prior": _prior,
    "guide": _guide,
    "calibration": _calibration,
    "result": _result,
}
