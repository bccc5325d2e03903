"""What import doubted about a scan, as a measurement file holds it."""

import re

import h5py
import numpy as np

from injflow.core.errors import InputError, printable
from injflow.io.storage import hdf5
from injflow.physics.centre import LEAST_CENTRE, has_centre
from injflow.physics.domains import runs_through_image, strongest_lines

_MOST_DOUBTS, _LONGEST_DOUBT = 100, 1000
_NOT_KSPACE = r"along its (row|column)|the power does not peak at the centre"
_REPORTED = {
    _NOT_KSPACE: "",
    r"along its readout axis|the image is empty in the middle": "",
    r"these views do not show where the axis falls": "",
    r"there is no .*theta.* assumed": "Give --angles.",
    r".* states no unit and spans": "",
    r".* is said to be in degrees": "Give --angle-unit.",
    r"its two (flat|dark) frames differ": "Remove the wrong one.",
    r"too little of the centre of k-space is covered": "",
    r"the coil maps explain only": "If not, leave out --coil-maps.",
    r"the noise cannot be told from so few": "",
}
"""Files with no /doubts have them among the lines of their report. These are their starts, and any remedy they lack."""


def read_doubts(file: h5py.File) -> tuple[str, ...]:
    """The sentences in /doubts or, in a file without it, those that follow from its provenance and its operator."""
    if "doubts" not in file:
        return (*_reported(file), *_narrow_centre(file), *_narrow_arc(file))
    stored = hdf5.dataset(file, "doubts")
    if stored.ndim != 1 or len(stored) > _MOST_DOUBTS or h5py.check_string_dtype(stored.dtype) is None:
        raise InputError(f"/doubts must be a list of at most {_MOST_DOUBTS} sentences.")
    return tuple(printable(text[:_LONGEST_DOUBT]) for text in stored.asstr("utf-8", "replace")[()] if text)


def _reported(file: h5py.File) -> list[str]:
    origin = hdf5.read_provenance(file)
    if not isinstance(origin, dict) or not isinstance(lines := origin.get("report"), list):
        return []
    settings = origin["settings"] if isinstance(origin.get("settings"), dict) else {}

    def stands(line: str) -> bool:
        if re.match(_NOT_KSPACE, line) and not (settings.get("size") or settings.get("accelerate")):
            # The test behind these lines also suspected sound scans, so the samples are tested again.
            return _has_image_axis(file)
        if "is said to be in degrees" in line:
            return not settings.get("angle_unit")
        return True

    return [
        printable(f"At import: {line[:_LONGEST_DOUBT]} {remedy}".strip())
        for line in map(str, lines)
        for start, remedy in _REPORTED.items()
        if re.match(start, line[:_LONGEST_DOUBT]) and stands(line)
    ]


def _has_image_axis(file: h5py.File) -> bool:
    y = file["y"][len(file["y"]) // 2]
    samples = (y[0] + 1j * y[1]).reshape(-1, *y.shape[-2:])
    return any(runs_through_image(strongest_lines(samples, axis)) for axis in (0, 1))


def _narrow_centre(file: h5py.File) -> list[str]:
    """For a Cartesian scan of several coils whose maps were estimated."""
    operator, shape = file["operator"], file["y"].shape
    if not operator.attrs.get("estimated_maps") or "mask" not in operator or len(shape) < 5 or shape[2] == 1:
        return []
    if "calibration" in operator:
        enough = min(operator["calibration"].shape[-2:]) >= LEAST_CENTRE
    else:
        masks = operator["mask"]
        enough = all(has_centre(mask != 0) for mask in ([masks[()]] if masks.ndim == 2 else masks))
    doubt = (
        "At import: too little of the centre of k-space is fully sampled for a good estimate of coil maps. "
        "Give --coil-maps."
    )
    return [] if enough else [doubt]


def _narrow_arc(file: h5py.File) -> list[str]:
    """For a file that injflow did not write."""
    if "provenance" in file.attrs or "operator/angles" not in file or "units" in file["operator/angles"].attrs:
        return []
    angles = hdf5.numeric(file["operator"], "angles")
    if angles.size <= 3 or not 1 < np.ptp(angles) < 6.3:
        return []
    return [
        f"The angles span only {np.ptp(angles):.2f} degrees, and may be in radians. "
        "Give /operator/angles the attribute units, as rad or deg."
    ]
