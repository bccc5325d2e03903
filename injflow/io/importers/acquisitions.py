"""Cartesian k-space from ISMRMRD's records. In a slice, rows are lines and columns are their samples."""

from functools import partial

import numpy as np

from injflow.core.errors import InputError
from injflow.core.scan_info import ScanInfo
from injflow.io.importers.line_order import report_shots, shots_of
from injflow.io.importers.mri_source import KSpace, Sampled, check_layout
from injflow.io.importers.records import Records, flagged
from injflow.io.importers.scan import Report


def ismrmrd_kspace(records: Records, report: Report) -> KSpace:
    """Slices or, where the second phase encoding is used, volumes of (first encoding, second, readout)."""
    header, heads = records.header, records.heads
    backwards, imaging = flagged(heads, "REVERSE"), np.concatenate(records.images)
    if any(0 < backwards[numbers].mean() < 1 for numbers in records.images):
        raise InputError("an image has lines read in reverse, as in echo-planar imaging, which cannot be imported.")
    if backwards[imaging].any():
        report.did("The echoes that were read in reverse are turned.")
    lines = np.union1d(imaging, np.concatenate(records.calibration))
    steps = [heads["idx"][f"kspace_encode_step_{axis}"].astype(int) for axis in (1, 2)]
    before, after = (heads[f"discard_{end}"].astype(int) for end in ("pre", "post"))
    stored, centres = heads["number_of_samples"].astype(int), heads["center_sample"].astype(int)
    lengths = (stored - before - after).clip(min=0)
    centres = np.where(backwards, stored - 1 - centres - after, centres - before)
    centres = np.where(heads["center_sample"] > 0, centres, lengths // 2)
    width = _side(header.matrix[0], centres[lines].max(), (lengths - centres)[lines].max(), lengths[lines].max())
    starts = (width // 2 - centres).clip(0, width - lengths)
    rows, height = _places(steps[0], lines, header.matrix[1], header.centre[0])
    is_volume = bool(np.ptp(steps[1][imaging]))
    layers, depth = _places(steps[1], lines, header.matrix[2], header.centre[1]) if is_volume else (0 * rows, 1)
    sides = (height, depth, width) if is_volume else (height, width)
    check_layout(records.coils, sides)
    records.check_grid(len(records.images), sides)
    if any(len(np.unique(rows[numbers] * depth + layers[numbers])) < len(numbers) for numbers in records.images):
        report.did("Lines that were measured more than once are averaged.")
    if not is_volume:
        report_shots(header.echo_train, report)

    def read(groups: list[np.ndarray], number: int) -> Sampled:
        total = np.zeros((records.coils, height, depth, width), np.complex64)
        repeats = np.zeros(total.shape[1:], np.float32)
        for line, record in zip(groups[number], records.each(groups[number]), strict=True):
            window = rows[line], layers[line], slice(starts[line], starts[line] + lengths[line])
            total[:, *window] += records.samples(record)[:, :: -1 if backwards[line] else 1]
            repeats[window] += 1
        total /= repeats.clip(min=1)
        return total.reshape(-1, *sides), repeats.reshape(sides) > 0

    def shots(number: int) -> np.ndarray:
        own = records.images[number]
        return shots_of(heads[own], rows[own], height, header.echo_train)[:, None]

    # The header's field of view belongs to its own matrix. Longer records are oversampled beyond it.
    stretch = width / header.matrix[0] if 0 < header.matrix[0] < lengths[lines].max() else 1
    readout_mm, over = header.field_mm[0] * stretch, header.oversampling
    return KSpace(
        count=len(records.images),
        coils=records.coils,
        sides=sides,
        read=partial(read, records.images),
        calibration=partial(read, records.calibration) if len(records.calibration[0]) else None,
        shots=None if is_volume else shots,
        readout_axis=1,
        oversampling=(over[1], *[over[2]] * is_volume, over[0] * stretch),
        field_mm=(*header.field_mm[1:], readout_mm)
        if is_volume
        else (header.field_mm[1], readout_mm, header.thickness_mm),
        placement=records.placement("phase", *(("slice", "read") if is_volume else ("read", "slice"))),
        index=records.index,
        info=ScanInfo(identifiers=header.identifiers),
        noise=records.noise(),
    )


def _places(steps: np.ndarray, lines: np.ndarray, matrix: int, centre: int) -> tuple[np.ndarray, int]:
    """Each record's place along one phase encoding, with the stated centre at N // 2, and that axis's length N."""
    low, high = int(steps[lines].min()), int(steps[lines].max()) + 1
    if not centre:
        return steps, max(matrix, high)
    side = _side(matrix, centre - low, high - centre, high - low)
    return steps + np.clip(side // 2 - centre, -low, side - high), side


def _side(matrix: int, before: int, after: int, length: int) -> int:
    """The header's matrix, unless partial Fourier needs more for these samples before the centre and from it on.

    Programs differ by one on where the centre of a full line is. That only tilts the image's phase, so it is let be.
    """
    side = max(matrix, length)
    fits = before <= side // 2 + 1 and after <= side - side // 2 + 1
    return int(side if fits else 2 * max(before, after))
