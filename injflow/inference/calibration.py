"""A factor on the width of intervals, with what it holds for."""

from dataclasses import dataclass, replace
from typing import Any

from injflow.core.posterior import Result
from injflow.inference.fixed_size.summary import half_width
from injflow.model.prior import Prior
from injflow.physics.protocol import Protocol


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """`prior` and `guide` are fingerprints. `report` gives the coverage before and after."""

    factor: float
    level: float
    method: str
    prior: str
    guide: str | None
    protocol: Protocol
    report: dict[str, Any]


def calibrated(result: Result, calibration: Calibration, prior: Prior) -> Result:
    """The standard deviation and the interval are scaled. The draws are not: the promise is about single pixels."""
    std = calibration.factor * result.std
    reach = half_width(std, result.level)
    lower, upper = prior.clip(result.mean - reach), prior.clip(result.mean + reach)
    return replace(result, std=std, lower=lower, upper=upper, calibrated=True)
