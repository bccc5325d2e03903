"""How often intervals hold the truth, at every level."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from injflow.dashboard.results import ResultFile
from injflow.evaluation.scores import comparable, intensity_range, object_floor

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Coverage:
    """Shares of the object's pixels, as in `scores.score`."""

    curve: np.ndarray
    """At each of `LEVELS`, of the Gaussian interval mean ± z std."""
    stored: float
    """Of the file's own interval."""


def coverage(result: ResultFile) -> Coverage | None:
    """Over the slices whose truth is known. None if there are none, or if the result has no intervals."""
    if "truth" not in result.maps or not result.draw_count:
        return None
    known, extremes = [], []
    for rows in result.blocks():
        truth = result.maps["truth"][rows]
        if (finite := np.isfinite(truth).all((1, 2, 3))).any():
            known.append((rows, finite))
            extremes += [truth[finite].min(), truth[finite].max()]
    if not known:
        return None
    floor = object_floor(*intensity_range(np.array(extremes)))
    floor = floor if max(extremes) > floor else -np.inf
    reaches = [NormalDist().inv_cdf((1 + level) / 2) for level in LEVELS]
    hits, stored, pixels = np.zeros(len(LEVELS)), 0, 0
    for rows, finite in known:
        maps = {name: result.maps[name][rows] for name in ("mean", "std", "lower", "upper")}
        truth, maps = comparable(result.maps["truth"][rows], maps, result.truth_noise(rows), result.level)
        counted = finite[:, None, None, None] & (truth > floor)
        truth, mean, std, lower, upper = (values[counted] for values in (truth, *maps.values()))
        error = np.abs(truth - mean)
        hits += [(error <= reach * std).sum() for reach in reaches]
        stored += int(((lower <= truth) & (truth <= upper)).sum())
        pixels += len(truth)
    return Coverage(hits / pixels, stored / pixels) if pixels else None
