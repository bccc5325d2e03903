"""From any file that injflow reads to a description of it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py

from injflow.errors import about, reading
from injflow.readers import describe_images
from injflow.scores import score_file
from injflow.storage.describe import describe, is_own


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


def _prior(path: Path) -> None:
    from injflow.storage.prior import read_prior

    read_prior(path)


def _result(path: Path) -> dict[str, Any]:
    return {"scores": score_file(path)}


_CHECKS: dict[str, Callable[[Path], dict[str, Any] | None]] = {"prior": _prior, "result": _result}
