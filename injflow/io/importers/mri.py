"""From k-space to measurements of a real image: the mask, coil maps with the image's phase, and the noise level."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from injflow.core.arrays import real
from injflow.core.errors import InputError, dimensions
from injflow.core.settings import ImportSettings
from injflow.io.importers import coils
from injflow.io.importers.kspace import KSpace, check_layout
from injflow.io.importers.mri_header import non_cartesian
from injflow.io.importers.mri_noise import Edge, error_levels, whitening
from injflow.io.importers.scan import (
    CT_FLAGS,
    MATRIX_FLAGS,
    ImportedScans,
    Piece,
    Report,
    chosen_slices,
    counted,
    refuse_flags,
    scanner_gain,
)
from injflow.physics.noise import GaussianNoise
from injflow.physics.operators import Mri
from injflow.physics.operators.mri import sampled_lines
from injflow.physics.scans import ScanBatch

_LEAST_CENTRE = 4
_LEVEL, _PEAKED, _HOLLOW = 1.5, 30.0, 0.1
"""Ratios of the power near the centre of k-space to the power at its edge."""


@dataclass(frozen=True)
class _Survey:
    mask: np.ndarray
    """What was measured in every slice."""
    same_masks: bool
    edge: Edge


def import_mri(source: KSpace, settings: ImportSettings, report: Report) -> ImportedScans:
    refuse_flags(settings, "MRI", *CT_FLAGS, *MATRIX_FLAGS)
    slices = chosen_slices(source.count, settings)
    report.found(
        f"{counted(source.count, 'slice')} of {dimensions(source.sides)}, with {counted(source.coils, 'coil')}."
    )
    source = _trimmed(source, settings, report)
    sides = source.sides if settings.size is None else (settings.size, settings.size)
    check_layout(source.coils, sides)
    survey = _survey(source, slices, report)
    if sides != source.sides:
        report.did(f"k-space is cut or padded about its centre to {dimensions(sides)}, with the same field of view.")
        field = source.field_mm[:2] if all(source.field_mm[:2]) else source.sides
        if abs(np.log(field[0] / field[1])) > 0.02:
            report.did(
                f"The field of view is not square, so a pixel is {field[0] / field[1]:.2f} times as tall as wide."
            )
    kept = _kept_lines(coils.centred(survey.mask, sides), source.readout_axis, settings, report)
    mixing, noise = _noise(source, survey.edge, report)
    _describe_maps(coils.centred(survey.mask, sides) & kept, source.coils, report)
    gain = scanner_gain(settings, report)

    def pieces() -> Iterator[Piece]:
        lowest, highest = np.inf, 0.0
        for index in slices:
            samples, mask = _read(source, index)
            samples, mask = coils.centred(samples, sides), coils.centred(mask, sides) & kept
            truth = None if kept.all() else _full_image(samples)[None, None] / (gain or 1)
            samples = samples * mask
            maps = coils.coil_maps(samples, mask, noise)
            if mixing is not None:
                # Mixed alike, so that the image keeps the shading of the coils' root sum of squares.
                samples, maps = np.tensordot(mixing, samples, 1), np.tensordot(mixing, maps, 1)
            y = np.stack([samples.real, samples.imag])
            masks, maps = mask if survey.same_masks else mask[None], maps[None] if len(slices) > 1 else maps
            operator = Mri((1, *sides), masks, maps, mixing, estimated_maps=1)
            if settings.noise_std is None:
                levels = error_levels(y, operator, noise)
                lowest, highest = min(lowest, levels.min()), max(highest, levels.max())
                noise_std = levels[0, 0] if len(slices) == 1 and lowest == highest else levels[None, None, None]
            measured = ScanBatch(
                y[None],
                GaussianNoise(np.array(noise_std if settings.noise_std is None else settings.noise_std)),
                operator,
                gain,
            )
            yield Piece(measured, truth, [source.name(index)], _affine(source, index, sides))
        if settings.noise_std is None:
            more = f", and up to {highest:.3g} where a real image with these maps leaves more over" * bool(
                highest > lowest
            )
            report.did(f"Estimated a noise level of {lowest:.3g}{more} (--noise-std states it).")

    return ImportedScans(len(slices), pieces())


def _read(source: KSpace, index: int) -> tuple[np.ndarray, np.ndarray]:
    samples, mask = source.read(int(index))
    name = f"the k-space of {source.name(index)}"
    return real(samples.real, name) + 1j * real(samples.imag, name), mask


def _full_image(samples: np.ndarray) -> np.ndarray:
    """The root sum of squares of the coils' images, which is the truth for a scan that --accelerate thins."""
    return np.linalg.norm(coils.to_image(samples.astype(complex)), axis=0).astype(np.float32)


def _trimmed(source: KSpace, settings: ImportSettings, report: Report) -> KSpace:
    """With --trim, the k-space of the part of the field of view that the header says to show."""
    axis = source.readout_axis
    length = round(source.sides[axis] / source.oversampling)
    if length >= source.sides[axis]:
        refuse_flags(settings, "a scan with no header that says that its readout is oversampled", "trim")
        return source
    hint = "" if settings.trim else " (--trim removes this)"
    report.found(f"that the readout is oversampled {source.oversampling:.3g} times{hint}.")
    if not settings.trim:
        return source
    sides = (length, source.sides[1]) if axis == 0 else (source.sides[0], length)
    field = tuple(
        side * length / source.sides[axis] if place == axis else side for place, side in enumerate(source.field_mm)
    )

    def read(index: int) -> tuple[np.ndarray, np.ndarray]:
        samples, mask = source.read(index)
        if (mask.any(axis) != mask.all(axis)).any():
            raise InputError("--trim needs whole readouts, but some of these have samples missing.")
        hybrid = coils.centred(coils.to_image(samples, (axis - 2,)), sides)
        return coils.to_kspace(hybrid, (axis - 2,)), coils.centred(mask, sides)

    report.did(f"The readout is trimmed to {length} samples.")
    return replace(source, sides=sides, read=read, field_mm=field, oversampling=1.0)


