"""From samples on a trajectory to measurements of a complex image: coil maps from the centre, and the noise level."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from injflow.core.arrays import finite_complex
from injflow.core.errors import InputError, dimensions
from injflow.core.settings import ImportSettings
from injflow.io.importers import coils
from injflow.io.importers.coil_maps import with_maps
from injflow.io.importers.mri_noise import MriNoise
from injflow.io.importers.mri_noise.covariance import beyond_the_object
from injflow.io.importers.mri_source import Shots
from injflow.io.importers.phase_reference import PhaseReferences
from injflow.io.importers.scan import (
    ImportedScans,
    Piece,
    Report,
    chosen_slices,
    counted,
    refuse_flags,
    scanner_gain,
    some_slices,
)
from injflow.physics.calibration_region import calibration_region, covered
from injflow.physics.centre import central, full_centre, has_centre
from injflow.physics.noise import GaussianNoise
from injflow.physics.nonuniform import in_band
from injflow.physics.scans import ScanBatch
from injflow.physics.specs.non_cartesian import NonCartesian

_VIEW = 24
"""The most cycles a side in a blurred view."""


def import_shots(source: Shots, settings: ImportSettings, report: Report, maps: bool = True) -> ImportedScans:
    """One complex image for each chosen slice or frame. Without `maps`, none are estimated."""
    refuse_flags(settings, "non-Cartesian MRI", "trim", "roll", "hybrid")
    slices, sides = chosen_slices(source.count, settings), source.sides
    first = source.trajectory(int(slices[0]))
    shared = all(np.array_equal(source.trajectory(int(number)), first) for number in slices[1:])
    report.found(
        f"{counted(source.count, 'image')} of {dimensions(sides)}, each from {counted(len(first), 'shot')} of "
        f"{first.shape[1]:,} samples, with {counted(source.coils, 'coil')}."
    )
    kept = np.arange(0, len(first), settings.accelerate or 1).astype(int)
    if len(kept) < len(first):
        report.did(f"Kept {len(kept)} of {len(first)} shots, evenly spread.")
    if beyond := 1 - in_band(first, sides).mean():
        report.did(f"Left out the {beyond:.1%} of the samples that are finer than a pixel.")
    some = ((_read(source, number), source.trajectory(number)) for number in map(int, some_slices(slices)))
    noise = MriNoise(source, partial(beyond_the_object, some), settings.noise_std, report)
    noise.report_levels()
    mixing = noise.mixing
    if estimated := source.maps is None and source.coils > 1:
        known = covered(first[kept], sides)
        report.did(f"Estimated coil maps, first from the central {dimensions(full_centre(known, _VIEW))} cycles.")
        if not has_centre(known):
            report.doubt("too little of the centre of k-space is covered for good coil maps. Give --coil-maps.")
    gain, stacked = scanner_gain(settings, report), len(slices) > 1

    def pieces() -> Iterator[Piece]:
        references = None
        for number in map(int, slices):
            points = source.trajectory(number)[kept]
            samples = _read(source, number)[:, kept] * in_band(points, sides)
            parts: dict[str, Any] = {"trajectory": points if shared else points[None], "coil_mixing": mixing}
            if estimated:
                kspace = _centre(samples, points, sides)[0]
                references = references or PhaseReferences(kspace)
                reference = references.of(source.index(number), kspace)
                parts |= {"estimated_maps": 1, "unmapped_coils": source.coils}
                parts["phase_reference"] = reference[None] if stacked else reference
            else:
                given = np.ones((1, *sides), np.complex64) if source.maps is None else source.maps(number)
                given = np.ascontiguousarray(given) if mixing is None else np.tensordot(mixing, given, 1)
                parts["coil_maps"] = given[None] if stacked else given
            samples = samples if mixing is None else np.tensordot(mixing, samples, 1)
            y = np.stack([samples.real, samples.imag])[None]
            scan = ScanBatch(y, GaussianNoise(np.array(noise.level)), NonCartesian.from_parts((2, *sides), parts), gain)
            yield Piece(
                with_maps(scan, stacked) if estimated and maps else scan,
                names=[source.name(number)],
                affines=source.affine(number, sides),
                info=[source.scan_info(number)],
            )

    return ImportedScans(len(slices), pieces())


def blurred_views(source: Shots) -> np.ndarray:
    """The first image's coils (K, H, W), from the centre of k-space."""
    kspace, mask = _centre(_read(source, 0), source.trajectory(0), source.sides)
    return coils.blurred_views(coils.centred(kspace, source.sides), full_centre(mask, _VIEW))


def _read(source: Shots, number: int) -> np.ndarray:
    if not (samples := finite_complex(source.read(number), f"the k-space of {source.name(number)}")).any():
        raise InputError(f"{source.name(number)} holds only zeros. Leave it out with --slices.")
    return samples


def _centre(samples: np.ndarray, points: np.ndarray, sides: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The calibration region's k-space (K, h, w), in any units, and its mask."""
    scaled = torch.from_numpy(samples / np.abs(samples).max())[None]
    region = calibration_region(NonCartesian((2, *sides), points), scaled, np.ones(1))
    if not central(region.masks[0], (1, 1)).all():
        raise InputError("its trajectory misses the centre of k-space, which must be at 0.")
    return region.kspace[0].numpy(), region.masks[0]
