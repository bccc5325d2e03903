"""How good a result is."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from injflow.core.stored import StoredResult

_OBJECT_THRESHOLD = 0.05
"""The share of the intensity range above which a pixel belongs to the object. A convention, not tuned."""
_ESTIMATES = {"psnr": "mean", "projection_psnr": "projection", "naive_psnr": "naive"}


def psnr(estimate: np.ndarray, truth: np.ndarray, peak: float = 1.0) -> float:
    """The mean over images (B, …) of 10 log₁₀(peak² / mean squared error), in dB."""
    error = np.square((estimate - truth) / peak).reshape(len(truth), -1).mean(1)
    return float(-10 * np.log10(error.clip(1e-20)).mean())


def intensity_range(truth: np.ndarray) -> tuple[float, float]:
    """[0, 1], or the images' own range where that is wider."""
    return min(0.0, float(truth.min())), max(1.0, float(truth.max()))


def score(result: StoredResult) -> dict[str, float]:
    """Counts and misfit and, over the images whose truth is known, accuracy and the quality of the intervals.

    Coverage counts the object alone (above 5% of the intensity range), since an empty background is easy to cover.
    The interval score is Winkler's, over all pixels: the width, plus 2/(1 − level) times any miss.
    """
    return score_parts(lambda: [result])


def score_parts(parts: Callable[[], Iterable[StoredResult]]) -> dict[str, float]:
    """`score` for a result that comes in parts. `parts` is called twice, since the intensity range comes first."""
    sums: dict[str, float] = defaultdict(float)
    extremes: list[float] = []
    for part in parts():
        sums["images"] += len(part.misfit)
        sums["converged"] += int(part.converged.sum())
        sums["misfit"] += float(part.misfit.sum(dtype=float))
        if part.out_of_distribution is not None:
            sums["flagged"] += np.count_nonzero(part.out_of_distribution)
        if len(truth := _known(part)[0]):
            extremes += intensity_range(truth)
    scores: dict[str, float] = {name: int(sums[name]) for name in ("images", "converged", "flagged") if name in sums}
    scores |= {"calibrated": part.calibrated, "misfit": round(sums["misfit"] / sums["images"], 3)}
    return scores | _accuracy(parts(), min(extremes), max(extremes)) if extremes else scores


def _accuracy(parts: Iterable[StoredResult], low: float, high: float) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for part in parts:
        truth, maps = _known(part)
        if not len(truth):
            continue
        sums["images"] += len(truth)
        for label, name in _ESTIMATES.items():
            sums[label] += len(truth) * psnr(maps[name], truth, high - low)
        miss = np.maximum(maps["lower"] - truth, 0) + np.maximum(truth - maps["upper"], 0)
        for region, misses in (("image", miss), ("object", miss[truth > low + _OBJECT_THRESHOLD * (high - low)])):
            sums[region] += misses.size
            sums[f"covered {region}"] += np.count_nonzero(misses == 0)
        sums["winkler"] += (maps["upper"] - maps["lower"] + 2 / (1 - part.level) * miss).sum(dtype=float)
    scores = {label: round(sums[label] / sums["images"], 2) for label in _ESTIMATES}
    if part.has_posterior:
        region = "object" if sums["object"] else "image"
        scores["coverage"] = round(float(sums[f"covered {region}"] / sums[region]), 3)
        scores["interval_score"] = float(f"{sums['winkler'] / sums['image']:.4g}")
    return scores


def _known(part: StoredResult) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The true images that have no gaps, and their maps."""
    if part.truth is None:
        return np.empty(0), {}
    known = np.isfinite(part.truth).all((1, 2, 3))
    return part.truth[known], {name: values[known] for name, values in part.maps.items()}
