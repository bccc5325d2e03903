"""The facts that are needed from an ISMRMRD header, which fastMRI's files also carry.

The ismrmrd package's own parser refuses a header that lacks any required element, as real files do.
"""

from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np

from injflow.core.errors import InputError
from injflow.core.limits import check_array_shape
from injflow.io.readers.source import printable


@dataclass(frozen=True)
class Header:
    """Each triple is along the readout, the phase encoding and the slice. What is not stated is 0."""

    matrix: tuple[int, ...]
    field_mm: tuple[float, ...]
    oversampling: float
    """The encoded field of view along the readout, over the one to be shown."""
    centre_line: int
    separate_calibration: bool


def non_cartesian(evidence: str) -> InputError:
    return InputError(f"this is non-Cartesian data ({printable(evidence)}), and only Cartesian MRI can be imported.")


def read_header(stored: Any) -> Header:
    check_array_shape(stored.shape, "the header")
    root = ElementTree.fromstring(np.asarray(stored[()]).ravel()[0])

    def text(path: str) -> str:
        return root.findtext("/".join(f"{{*}}{name}" for name in f"encoding[1]/{path}".split("/")), "").strip()

    def triple(path: str) -> tuple[float, ...]:
        return tuple(float(text(f"{path}/{axis}") or 0) for axis in "xyz")

    if (trajectory := text("trajectory").lower()) not in ("", "cartesian"):
        raise non_cartesian(f"its trajectory is {trajectory:.40}")
    matrix, field = triple("encodedSpace/matrixSize"), triple("encodedSpace/fieldOfView_mm")
    shown_matrix, shown_field = triple("reconSpace/matrixSize"), triple("reconSpace/fieldOfView_mm")
    encoded, shown = (field[0], shown_field[0]) if field[0] and shown_field[0] else (matrix[0], shown_matrix[0])
    return Header(
        matrix=tuple(map(int, matrix)),
        field_mm=field,
        oversampling=encoded / shown if encoded and shown else 1.0,
        centre_line=int(text("encodingLimits/kspace_encoding_step_1/center") or 0),
        separate_calibration=text("parallelImaging/calibrationMode") in ("separate", "external"),
    )
