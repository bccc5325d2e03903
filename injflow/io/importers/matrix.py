"""Compressed sensing from a matrix and its measurements, in NumPy or MATLAB files."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from injflow.core.arrays import MAX_COLOUR_CHANNELS, real
from injflow.core.errors import InputError, about, dimensions
from injflow.core.limits import check_image_shape, check_matrix_shape
from injflow.core.settings import ImportSettings
from injflow.io.importers.files import MATLAB, Arrays
from injflow.io.importers.fitting import unexplained
from injflow.io.importers.scan import (
    CT_FLAGS,
    MRI_FLAGS,
    ImportedScans,
    Piece,
    Report,
    check_axes,
    chosen_slices,
    counted,
    in_chunks,
    refuse_flags,
)
from injflow.physics.noise import GaussianNoise
from injflow.physics.scans import ScanBatch
from injflow.physics.specs import Matrix

MATRIX_NAMES = ("a", "matrix", "phi", "sensing_matrix", "measurement_matrix", "h")
_MEASUREMENT_NAMES = ("y", "measurements", "b", "m")
_TRUTH_NAMES = ("x_true", "x", "images")
_ASSUMED_NOISE = 0.01
_POOR_FIT = 0.5


@dataclass(frozen=True)
class _Truth:
    """The stored images, flattened in the way that explains the measurements best."""

    vectors: np.ndarray
    shape: tuple[int, ...] | None
    order: str | None
    misfit: float


def import_matrix(arrays: Arrays, holder: Arrays, settings: ImportSettings, report: Report) -> ImportedScans:
    """`holder` has the matrix, and may be the file that has the measurements."""
    refuse_flags(settings, "a matrix", "accelerate", *MRI_FLAGS, *CT_FLAGS)
    with about(holder.path):
        matrix_name = _matrix_name(holder, settings.variable if holder is arrays else None)
        check_matrix_shape(holder[matrix_name].shape, matrix_name)
        stored = holder.whole(matrix_name)
    others = [name for name in arrays.numeric() if len(stored) in arrays[name].shape]
    likely = arrays.called(*_MEASUREMENT_NAMES) or [n for n in others if holder is not arrays or n != matrix_name]
    if holder is not arrays and len(arrays) == 1:
        likely = arrays.numeric()
    name = arrays.choose(settings.variable, likely, "the measurements")
    y = _by_image(arrays.whole(name), len(stored), name, arrays.form, settings)
    report.found(
        f"the {dimensions(stored.shape)} matrix {matrix_name}, and {name}, which measures {counted(len(y), 'image')}."
    )
    if np.iscomplexobj(stored) or np.iscomplexobj(y):
        stored, y = np.concatenate([stored.real, stored.imag]), np.concatenate([y.real, y.imag], 1)
        report.assumed("real images. Each complex measurement becomes two: all real parts, then all imaginary parts.")
    with about(holder.path):
        matrix = real(stored, matrix_name)
    y, gain = real(y, name), settings.gain or 1.0
    truth = _truth(arrays, matrix, y / gain, report)
    shape = _image_shape(arrays, matrix.shape[1], truth.shape if truth else None, settings, report)
    pixels = np.arange(matrix.shape[1]).reshape(shape)
    if _order(holder, truth.order if truth else None, settings, report) == "column":
        pixels = pixels.reshape(shape[0], shape[2], shape[1]).swapaxes(1, 2)
        matrix = matrix.take(pixels.ravel(), 1)
    operator, slices = Matrix(shape, matrix), chosen_slices(len(y), settings)
    noise_std = _noise_std(arrays, operator, y, truth.misfit * gain if truth else None, settings, report)

    def pieces() -> Iterator[Piece]:
        for rows in in_chunks(slices, sum(matrix.shape)):
            level = noise_std if noise_std.ndim == 0 else noise_std[rows]
            yield Piece(
                ScanBatch(y[rows], GaussianNoise(level), operator, gain),
                truth.vectors[rows][:, pixels] if truth else None,
            )

    return ImportedScans(len(slices), pieces())


def _matrix_name(arrays: Arrays, measurements: str | None) -> str:
    taken = {measurements, *arrays.called(*_MEASUREMENT_NAMES), *arrays.called(*_TRUTH_NAMES)}
    planes = [name for name in arrays.numeric() if len(arrays[name].shape) == 2]
    likely = [name for name in arrays.called(*MATRIX_NAMES) if name in planes]
    likely = likely or [name for name in planes if name not in taken and min(arrays[name].shape) > 1]
    if len(arrays) == 1 and not planes and (names := arrays.numeric()):
        raise InputError(f"it is {dimensions(arrays[names[0]].shape)}, but a matrix has rows and columns.")
    if len(likely) != 1 or 0 in arrays[likely[0]].shape:
        raise InputError(
            f"{'several arrays could be' if len(likely) > 1 else 'no array looks like'} the measurement matrix.\n"
            "Call it A, or give a file that holds it alone with --operator-file."
        )
    return likely[0]


def _by_image(y: np.ndarray, rows: int, name: str, form: str, settings: ImportSettings) -> np.ndarray:
    """As (B, m)."""
    if settings.axes is not None:
        check_axes(settings.axes, y.shape, {"slice": (0, 1), "measurement": (1, 1)})
        y = np.atleast_2d(np.moveaxis(y, settings.axes.index("measurement"), -1))
    elif y.size == rows:
        y = y.reshape(1, rows, order="F" if form == MATLAB else "C")
    elif y.shape == (rows, rows):
        raise InputError(
            f"{name} is {dimensions(y.shape)}, so either axis could be the images.\n"
            "Give --axes image,measurement or --axes measurement,image."
        )
    elif y.ndim == 2 and len(y) == rows:
        y = y.T
    if y.ndim != 2 or y.shape[1] != rows or y.size == 0:
        raise InputError(
            f"{name} is {dimensions(y.shape)}, but the matrix has {rows:,} rows, one for each measurement."
        )
    return y


def _truth(arrays: Arrays, matrix: np.ndarray, y: np.ndarray, report: Report) -> _Truth | None:
    for name in arrays.called(*_TRUTH_NAMES)[:1]:
        if math.prod(arrays[name].shape) == len(y) * matrix.shape[1] and arrays[name].dtype.kind != "c":
            stored = arrays.whole(name)
            readings = [
                _Truth(vectors, shape, order, float(np.sqrt(np.square(y - vectors @ matrix.T, dtype=float).mean())))
                for vectors, shape, order in _readings(real(stored, name), len(y))
            ]
            best = min(readings, key=lambda reading: reading.misfit, default=None)
            if best and best.misfit <= _POOR_FIT * np.sqrt(np.square(y, dtype=float).mean()):
                report.found(f"the true images {name}, which are kept for scores.")
                return best
        report.warn(f"the matrix does not turn {name} into the measurements, so {name} was left out.")
    return None


def _readings(images: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, tuple[int, ...] | None, str | None]]:
    """Each way to take an array for `count` flattened images: its vectors, an image's shape, and the order."""
    stacks = [images[None]] if count == 1 else []
    stacks += [np.moveaxis(images, axis, 0) for axis in (0, -1) if images.shape[axis] == count]
    for stack in stacks:
        if sum(side > 1 for side in stack.shape[1:]) < 2:
            yield stack.reshape(count, -1), None, None
        elif stack.ndim in (3, 4):
            shape = (1, *stack.shape[1:])[-3:]
            if shape[0] > MAX_COLOUR_CHANNELS >= shape[2]:
                stack, shape = np.moveaxis(stack, 3, 1), (shape[2], *shape[:2])
            yield stack.reshape(count, -1), shape, "row"
            yield stack.swapaxes(-1, -2).reshape(count, -1), shape, "column"


