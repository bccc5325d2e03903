"""Cartesian k-space from an ISMRMRD file, which holds one record for each line. Rows are lines."""

import h5py
import numpy as np

from injflow.core.errors import InputError
from injflow.core.limits import check_image_count
from injflow.core.settings import ImportSettings
from injflow.io.importers.files import Arrays
from injflow.io.importers.kspace import KSpace, check_layout
from injflow.io.importers.mri_header import Header, read_header
from injflow.io.importers.scan import Report, counted, refuse_flags

_COUNTERS = ("slice", "contrast", "phase", "repetition", "set")
_NOT_IMAGING = (
    "NOISE_MEASUREMENT",
    "NAVIGATION_DATA",
    "PHASECORR_DATA",
    "HPFEEDBACK_DATA",
    "DUMMYSCAN_DATA",
    "RTFEEDBACK_DATA",
    "SURFACECOILCORRECTIONSCAN_DATA",
    "PHASE_STABILIZATION_REFERENCE",
    "PHASE_STABILIZATION",
)
_RECORDS_AT_ONCE = 256
_LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])


def likely_records(arrays: Arrays) -> list[str]:
    """The groups that hold a header and records."""
    groups = [name.removesuffix("/xml") for name in arrays if name.endswith("/xml")]
    return [
        name for name in groups if f"{name}/data" in arrays and "head" in (arrays[f"{name}/data"].dtype.names or ())
    ]


def ismrmrd_kspace(arrays: Arrays, settings: ImportSettings, report: Report) -> KSpace:
    refuse_flags(settings, "ISMRMRD, which labels its own axes", "axes")
    groups = likely_records(arrays)
    group = groups[0] if settings.variable is None and len(groups) == 1 else (settings.variable or "").strip("/")
    if group not in groups:
        raise InputError(f"its ISMRMRD data sets are {groups[:8]}. Choose one with --variable.")
    header, records = read_header(arrays[f"{group}/xml"]), arrays[f"{group}/data"]
    check_image_count(len(records), "its list of lines")
    blocks = [
        records[first : first + _RECORDS_AT_ONCE]["head"].copy() for first in range(0, len(records), _RECORDS_AT_ONCE)
    ]
    heads = np.concatenate(blocks or [records[:0]["head"]])
    used = _imaging(heads, header)
    report.found(
        f"ISMRMRD: {counted(len(used), 'line')} of k-space, and {counted(len(heads) - len(used), 'other record')}."
    )
    lines = heads[used]
    coils = int(lines["active_channels"][0])
    rows, starts, sides = _places(lines, header)
    check_layout(coils, sides)
    labels, image_of = np.unique(np.stack([lines["idx"][name] for name in _COUNTERS], 1), axis=0, return_inverse=True)
    members = np.split(np.argsort(image_of, kind="stable"), np.cumsum(np.bincount(image_of))[:-1])
    if len(np.unique(image_of * sides[0] + rows)) < len(rows):
        report.did("Lines that were measured more than once are averaged.")

    def read(index: int) -> tuple[np.ndarray, np.ndarray]:
        total, repeats = np.zeros((coils, *sides), np.complex64), np.zeros(sides, np.float32)
        for line, record in zip(members[index], records[used[members[index]]], strict=True):
            samples, first = _samples(record, coils), starts[line] + int(record["head"]["discard_pre"])
            total[:, rows[line], first : first + samples.shape[1]] += samples
            repeats[rows[line], first : first + samples.shape[1]] += 1
        return total / repeats.clip(min=1), repeats > 0

    def name(index: int) -> str:
        counters = zip(_COUNTERS, labels[index], labels.max(0), strict=True)
        return ", ".join(f"{counter} {value}" for counter, value, varies in counters if varies or counter == "slice")

    # The header's field of view belongs to its own matrix, which the records may outgrow.
    stretch = sides[1] / (header.matrix[0] or sides[1])
    return KSpace(
        len(labels),
        coils,
        sides,
        read,
        readout_axis=1,
        oversampling=header.oversampling * stretch,
        field_mm=(header.field_mm[1], header.field_mm[0] * stretch, header.field_mm[2]),
        placement=lambda index: _placement(lines[members[index][0]]),
        name=name,
        noise=_noise(records, heads, lines[0]),
    )