def _survey(source: KSpace, slices: np.ndarray, report: Report) -> _Survey:
    edge, power, repeats = Edge(source.coils), np.zeros(source.sides), np.zeros(source.sides, int)
    for index in slices:
        samples, mask = _read(source, index)
        if not mask.any():
            raise InputError(f"{source.name(index)} holds only zeros. Leave it out with --slices.")
        edge.add(samples, mask)
        power += np.square(np.abs(samples), dtype=float).sum(0) * mask
        repeats += mask
    _check_centred(power, repeats, report)
    same_masks = bool(np.isin(repeats, (0, len(slices))).all())
    share = repeats.mean() / len(slices)
    if share == 1:
        report.found("that k-space is fully sampled.")
    else:
        masks = "one mask" if same_masks else "a mask for each slice"
        report.found(
            f"{masks}, with {round(share * repeats.size):,} of {repeats.size:,} samples ({1 / share:.2f}-fold)."
        )
    return _Survey(repeats == len(slices), same_masks, edge)


def _check_centred(power: np.ndarray, repeats: np.ndarray, report: Report) -> None:
    """An image's power peaks at the centre along both axes. That of radial spokes peaks along only one."""
    ratios = []
    for axis in (0, 1):
        total, count = power.sum(1 - axis), repeats.sum(1 - axis)
        lines = sorted(np.flatnonzero(count), key=lambda line: abs(line - len(count) // 2))
        inner, outer = lines[: max(1, len(lines) // 4)], lines[-max(1, len(lines) // 4) :]
        levels = [total[part].sum() / count[part].sum() + 1e-300 + 1e-12 * power.mean() for part in (inner, outer)]
        ratios.append(levels[0] / levels[1] if len(lines) >= 2 * _LEAST_CENTRE else np.nan)
    if any(ratio < _HOLLOW for ratio in ratios):
        raise InputError(
            "its power is at the edge of k-space, so it is either not centred or non-Cartesian (spiral).\n"
            "Save Cartesian data with the zero frequency at index N // 2, as fftshift gives it."
        )
    if np.max(ratios) > _PEAKED and np.min(ratios) < _LEVEL:
        raise non_cartesian("every line passes through the centre, as radial spokes do, unless --axes is wrong")
    if np.max(ratios) < _LEVEL:
        report.doubt("the power does not peak at the centre, as it does in k-space. Check --variable and --axes.")


def _kept_lines(mask: np.ndarray, readout_axis: int, settings: ImportSettings, report: Report) -> np.ndarray:
    """The phase-encoding lines that --accelerate keeps, as an array that broadcasts to the mask."""
    if settings.accelerate in (None, 1):
        return np.ones((1, 1), bool)
    lines = np.flatnonzero(mask.any(readout_axis))
    if (
        len(lines) == 0
        or np.ptp(lines) >= len(lines)
        or mask.sum() < 0.7 * len(lines) * mask.any(1 - readout_axis).sum()
    ):
        raise InputError("--accelerate needs a fully sampled scan, but this one is already undersampled.")
    total = mask.shape[1 - readout_axis]
    kept = sampled_lines(total, settings.accelerate or 1, np.random.default_rng(settings.seed))
    report.did(
        f"Kept {kept[lines].sum()} of {len(lines)} {('columns', 'rows')[readout_axis]}, a third of them at the centre."
    )
    return np.expand_dims(kept, readout_axis)


def _noise(source: KSpace, edge: Edge, report: Report) -> tuple[np.ndarray | None, float]:
    """The mixing that whitens the coils, if they need it, and an upper bound on the noise level."""
    if source.noise is None:
        mixing, level = whitening(edge.covariance, edge.count) if edge.is_noise else None, edge.level
    else:
        mixing, level = whitening(*source.noise), np.sqrt(np.trace(source.noise[0]).real / source.coils / 2)
    where = "the edge of k-space" if source.noise is None else "the noise scan"
    if mixing is not None:
        report.did(f"The coils are mixed so that their noise, measured in {where}, is equal and independent.")
    elif source.coils > 1:
        unseen = (
            "" if source.noise is not None or edge.is_noise else ", since signal hides it and there is no noise scan"
        )
        report.assumed(f"that the coils' noise is equal and independent{unseen}.")
    return mixing, float(level)


def _describe_maps(mask: np.ndarray, count: int, report: Report) -> None:
    centre = coils.full_centre(mask, coils.PHASE_WIDTH)
    method = "by ESPIRiT" if coils.has_centre_for_espirit(mask) else "from each coil's blurred view"
    what = "the image's phase" if count == 1 else f"coil maps {method}, and the image's phase,"
    report.did(f"Estimated {what} from the central {dimensions(centre)} samples.")
    if min(centre) < _LEAST_CENTRE:
        report.doubt("too little of the centre of k-space is fully sampled for a good estimate of phase and coil maps.")


def _affine(source: KSpace, index: int, sides: tuple[int, int]) -> np.ndarray | None:
    if not min(source.field_mm[:2]) > 0:
        return None
    steps = np.divide(source.field_mm[:2], sides)
    matrix = np.diag([*steps, source.field_mm[2] or 1, 1])
    matrix[:2, 3] = -steps * np.floor_divide(sides, 2)
    if source.placement is None:
        matrix[2, 3] = index * matrix[2, 2]
        return matrix[None]
    return (source.placement(int(index)) @ matrix)[None]
