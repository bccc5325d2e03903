"""From the scans that a method solved to what their result keeps of them, and back."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from injflow.core.errors import InputError
from injflow.core.kept import KeptScan
from injflow.core.limits import check_scan_shape
from injflow.physics.noise import GaussianNoise
from injflow.physics.scans import ScanBatch
from injflow.physics.specs import OPERATORS, Matrix, Mri, OperatorSpec
from injflow.physics.specs.coils import WithCoils
from injflow.physics.specs.mri import DisplacedMri

if TYPE_CHECKING:
    from injflow.core.posterior import Posterior

MOST_MATRIX_ENTRIES = 2**22
"""16 MB. A larger matrix would outweigh the result, and every chunk of a run would hold a copy of it."""


def can_keep(spec: OperatorSpec) -> bool:
    """Not for a caller's own physics, which no file can hold, nor for a large matrix."""
    return spec.kind in OPERATORS and not (isinstance(spec, Matrix) and spec.array.size > MOST_MATRIX_ENTRIES)


def kept_scan(scan: ScanBatch) -> KeptScan:
    """Of one scan from `ScanBatch.take`, or one that was corrected after that. `with_scans` adds its prior and gain."""
    spec = scan.operator
    parts = {name: part for name, part in spec.parts().items() if name != "shots"}
    noise_std = scan.noise_std
    if isinstance(spec, WithCoils) and spec.estimated_maps and parts.pop("coil_maps", None) is not None:
        # `Preparation` estimates its own maps, and takes no account of import's.
        parts["unmapped_coils"] = np.array(spec.coils)
        levels = spec.noise_itself(spec.levels(noise_std)).astype(np.float32)
        noise_std = levels[:, None] if scan.y.ndim > levels.ndim else levels
    for axis in range(noise_std.ndim):
        if (noise_std == (first := noise_std.take([0], axis))).all():
            noise_std = first
    y = scan.y[np.broadcast_to(spec.measured, scan.y.shape)]
    return KeptScan("", spec.kind, spec.image_shape, 1.0, parts | {"y": y, "noise_std": noise_std})


def with_scans(posterior: Posterior, scans: ScanBatch, rows: Iterable[int], prior: str) -> Posterior:
    """The posterior of those `rows` of the scans, which keeps them. Any that it keeps already were corrected."""
    if not can_keep(scans.operator):
        return replace(posterior, kept=None)
    from injflow.core.parts import on_the_host

    corrected = dict(zip(rows, posterior.kept or [None] * len(posterior.mean), strict=True))
    kept = on_the_host(lambda row: corrected[row] or kept_scan(scans.take(slice(row, row + 1))), corrected)
    return replace(posterior, kept=[replace(each, prior=prior, gain=abs(scans.gain or 1.0)) for each in kept])


def restored(kept: KeptScan) -> ScanBatch:
    """The scan, checked as one from a measurement file is."""
    parts = dict(kept.arrays)
    kind = DisplacedMri if kept.kind == Mri.kind and "points" in parts else OPERATORS.get(kept.kind)
    needed = set() if kind is None else {"y", "noise_std", kind.dataset}
    if kind is None or not needed <= parts.keys() <= {*needed, *kind.optional_datasets, *kind.attributes}:
        raise InputError(f"its measurements are not those of an operator of the kind '{kept.kind:.40}'.")
    measured, noise_std = parts.pop("y"), parts.pop("noise_std")
    spec = kind.from_parts(kept.image_shape, {name: part if part.ndim else part.item() for name, part in parts.items()})
    check_scan_shape(spec.measurement_shape, "one image's measurement")
    y = np.zeros((1, *spec.measurement_shape), np.float32)
    entries = np.broadcast_to(spec.measured, y.shape)
    if measured.shape != (np.count_nonzero(entries),):
        raise InputError("its measurements do not fit their operator.")
    y[entries] = measured
    return ScanBatch(kept.gain * y, GaussianNoise(kept.gain * noise_std), spec, kept.gain)