def _flagged(heads: np.ndarray, *names: str) -> np.ndarray:
    from ismrmrd import constants

    bits = sum(1 << (getattr(constants, f"ACQ_IS_{name}") - 1) for name in names)
    return heads["flags"] & np.uint64(bits) != 0


def _imaging(heads: np.ndarray, header: Header) -> np.ndarray:
    """The numbers of the records that belong to an image."""
    used = np.flatnonzero(~_flagged(heads, *_NOT_IMAGING) & (heads["encoding_space_ref"] == 0))
    lines = heads[used]
    if len(used) == 0:
        raise InputError("it holds no lines of k-space.")
    if np.ptp(lines["idx"]["kspace_encode_step_2"]):
        raise InputError("its k-space is three-dimensional, and only slices can be imported.")
    if _flagged(lines, "REVERSE").any():
        raise InputError("some lines were read in reverse, as in echo-planar imaging, which cannot be imported.")
    if header.separate_calibration and _flagged(lines, "PARALLEL_CALIBRATION").any():
        raise InputError(
            "its calibration lines are a separate scan, but only a centre measured with the image can be used."
        )
    return used


def _places(lines: np.ndarray, header: Header) -> tuple[np.ndarray, np.ndarray, tuple[int, int]]:
    """Each line's row and first column, and the sides of k-space.

    Partial Fourier scans count from their first sample, so their stated centre is put at index N // 2.
    """
    rows, lengths, centres = (
        values.astype(int)
        for values in (lines["idx"]["kspace_encode_step_1"], lines["number_of_samples"], lines["center_sample"])
    )
    height, width = max(header.matrix[1], rows.max() + 1), max(header.matrix[0], lengths.max())
    shift = height // 2 - header.centre_line
    if header.centre_line and rows.min() + shift >= 0 and rows.max() + shift < height:
        rows += shift
    starts = (width // 2 - np.where(centres > 0, centres, lengths // 2)).clip(0, width - lengths)
    return rows, starts, (int(height), int(width))


def _samples(record: np.void, coils: int) -> np.ndarray:
    """(K, n), less those that the record says to discard."""
    head = record["head"]
    length = int(head["number_of_samples"])
    if record["data"].size != 2 * coils * length:
        raise InputError(
            f"a record holds {record['data'].size} numbers, where {coils} coils of {length} samples are due."
        )
    samples = record["data"].astype(np.float32).view(np.complex64).reshape(coils, length)
    return samples[:, int(head["discard_pre"]) : max(0, length - int(head["discard_post"]))]


def _noise(records: h5py.Dataset, heads: np.ndarray, line: np.void) -> tuple[np.ndarray, int] | None:
    coils = int(line["active_channels"])
    scans = np.flatnonzero(_flagged(heads, "NOISE_MEASUREMENT") & (heads["active_channels"] == coils))
    if len(scans) == 0:
        return None
    samples = np.concatenate([_samples(record, coils) for record in records[scans[:_RECORDS_AT_ONCE]]], 1)
    if not samples.any() or not np.isfinite(samples).all():
        return None
    # The power of the noise is in proportion to the bandwidth.
    dwells = float(heads["sample_time_us"][scans[0]]), float(line["sample_time_us"])
    bandwidth = dwells[0] / dwells[1] if min(dwells) > 0 else 1
    return bandwidth * samples.astype(complex) @ samples.conj().T / samples.shape[1], samples.shape[1]


def _placement(line: np.void) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3] = np.stack([line[name] for name in ("phase_dir", "read_dir", "slice_dir", "position")], 1)
    return _LPS_TO_RAS @ matrix if np.isfinite(matrix).all() and abs(np.linalg.det(matrix)) > 0.5 else np.eye(4)
