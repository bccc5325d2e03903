"""A factor on the width of intervals, with what it holds for."""

from dataclasses import dataclass, replace
from typing import Any

from injflow.core.posterior import Posterior, half_width
from injflow.model.base import BasePrior
from injflow.physics.protocol import Protocol


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """The `factor` on each pixel's standard deviation at which intervals of that `level` hold.

    It holds for one `method`, one `protocol`, and the prior and guide whose fingerprints are `prior` and `guide`.
    `report` gives the coverage before and after.
    """

    factor: float
    level: float
    method: str
    prior: str
    guide: str | None
    protocol: Protocol
    report: dict[str, Any]


def calibrated(posterior: Posterior, calibration: Calibration, prior: BasePrior) -> Posterior:
    """std ← factor·std, and the interval with it, clipped to the prior's bounds.

    The draws are not scaled: the promise is about single pixels.
    """
    std = calibration.factor * posterior.std
    reach = half_width(std, posterior.level)
    lower, upper = prior.clip(posterior.mean - reach), prior.clip(posterior.mean + reach)
    if posterior.gain is not None:
        # An estimated gain leaves the scan's units with no highest value.
        lower, upper = lower.maximum(posterior.mean - reach), upper.maximum(posterior.mean + reach)
    return replace(posterior, std=std, lower=lower, upper=upper, calibrated=True)
