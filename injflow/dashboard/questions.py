"""What the posterior says about a pixel, a line or a region.

A point is (column, row), and the centre of a pixel has whole coordinates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
from matplotlib.path import Path

from injflow.core.errors import InputError
from injflow.dashboard.address import View
from injflow.dashboard.results import ResultFile

Points = Sequence[Sequence[float]]
Pixels = tuple[np.ndarray, np.ndarray]
"""Rows and columns, each (N,)."""

_NUDGE = 1e-6
"""Moves a centre off an edge that runs through it, so that a box from 2 to 5 takes what NumPy's 2:5 takes."""


@dataclass(frozen=True)
class Profile:
    """The stored maps at N pixels, so with any calibration. `distance` is from the first, in pixels. All are (N,)."""

    distance: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    truth: np.ndarray | None


@dataclass(frozen=True)
class Answer:
    """One value, a pixel's or a region's mean, in the image's units. `low` to `high` holds it with chance `level`."""

    mean: float
    low: float
    high: float
    level: float
    calibrated: bool
    draws: np.ndarray
    """(K,): its value in each stored draw, which no calibration has widened. Empty for a point estimate."""
    truth: float | None
    inferred: float | None
    """The part of `mean` that comes from the prior, and not from the measurements."""

    def draws_above(self, threshold: float) -> int:
        """How many draws exceed the threshold."""
        return int((self.draws > threshold).sum())

    def probability_above(self, threshold: float) -> float:
        """By a Gaussian on each side of the mean that has the interval's end there, so that the two always agree."""
        reach = self.high - self.mean if threshold >= self.mean else self.mean - self.low
        if reach <= 0:
            return float(self.mean > threshold)
        return NormalDist(0, reach / NormalDist().inv_cdf((1 + self.level) / 2)).cdf(self.mean - threshold)


def pixels_of(view: View, shape: Sequence[int]) -> Pixels:
    """The rows and columns that a view's question is about, in an image of this (H, W)."""
    return (pixels_along if view.shape in ("pixel", "line") else pixels_inside)(view.corners(), shape)


def pixels_along(points: Points, shape: Sequence[int]) -> Pixels:
    """The rows and columns of the pixels nearest to a point or a line, as far as it lies in the image."""
    reach = 4 * max(shape)
    start, end = np.rint(np.clip([points[0], points[-1]], -reach, reach))
    columns, rows = np.rint(np.linspace(start, end, int(np.abs(end - start).max()) + 1)).astype(int).T
    inside = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])
    if not inside.any():
        raise InputError("That lies outside the image.")
    return rows[inside], columns[inside]


def pixels_inside(corners: Points, shape: Sequence[int]) -> Pixels:
    """The rows and columns of the pixels whose centres a polygon encloses, by the even-odd rule."""
    mask = np.zeros(shape, bool)
    if len(corners) > 2:
        centres = np.indices(shape)[::-1].reshape(2, -1).T + _NUDGE
        mask = Path(np.asarray(corners, float)).contains_points(centres).reshape(shape)
    if not mask.any():
        raise InputError("That region holds no pixel's centre. Draw a larger one, inside the image.")
    rows, columns = np.nonzero(mask)
    return rows, columns


def profile(result: ResultFile, index: int, channel: int, rows: np.ndarray, columns: np.ndarray) -> Profile:
    """The mean, the interval and any truth at these pixels of one slice and channel."""
    mean, lower, upper = (result.maps[name][index, channel][rows, columns] for name in ("mean", "lower", "upper"))
    truth = result.truth(index, channel)
    distance = np.hypot(rows - rows[0], columns - columns[0])
    return Profile(distance, mean, lower, upper, None if truth is None else truth[rows, columns])


def about_pixel(result: ResultFile, index: int, channel: int, rows: np.ndarray, columns: np.ndarray) -> Answer:
    """The mean and the interval are the stored ones, so with any calibration. `rows` and `columns` name one pixel."""
    stored, found = profile(result, index, channel, rows, columns), about_region(result, index, channel, rows, columns)
    mean, low, high = (float(values[0]) for values in (stored.mean, stored.lower, stored.upper))
    return replace(found, mean=mean, low=low, high=high, calibrated=result.calibrated)


def about_region(result: ResultFile, index: int, channel: int, rows: np.ndarray, columns: np.ndarray) -> Answer:
    """The mean over these pixels. Of each draw, only the box around them is read."""
    window = slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)
    within = rows - rows.min(), columns - columns.min()
    draws = np.array(
        [result.draw(number, index, channel, window)[within].mean(dtype=float) for number in range(result.draw_count)]
    )

    def average(plane: np.ndarray | None) -> float | None:
        return None if plane is None else float(plane[rows, columns].mean(dtype=float))

    mean = low = high = float(result.plane("mean", index, channel)[rows, columns].mean(dtype=float))
    if len(draws):
        mean, (low, high) = draws.mean(), np.quantile(draws, [(1 - result.level) / 2, (1 + result.level) / 2])
    inferred = average(result.plane("inferred", index, channel) if "inferred" in result.maps else None)
    return Answer(mean, low, high, result.level, False, draws, average(result.truth(index, channel)), inferred)
