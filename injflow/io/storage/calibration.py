"""Calibration files."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py

from injflow.core.errors import InputError
from injflow.io.storage import hdf5
from injflow.io.storage.protocol import json_object, protocol_fields, write_protocol

if TYPE_CHECKING:
    from injflow.inference.calibration import Calibration


def write_calibration(path: Path, calibration: Calibration, origin: hdf5.Provenance) -> None:
    """Write a calibration file, atomically."""
    with hdf5.create(path, "calibration", origin) as file:
        file.attrs.update(
            factor=calibration.factor,
            level=calibration.level,
            method=calibration.method,
            prior=calibration.prior,
            guide=calibration.guide or "",
            report=json.dumps(calibration.report),
            settings=json.dumps(calibration.settings),
        )
        if calibration.region_factor is not None:
            file.attrs["region_factor"] = calibration.region_factor
        write_protocol(file, calibration.protocol)


def read_calibration(path: Path) -> Calibration:
    """Read and check a calibration file."""
    from injflow.io.storage.models import calibration_in

    with hdf5.open_file(path, "calibration") as file:
        return calibration_in(file, **_fields(file))


def check_calibration(path: Path) -> None:
    """Raise what `read_calibration` would, without torch."""
    with hdf5.open_file(path, "calibration") as file:
        _fields(file)
        protocol_fields(file)


def _fields(file: h5py.File) -> dict[str, Any]:
    factor, level = hdf5.number(file, "factor"), hdf5.number(file, "level")
    if factor <= 0:
        raise InputError(f"its factor is {factor:g}, but it must be positive.")
    if not 0 < level < 1:
        raise InputError(f"its level is {level:g}, but it must lie between 0 and 1.")
    region_factor = hdf5.number(file, "region_factor") if "region_factor" in file.attrs else None
    if region_factor is not None and region_factor <= 0:
        raise InputError(f"its region_factor is {region_factor:g}, but it must be positive.")
    # Version 1 has its settings only in its provenance, and only if the command made it.
    first = hdf5.format_version(file) == 1
    return {
        "factor": factor,
        "level": level,
        "method": hdf5.text(file, "method"),
        "prior": hdf5.text(file, "prior"),
        "guide": hdf5.text(file, "guide") or None,
        "report": json_object(file, "report"),
        "region_factor": region_factor,
        "settings": hdf5.read_provenance(file).get("settings", {}) if first else json_object(file, "settings"),
    }
