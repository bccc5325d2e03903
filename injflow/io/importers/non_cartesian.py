"""From samples on a trajectory to measurements of a complex image: coil maps from the centre, and the noise level."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from injflow.core.arrays import finite_complex
from injflow.core.errors import InputError, dimensions
from injflow.core.settings import ImportSettings
from injflow.io.importers import coils
from injflow.io.importers.coil_maps import with_maps
from injflow.io.importers.mri_noise import whitening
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
_ALIKE = 2.0
"""Powers within this factor may both be noise alone. A round number, not tuned."""
_OVERSAMPLED = 0.6
"""At steps shorter than this, in cycles, frequencies above 0.3 along a shot lie outside the field of view."""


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
    mixing, level = _noise(source, slices, settings, report)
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
            scan = ScanBatch(y, GaussianNoise(np.array(level)), NonCartesian.from_parts((2, *sides), parts), gain)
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


def _noise(
    source: Shots, slices: np.ndarray, settings: ImportSettings, report: Report
) -> tuple[np.ndarray | None, float]:
    """The mixing that whitens the coils, if they need it, and the noise level."""
    count: float
    if source.noise is None:
        found = [_beyond_the_object(_read(source, n), source.trajectory(n)) for n in map(int, some_slices(slices))]
        covariance, count = np.mean([each[0] for each in found], 0), sum(each[1] for each in found)
    else:
        covariance, count = source.noise
    mixing, level = whitening(covariance, count), float(np.sqrt(np.trace(covariance).real / source.coils / 2))
    if mixing is not None:
        report.did("The coils are mixed so that their noise is equal and independent.")
    if settings.noise_std is None:
        report.did(f"Estimated a noise level of {level:.3g} (--noise-std states it).")
    return mixing, level if settings.noise_std is None else settings.noise_std


def _beyond_the_object(samples: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, int]:
    """The covariance of what varies along the shots too quickly to come from the field of view's inside.

    The window leaves out the centre of k-space, where the signal is strong. Unless the shots are oversampled, some
    signal remains. The quietest shots then give one level, with a count of 0 samples, so that no whitening follows.
    """
    radii = np.linalg.norm(points, axis=-1)
    window = np.hanning(radii.shape[1] + 2)[1:-1] * radii**2
    step = np.median(np.linalg.norm(np.diff(points, axis=1), axis=-1)) if radii.shape[1] > 1 else np.inf
    # A receiver damps the very edge of its band.
    low, high = (0.3, 0.4) if step < _OVERSAMPLED else (0.42, 0.5)
    frequencies = np.abs(np.fft.fftfreq(radii.shape[1]))
    band = (frequencies >= min(low, frequencies.max())) & (frequencies <= high)
    energies = np.square(window, dtype=float).sum(1).clip(min=1e-30)
    rest = np.fft.fft(samples * window)[..., band] / np.sqrt(energies)[:, None]
    if step >= _OVERSAMPLED:
        powers = np.square(np.abs(rest)).mean((0, 2))
        rest = rest[:, powers <= _ALIKE * np.quantile(powers, 0.1)]
    rest = rest.reshape(len(samples), -1)
    covariance = rest @ rest.conj().T / rest.shape[1]
    if step < _OVERSAMPLED:
        return covariance, rest.shape[1] // 2
    # What signal remains lies in a few mixtures of the coils.
    quieter = np.linalg.eigvalsh(covariance)[: -(-len(samples) // 2)].mean()
    return np.eye(len(samples)) * min(np.trace(covariance).real / len(samples), _ALIKE * quieter), 0
