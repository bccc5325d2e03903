"""The facts that are needed from an ISMRMRD header, which fastMRI's files also carry.

The ismrmrd package's own parser refuses a header that lacks any required element, as real files do.
"""

from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np

from injflow.core.errors import InputError
from injflow.core.scan_info import IDENTIFIERS
from injflow.io.readers.source import printable


@dataclass(frozen=True)
class Header:
    """Each triple is along the readout, the phase encoding and the slice. What is not stated is 0."""

    trajectory: str
    matrix: tuple[int, ...]
    field_mm: tuple[float, ...]
    shown_matrix: tuple[int, ...]
    shown_mm: tuple[float, ...]
    """The matrix and the field of view of the image that the scanner would show."""
    centre: tuple[int, ...]
    """The counters' values at the centre of k-space, for the two phase encodings."""
    echo_train: int
    """The number of lines that follow one excitation."""
    noise_bandwidth: float
    """The mean power of the noise over the receiver's band, as a share of its power where the image lies."""
    identifiers: dict[str, str]

    @property
    def is_cartesian(self) -> bool:
        return self.trajectory in ("", "cartesian")

    @property
    def oversampling(self) -> tuple[float, ...]:
        """The encoded field of view over the one to be shown. Only a readout's follows from the matrices too."""
        ratios = [
            encoded / shown if encoded and shown else 0
            for encoded, shown in zip(self.field_mm, self.shown_mm, strict=True)
        ]
        readout = self.matrix[0] / self.shown_matrix[0] if self.matrix[0] and self.shown_matrix[0] else 1.0
        return ratios[0] or readout, ratios[1] or 1.0, ratios[2] or 1.0

    @property
    def thickness_mm(self) -> float:
        """Of one slice, in a scan that is not a volume."""
        return self.shown_mm[2] or self.field_mm[2]


def non_cartesian(evidence: str) -> InputError:
    """The error for a scan that is not Cartesian, and whose trajectory is not known."""
    return InputError(f"this is non-Cartesian data ({printable(evidence)}).\nGive its points with --trajectory.")


def read_header(stored: Any) -> Header:
    """From the XML in a dataset. Only the first encoding counts."""
    root = ElementTree.fromstring(np.asarray(stored[()]).ravel()[0])

    def text(path: str) -> str:
        return root.findtext("/".join(f"{{*}}{name}" for name in path.split("/")), "").strip()

    def triple(path: str) -> tuple[float, ...]:
        return tuple(float(text(f"encoding[1]/{path}/{axis}") or 0) for axis in "xyz")

    if (trajectory := text("encoding[1]/trajectory").lower()[:40]) == "epi":
        raise InputError("it is an echo-planar scan, which cannot be imported.")
    bandwidth = float(text("acquisitionSystemInformation/relativeReceiverNoiseBandwidth") or 1)
    echo_train = text("encoding[1]/echoTrainLength")
    return Header(
        trajectory=trajectory,
        matrix=tuple(map(int, triple("encodedSpace/matrixSize"))),
        field_mm=triple("encodedSpace/fieldOfView_mm"),
        shown_matrix=tuple(map(int, triple("reconSpace/matrixSize"))),
        shown_mm=triple("reconSpace/fieldOfView_mm"),
        centre=tuple(int(text(f"encoding[1]/encodingLimits/kspace_encoding_step_{n}/center") or 0) for n in (1, 2)),
        echo_train=int(echo_train) if echo_train.isdecimal() else 0,
        noise_bandwidth=bandwidth if 0 < bandwidth < np.inf else 1.0,
        identifiers={name: value[:256] for name, path in IDENTIFIERS.items() if (value := text(path))},
    )
