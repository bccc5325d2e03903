"""What the posterior says about a pixel, a line or a region.

A point is (column, row), and the centre of a pixel has whole coordinates.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.path import Path

from injflow.core.errors import InputError
from injflow.dashboard.results import ResultFile

Points = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Profile:
    """The stored maps at some pixels, so with any calibration."""

    distance: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    truth: np.ndarray | None


@dataclass(frozen=True)
class Average:
    """The mean over a region: of the stored estimate, of each draw, and of the truth."""

    pixels: int
    estimate: float
    draws: np.ndarray
    truth: float | None

    def interval(self, level: float) -> tuple[float, float]:
        low, high = np.quantile(self.draws, [(1 - level) / 2, (1 + level) / 2])
        return float(low), float(high)

    def exceeding(self, threshold: float) -> int:
        return int((self.draws > threshold).sum())


def pixels_along(points: Points, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the pixels nearest to a point or a line, as far as it lies in the image."""
    reach = 4 * max(shape)
    start, end = np.rint(np.clip([points[0], points[-1]], -reach, reach))
    columns, rows = np.rint(np.linspace(start, end, int(np.abs(end - start).max()) + 1)).astype(int).T
    inside = (rows >= 0) & (rows < shape[0]) & (columns >= 0) & (columns < shape[1])
    if not inside.any():
        raise InputError("That lies outside the image.")
    return rows[inside], columns[inside]


def pixels_inside(corners: Points, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the pixels whose centres a polygon encloses, by the even-odd rule."""
    mask = np.zeros(shape, bool)
    if len(corners) > 2:
        centres = np.indices(shape)[::-1].reshape(2, -1).T
        mask = Path(np.asarray(corners, float)).contains_points(centres).reshape(shape)
    if not mask.any():
        raise InputError("That region holds no pixel's centre. Draw a larger one, inside the image.")
    rows, columns = np.nonzero(mask)
    return rows, columns


def profile(result: ResultFile, index: int, channel: int, rows: np.ndarray, columns: np.ndarray) -> Profile:
    mean, lower, upper = (result.maps[name][index, channel][rows, columns] for name in ("mean", "lower", "upper"))
    truth = result.truth(index, channel)
    distance = np.hypot(rows - rows[0], columns - columns[0])
    return Profile(distance, mean, lower, upper, None if truth is None else truth[rows, columns])


def average(result: ResultFile, index: int, channel: int, rows: np.ndarray, columns: np.ndarray) -> Average:
    window = slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)
    within = rows - rows.min(), columns - columns.min()
    draws = [
        result.draw(number, index, channel, window)[within].mean(dtype=float) for number in range(result.draw_count)
    ]
    stored = profile(result, index, channel, rows, columns)
    truth = None if stored.truth is None else float(stored.truth.mean(dtype=float))
    return Average(len(rows), float(stored.mean.mean(dtype=float)), np.array(draws), truth)
