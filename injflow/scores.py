"""How good a result is."""

import numpy as np

from injflow.storage.result import StoredResult

_OBJECT_THRESHOLD = 0.05


def psnr(estimate: np.ndarray, truth: np.ndarray, peak: float = 1.0) -> float:
    """The mean over images of the peak signal-to-noise ratio, in dB."""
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
    scores: dict[str, float] = {
        "images": len(result.misfit),
        "converged": int(result.converged.sum()),
        "misfit": round(float(result.misfit.mean()), 3),
    }
    if result.truth is None or not (known := np.isfinite(result.truth).all((1, 2, 3))).any():
        return scores
    truth, maps = result.truth[known], {name: values[known] for name, values in result.maps.items()}
    low, high = intensity_range(truth)
    for label, name in (("psnr", "mean"), ("projection_psnr", "projection"), ("naive_psnr", "naive")):
        scores[label] = round(psnr(maps[name], truth, high - low), 2)
    if result.has_posterior:
        miss = np.maximum(maps["lower"] - truth, 0) + np.maximum(truth - maps["upper"], 0)
        on_object = truth > low + _OBJECT_THRESHOLD * (high - low)
        scores["coverage"] = round(float((miss[on_object if on_object.any() else ...] == 0).mean()), 3)
        winkler = maps["upper"] - maps["lower"] + 2 / (1 - result.level) * miss
        scores["interval_score"] = float(f"{winkler.mean():.4g}")
    return scores
