"""The scores that papers give, each for one image (C, H, W)."""

import numpy as np
from scipy.ndimage import uniform_filter

# As in Wang et al. (2004), with the uniform window that fastMRI takes from scikit-image.
_WINDOW = 7
_STABILISERS = (0.01, 0.03)


def ssim(estimate: np.ndarray, truth: np.ndarray, peak: float) -> float:
    """The mean structural similarity over channels and over every whole window. It is NaN where none fits."""
    if min(truth.shape[1:]) < _WINDOW:
        return float("nan")
    x, y = estimate.astype(float) / peak, truth.astype(float) / peak
    edge = _WINDOW // 2

    def local_mean(values: np.ndarray) -> np.ndarray:
        return uniform_filter(values, (1, _WINDOW, _WINDOW))[:, edge:-edge, edge:-edge]

    mean_x, mean_y = local_mean(x), local_mean(y)
    product = mean_x * mean_y
    squares = mean_x**2 + mean_y**2
    bessel = _WINDOW**2 / (_WINDOW**2 - 1)
    covariance = bessel * (local_mean(x * y) - product)
    variances = bessel * (local_mean(x**2 + y**2) - squares)
    c1, c2 = np.square(_STABILISERS)
    return float(((2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))).mean())


def crps(draws: np.ndarray, truth: np.ndarray) -> float:
    """The mean over pixels of E|X − x| − E|X − X′|/2, from draws (K, C, H, W).

    X and X′ are distinct draws, so that the score does not depend on K. For one draw it is the absolute error.
    """
    errors = np.sort(draws - truth, 0)
    count = len(draws)
    ranks = 2 * np.arange(count) - (count - 1)
    spread = ranks @ errors.reshape(count, -1).mean(1, dtype=float) / max(count * (count - 1), 1)
    return float(np.abs(errors).mean(dtype=float) - spread)
