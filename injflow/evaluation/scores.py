"""A result's scores: its verdicts and misfit and, where the truth is known, PSNR, coverage and interval score."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from statistics import NormalDist
from typing import Any

import numpy as np

from injflow.core.full_scan import without_floor
from injflow.core.stored import StoredResult
from injflow.core.verdict import VERDICTS

Maps = dict[str, np.ndarray]

_OBJECT_THRESHOLD = 0.05
"""The share of the intensity range above which a pixel belongs to the object. A convention, not tuned."""
_ESTIMATES = {"psnr": "mean", "projection_psnr": "projection", "naive_psnr": "naive", "filled_psnr": "filled"}


def psnr(estimate: np.ndarray, truth: np.ndarray, peak: float = 1.0) -> float:
    """The mean over images (B, …) of 10 log₁₀(peak² / mean squared error), in dB."""
    error = np.square((estimate - truth) / peak).reshape(len(truth), -1).mean(1)
    return float(-10 * np.log10(error.clip(1e-20)).mean())


def intensity_range(truth: np.ndarray) -> tuple[float, float]:
    """From 0, or the lowest value if that is lower, to the highest. Blank images get [0, 1]."""
    low, high = min(0.0, float(truth.min())), max(0.0, float(truth.max()))
    return (low, high) if high > low else (0.0, 1.0)


def interval_scores(widths: np.ndarray, miss: np.ndarray, level: float) -> np.ndarray:
    """Winkler's score of each interval, from its width and its `misses`. Lower is better."""
    return widths + 2 / (1 - level) * miss


def object_floor(low: float, high: float) -> float:
    """The value above which a pixel belongs to the object, for that intensity range."""
    return low + _OBJECT_THRESHOLD * (high - low)


def in_object(truth: np.ndarray, low: float, high: float) -> np.ndarray:
    """The pixels that coverage counts, for that intensity range."""
    return truth > object_floor(low, high)


def misses(lower: np.ndarray, upper: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """How far each pixel's truth lies outside its interval."""
    return np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)


def comparable(truth: np.ndarray, maps: Maps, noise: np.ndarray | None, level: float) -> tuple[np.ndarray, Maps]:
    """The truths (B, C, H, W) and the maps by which to judge intervals.

    A truth from a full scan has `noise`, as in `StoredResult.truth_noise`. Its noise floor is then removed, and the
    intervals are widened to allow for that noise.
    """
    if noise is None:
        return truth, maps
    std, coils = noise.T[..., None, None, None]
    mean = maps["mean"]
    noise_width = NormalDist().inv_cdf((1 + level) / 2) * std
    lower = mean - np.hypot(mean - maps["lower"], noise_width)
    upper = mean + np.hypot(maps["upper"] - mean, noise_width)
    return without_floor(truth, std, coils), maps | {"std": np.hypot(maps["std"], std), "lower": lower, "upper": upper}


def score(result: StoredResult) -> dict[str, Any]:
    """Counts and misfit and, over the images whose truth is known, accuracy and the quality of the intervals.

    PSNR is over all pixels, and its peak is the intensity range of all the true images, so no score depends on units.
    Coverage counts the object alone (above 5% of the intensity range), since an empty background is easy to cover.
    The interval score is Winkler's, over all pixels: the width, plus 2/(1 − level) times any miss.
    """
    return score_parts(lambda: [result])


def score_parts(parts: Callable[[], Iterable[StoredResult]]) -> dict[str, Any]:
    """`score` for a result that comes in parts. `parts` is called twice, since the intensity range comes first."""
    sums: dict[str, float] = defaultdict(float)
    extremes: list[float] = []
    verdicts, estimators = Counter[str](), Counter[str]()
    for part in parts():
        sums["images"] += len(part.misfit)
        sums["converged"] += int(part.converged.sum())
        sums["misfit"] += float(part.misfit.sum(dtype=float))
        verdicts.update(part.verdict)
        estimators.update(part.estimator)
        if part.out_of_distribution is not None:
            sums["flagged"] += np.count_nonzero(part.out_of_distribution)
        if number := sum(map(bool, part.corrections or ())):
            sums["corrected"] += number
        if len(truth := _known(part)[0]):
            extremes += [float(truth.min()), float(truth.max())]
    scores: dict[str, Any] = {"images": int(sums["images"])}
    if verdicts:
        scores |= {name.replace(" ", "_"): verdicts[name] for name in VERDICTS} | {"estimator": ", ".join(estimators)}
    scores |= {name: int(sums[name]) for name in ("converged", "flagged", "corrected") if name in sums}
    scores |= {"calibrated": part.calibrated, "misfit": round(sums["misfit"] / sums["images"], 3)}
    return scores | _accuracy(parts(), *intensity_range(np.array(extremes))) if extremes else scores


def _accuracy(parts: Iterable[StoredResult], low: float, high: float) -> dict[str, Any]:
    sums: dict[str, float] = defaultdict(float)
    for part in parts:
        truth, maps, noise = _known(part)
        if not len(truth):
            continue
        sums["images"] += len(truth)
        for label, name in _ESTIMATES.items():
            if name in maps:
                sums[label] += len(truth) * psnr(maps[name], truth, high - low)
        truth, maps = comparable(truth, maps, noise, part.level)
        miss = misses(maps["lower"], maps["upper"], truth)
        for region, distances in (("image", miss), ("object", miss[in_object(truth, low, high)])):
            sums[region] += distances.size
            sums[f"covered {region}"] += np.count_nonzero(distances == 0)
        sums["winkler"] += interval_scores(maps["upper"] - maps["lower"], miss, part.level).sum(dtype=float)
    scores: dict[str, Any] = {label: round(sums[label] / sums["images"], 2) for label in _ESTIMATES if label in sums}
    scores |= {"psnr_peak": float(f"{high - low:.4g}"), "psnr_pixels": "all"}
    if part.has_posterior:
        region = "object" if sums["object"] else "image"
        scores["coverage"] = round(float(sums[f"covered {region}"] / sums[region]), 3)
        threshold = object_floor(low, high)
        scores["coverage_pixels"] = f"where the truth is above {threshold:.3g}" if sums["object"] else "all"
        scores["interval_score"] = float(f"{sums['winkler'] / sums['image']:.4g}")
    return scores


def _known(part: StoredResult) -> tuple[np.ndarray, Maps, np.ndarray | None]:
    """The true images that are finite everywhere, with their maps and their `truth_noise`."""
    if part.truth is None:
        return np.empty(0), {}, None
    known = np.isfinite(part.truth).all((1, 2, 3))
    maps = part.maps | {"filled": part.filled}
    noise = None if part.truth_noise is None else part.truth_noise[known]
    return part.truth[known], {name: values[known] for name, values in maps.items() if values is not None}, noise