def _image_shape(
    arrays: Arrays, pixels: int, of_truth: tuple[int, ...] | None, settings: ImportSettings, report: Report
) -> tuple[int, ...]:
    stored = [real(arrays.whole(name), name).ravel().tolist() for name in arrays.called("image_shape", "img_size")]
    side = settings.size or math.isqrt(pixels)
    shape = settings.image_shape or (None if settings.size else next(iter(stored), of_truth))
    if shape is None:
        shape = (min(max(1, pixels // side**2), MAX_COLOUR_CHANNELS), side, side)
        if settings.size is None and side**2 == pixels:
            report.assumed(f"{side}×{side} images (--image-shape changes this).")
    if len(shape) not in (2, 3) or math.prod(shape) != pixels or any(n < 1 or n % 1 for n in shape):
        raise InputError(
            f"the matrix has {pixels:,} columns, which are not the pixels of a "
            f"{'×'.join(f'{n:g}' for n in shape):.60} image.\n"
            "Give the images' shape with --image-shape H W, or C H W."
        )
    check_image_shape(shape)
    return (1, *map(int, shape))[-3:]


def _order(holder: Arrays, of_truth: str | None, settings: ImportSettings, report: Report) -> str:
    """MATLAB's x(:) runs down the columns, and NumPy's ravel along the rows, even in a file that SciPy saved."""
    if settings.order is not None:
        return settings.order
    if of_truth is not None:
        report.found(f"from the true images that the matrix takes pixels {of_truth} by {of_truth}.")
        return of_truth
    by_matlab = False
    if holder.form == MATLAB and isinstance(holder.path, Path):
        with holder.path.open("rb") as file:
            by_matlab = not file.read(116).startswith(b"MATLAB 5.0 MAT-file Platform: ")
    order, habit = ("column", "MATLAB's x(:)") if by_matlab else ("row", "NumPy's ravel")
    report.assumed(f"that the matrix takes pixels {order} by {order}, like {habit} (--order changes this).")
    return order


def _noise_std(
    arrays: Arrays, operator: Matrix, y: np.ndarray, misfit: float | None, settings: ImportSettings, report: Report
) -> np.ndarray:
    """One level, or one for each image as (B, 1)."""
    if settings.noise_std is not None:
        return np.array(settings.noise_std)
    for name in arrays.called("noise_std", "sigma")[:1]:
        levels = real(arrays.whole(name), name)
        if levels.size not in (1, len(y)):
            raise InputError(f"{name} is {dimensions(levels.shape)}, but it must be one level, or one for each image.")
        report.found(f"the noise level {name}, {levels.mean():.3g}.")
        return levels.reshape(() if levels.size == 1 else (-1, 1))
    rows, pixels = operator.array.shape
    if misfit is not None:
        report.did(f"Estimated a noise level of {misfit:.3g} from the true images (--noise-std states it).")
        return np.array(misfit)
    if rows > 1.5 * pixels:
        level = np.linalg.norm(unexplained(operator, y[:1])) / np.sqrt(rows - pixels)
        report.did(f"Estimated a noise level of {level:.3g} from what no image explains (--noise-std states it).")
        return np.array(level)
    level = _ASSUMED_NOISE * np.sqrt(np.square(y, dtype=float).mean())
    report.doubt(
        f"the noise cannot be told from so few measurements, so {level:.3g}, 1% of their size, was assumed. "
        "Give --noise-std."
    )
    return np.array(level)
