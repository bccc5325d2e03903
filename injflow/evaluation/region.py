"""What a posterior says of the mean over a region."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from injflow.core.errors import InputError, dimensions


@dataclass(frozen=True, kw_only=True)
class Region:
    """The mean of an image over some of its pixels, in the maps' units. What the result cannot tell is None."""

    pixels: int
    mean: float
    std: float | None = None
    lower: float | None = None
    upper: float | None = None
    level: float
    """The probability that `lower` to `upper` holds the true mean."""
    calibrated: bool = False
    """Whether a calibration of regions set that width."""
    threshold: float | None = None
    probability_above: float | None = None
    """That the true mean is above `threshold`."""
    measured_share: float | None = None
    """Of `mean`: the part that the measurements fix. `inferred_share` is the rest, which comes from the prior."""
    inferred_share: float | None = None
    truth: float | None = None


def summarise_region(
    mask: np.ndarray,
    mean: np.ndarray,
    draws: np.ndarray | None,
    level: float,
    *,
    factor: float | None = None,
    inferred: np.ndarray | None = None,
    truth: np.ndarray | None = None,
    threshold: float | None = None,
) -> Region:
    """The region where `mask` is not zero. It, `mean`, `inferred` and `truth` share one shape, and `draws` is (K, …).

    The draws' means over it have the mean m and the standard deviation s. The true mean is taken to be m + factor·s·t,
    for Student's t with K − 1 degrees of freedom. Without a calibration's `factor` it is √(1 + 1/K), which is exact
    for a Gaussian posterior however few the draws.
    """
    inside = _checked(mask, mean.shape)
    if not 0 < level < 1:
        raise InputError(f"the level is {level:g}, but it must lie between 0 and 1, such as 0.9.")
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"the threshold is {threshold:g}, but it must be a finite number.")
    centre = _mean(mean, inside)
    found: dict[str, float] = {}
    if draws is not None and (count := len(draws)) > 1:
        means = draws[:, inside].mean(1, dtype=float)
        middle, spread = float(means.mean()), float(means.std(ddof=1))
        scale = spread * (factor or math.sqrt(1 + 1 / count))
        reach = scale * float(stdtrit(count - 1, (1 + level) / 2))
        found |= {"std": spread * (factor or 1), "lower": middle - reach, "upper": middle + reach}
        if threshold is not None:
            above = stdtr(count - 1, (middle - threshold) / scale) if scale else middle > threshold
            found["probability_above"] = float(above)
    if inferred is not None and centre != 0:
        share = _mean(inferred, inside) / centre
        found |= {"measured_share": 1 - share, "inferred_share": share}
    if truth is not None and math.isfinite(known := _mean(truth, inside)):
        found["truth"] = known
    calibrated = factor is not None and "std" in found
    return Region(
        pixels=int(inside.sum()), mean=centre, level=level, calibrated=calibrated, threshold=threshold, **found
    )


def _mean(values: np.ndarray, inside: np.ndarray) -> float:
    return float(values[inside].mean(dtype=float))


def _checked(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if mask.shape != shape:
        raise InputError(f"the mask is {dimensions(mask.shape)}, but the image is {dimensions(shape)}.")
    if mask.dtype.kind not in "biuf" or not np.isfinite(mask).all():
        raise InputError("the mask must hold finite numbers: zero outside the region, and anything else inside.")
    if not mask.any():
        raise InputError("the mask is zero everywhere, so it marks no region.")
    return mask != 0
