"""From sinograms to measurements: the geometry in pixels, the rotation centre and the noise level."""

from collections.abc import Iterator

import numpy as np
import torch

from injflow.core.errors import InputError
from injflow.core.limits import check_image_shape
from injflow.core.settings import ImportSettings
from injflow.io.importers.fitting import residual
from injflow.io.importers.rotation import rotation_centre
from injflow.io.importers.scan import (
    ImportedScans,
    Piece,
    Report,
    chosen_slices,
    counted,
    in_chunks,
    refuse_flags,
    scanner_gain,
)
from injflow.io.importers.sinograms import Sinograms
from injflow.physics.noise import GaussianNoise
from injflow.physics.operators import Ct
from injflow.physics.scans import ScanBatch

_SAMPLED_SLICES = 5
_FITTED_VOLUME = 2**22
"""The most pixels times views for which the model's own error is measured."""
_LEAST_FREEDOM = 0.2
_SHADOW = 0.1
_MEDIAN_OF_NORMAL = 0.6745


def import_ct(source: Sinograms, settings: ImportSettings, report: Report) -> ImportedScans:
    refuse_flags(settings, "CT", "trim", "order", "image_shape")
    slices, side, degrees = chosen_slices(source.count, settings), settings.size or source.field, source.degrees
    check_image_shape((side, side))
    report.found(
        f"{counted(source.count, 'slice')} of {source.detectors:,} detectors, "
        f"at {counted(len(degrees), 'angle')} from {degrees.min():g} to {degrees.max():g} degrees."
    )
    spread = np.unique(slices[np.arange(1, 2 * _SAMPLED_SLICES, 2) * len(slices) // (2 * _SAMPLED_SLICES)])
    samples = [source.read(index, index + 1)[0] for index in spread]
    centre = _centre(source, samples, settings, report)
    views = np.arange(0, len(degrees), settings.accelerate or 1).astype(int)
    if len(views) < len(degrees):
        report.did(f"Kept {len(views)} of {len(degrees)} views, evenly spread.")
    operator = _operator(source, side, centre, degrees[views])
    pixel = source.field / side
    width = f"{pixel * source.unit_mm:.6g} mm" if source.unit_mm else f"{pixel:.4g} of the detector's"
    report.did(f"The image is {side}×{side} about the axis, and a pixel spans {width} (--size changes this).")
    noise_std = settings.noise_std
    if noise_std is None:
        noise_std = _level(max(samples, key=np.sum), views, operator, report)
    gain = scanner_gain(settings, report)

    def pieces() -> Iterator[Piece]:
        for chunk in in_chunks(slices, source.detectors * len(degrees), source.packed_slices):
            runs = np.split(chunk, np.flatnonzero(np.diff(chunk) != 1) + 1)
            y = np.concatenate([source.read(run[0], run[-1] + 1) for run in runs])[:, None, :, views]
            measured = ScanBatch(np.ascontiguousarray(y), GaussianNoise(np.array(noise_std)), operator, gain)
            yield Piece(measured, names=[f"slice {index}" for index in chunk], affines=_affine(source, side))

    return ImportedScans(len(slices), pieces())


def _centre(source: Sinograms, samples: list[np.ndarray], settings: ImportSettings, report: Report) -> float:
    middle = (source.detectors - 1) / 2
    if settings.centre is not None:
        if not 0 <= settings.centre <= source.detectors - 1:
            raise InputError(f"--centre is {settings.centre:g}, but its detectors are 0 to {source.detectors - 1}.")
        return settings.centre
    if source.centre is not None:
        return source.centre
    if found := rotation_centre(np.mean(samples, 0), source.degrees):
        centre, method = found
        report.did(
            f"Estimated, {method}, that the axis falls on detector {centre:.2f}, "
            f"{centre - middle:+.2f} from the middle (--centre states it)."
        )
        return centre
    report.doubt(
        f"these views do not show where the axis falls, so the middle, {middle:g}, was assumed. Give --centre."
    )
    return middle


def _operator(source: Sinograms, side: int, centre: float, degrees: np.ndarray) -> Ct:
    scale, before, behind = side / source.field, source.source_distance, source.detector_distance
    spacing = scale * (1 + (behind or 0) / (before or 1))
    return Ct(
        (1, side, side),
        degrees,
        detector_count=source.detectors,
        detector_spacing=spacing,
        centre_offset=(centre - (source.detectors - 1) / 2) * spacing,
        source_distance=before and before * scale,
        detector_distance=behind and behind * scale,
        axis_position=(side - 1) / 2,
    )


def _level(sinogram: np.ndarray, views: np.ndarray, operator: Ct, report: Report) -> float:
    noise, left = _roughness(sinogram), _left_over(sinogram[:, views], operator)
    more = f", raised to {left:.3g} by what an image of this size leaves over" * (left > noise)
    report.did(f"Estimated a noise level of {noise:.3g}{more} (--noise-std states it).")
    return max(noise, left)


def _roughness(sinogram: np.ndarray) -> float:
    """From second differences in the object's shadow, along both axes, which leave little of a smooth sinogram."""
    rough, values = sinogram.astype(float), sinogram
    for axis in (0, 1):
        if sinogram.shape[axis] > 2:
            rough, values = np.diff(rough, 2, axis) / np.sqrt(6), np.delete(values, [0, -1], axis)
    shadow = np.abs(values) >= _SHADOW * np.abs(values).max()
    return float(np.median(np.abs(rough[shadow])) / _MEDIAN_OF_NORMAL) if max(sinogram.shape) > 2 else 0.0


def _left_over(sinogram: np.ndarray, operator: Ct) -> float:
    """The level of white noise that would leave as much unexplained, or 0 where an image explains nearly anything."""
    step = -(-len(operator.array) * operator.image_shape[1] ** 2 // _FITTED_VOLUME)
    if operator.image_shape[1] ** 2 > _FITTED_VOLUME / 8:
        return 0.0
    fewer = Ct.from_parts(operator.image_shape, operator.parts() | {"angles": operator.array[::step]})
    physics, y = fewer.physics(torch.device("cpu")), sinogram[None, :, ::step]
    # Rays that miss the image say nothing of its error.
    seen = physics.A(torch.ones(1, *operator.image_shape))[0].numpy() > 1
    white = np.random.default_rng(0).standard_normal(y.shape)
    left, freedom = (np.square(residual(physics, data)[seen], dtype=float).sum() for data in (y, white))
    return float(np.sqrt(left / freedom)) if freedom > _LEAST_FREEDOM * seen.sum() else 0.0


def _affine(source: Sinograms, side: int) -> np.ndarray | None:
    """To the geometry's x and y, in millimetres."""
    if source.unit_mm is None:
        return None
    step = source.unit_mm * source.field / side
    half = step * (side - 1) / 2
    return np.array([[[0, step, 0, -half], [-step, 0, 0, half], [0, 0, source.unit_mm, 0], [0, 0, 0, 1]]])
