"""The user's own coil maps and noise covariance, as BART, SigPy or any array holds them."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import permutations

import numpy as np

from injflow.core.arrays import finite_complex
from injflow.core.errors import InputError, about, dimensions
from injflow.io.importers.files import BART, Arrays
from injflow.io.importers.mri_source import MriSource, Source
from injflow.io.importers.scan import Report

_MAP_NAMES = ("coil_maps", "maps", "mps", "smaps", "sens", "sensitivities", "csm")
_COVARIANCE_NAMES = ("noise_covariance", "covariance", "cov", "covar", "psi", "noise")
_BART_SETS = 4
_POOR_FIT = 0.93
"""Right maps explain nearly all of the coils' blurred views. A round number, not tuned."""
_CLEARLY_BETTER = 0.005
"""By this much another order of the axes must fit better than the stored one. One coil fits any order."""


def with_maps(source: Source, arrays: Arrays, views: Callable[[], np.ndarray], report: Report) -> Source:
    """With maps for all images, for each image or for each slice. `views` gives the first image's, blurred."""
    with about(arrays.path):
        name = arrays.only(_MAP_NAMES, "coil maps")
        stored = arrays.whole(name)
        if arrays.form == BART and stored.ndim > _BART_SETS and stored.shape[_BART_SETS] > 1:
            report.warn(f"the file of coil maps has {stored.shape[_BART_SETS]} sets of maps. Only the first is used.")
            stored = stored[:, :, :, :, :1]
        slices = sorted({source.index(number).get("slice", 0) for number in range(source.count)})
        readings = _readings(finite_complex(stored, name).squeeze(), source, (1, source.count, len(slices)))
        if not readings:
            raise InputError(
                f"its coil maps are {dimensions(stored.shape)}, but the scan has {source.coils} coils and images of "
                f"{dimensions(source.sides)}.\nThey are on a Cartesian scan's own grid, or a trajectory's --size."
            )
    blurred = views()
    fits = [_fit(maps[0], blurred) for maps in readings]
    maps, fit = next(pair for pair in zip(readings, fits, strict=True) if pair[1] >= max(fits) - _CLEARLY_BETTER)
    report.found(f"the coil maps that were given, {dimensions(stored.shape)}. The image left to find is complex.")
    if fit < _POOR_FIT:
        report.doubt(
            f"the coil maps explain only {fit:.0%} of the centre of k-space. Are they this scan's, with its order of "
            "coils, and neither flipped nor conjugated? If not, put them right or leave out --coil-maps."
        )

    def own(number: int) -> np.ndarray:
        if len(maps) in (1, source.count):
            return maps[number % len(maps)]
        return maps[slices.index(source.index(number).get("slice", 0))]

    return replace(source, maps=own)


def with_covariance(source: Source, arrays: Arrays, report: Report) -> Source:
    """With a covariance E[n nᴴ] between the coils, (K, K), or that of samples of noise alone, (K, n) or (n, K)."""
    with about(arrays.path):
        name, coils = arrays.only(_COVARIANCE_NAMES, "a covariance"), source.coils
        stored = finite_complex(arrays.whole(name), name).astype(complex)
        long = [side for side in stored.shape if side > 1]
        if stored.size == coils**2 and set(long) <= {coils}:
            covariance, count = stored.reshape(coils, coils), math.inf
        elif coils in (*stored.shape, 1) and stored.size >= 10 * coils**2:
            samples = np.moveaxis(stored, stored.shape.index(coils) if coils > 1 else 0, 0).reshape(coils, -1)
            covariance, count = samples @ samples.conj().T / samples.shape[1], samples.shape[1]
        else:
            raise InputError(
                f"it is {dimensions(stored.shape)}, but the covariance of {coils} coils is {coils}×{coils}."
            )
        powers = np.linalg.eigvalsh(covariance)
        if (
            not np.allclose(covariance, covariance.conj().T, atol=1e-4 * abs(powers[-1]))
            or powers[0] <= -1e-6 * powers[-1]
            or powers[-1] <= 0
        ):
            raise InputError("it is no covariance: it must be Hermitian, with no negative eigenvalue.")
    report.found("the noise's covariance that was given.")
    return replace(source, noise=(covariance, count))


def _readings(stored: np.ndarray, source: MriSource, counts: tuple[int, ...]) -> list[np.ndarray]:
    """Every order of the axes that has the shape (images, K, …), since no two programs agree on one."""
    shapes = [(count, source.coils, *source.sides) for count in dict.fromkeys(counts)]
    if stored.ndim > len(shapes[0]):
        return []
    orders = (stored.transpose(order) for order in permutations(range(stored.ndim)))
    return [
        maps.reshape(shape) for maps in orders for shape in shapes if maps.shape == tuple(n for n in shape if n > 1)
    ]


def _fit(maps: np.ndarray, views: np.ndarray) -> float:
    """The share of the views' power that lies along the maps. Where they are zero they explain none."""
    step = (slice(None), *(slice(None, None, -(-side // 32)) for side in maps.shape[1:]))
    maps, views = maps[step].astype(complex), views[step].astype(complex)
    length = np.square(np.abs(maps)).sum(0)
    along = np.square(np.abs((maps.conj() * views).sum(0)))[length > 0] / length[length > 0]
    return float(along.sum() / (np.square(np.abs(views)).sum() or 1))
