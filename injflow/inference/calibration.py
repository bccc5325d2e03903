"""A factor on the width of intervals, with what it holds for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from injflow.core.posterior import Posterior
from injflow.model.base import BasePrior
from injflow.physics.protocol import Protocol

_WIDTH_SETTINGS = ("draws", "steps", "self_check", "projection_steps", "rounds", "svi_steps", "solver_steps")


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """The `factor` on each pixel's standard deviation at which intervals of that `level` hold.

    It holds for one `method`, one `protocol`, and the prior and guide whose fingerprints are `prior` and `guide`.
    It holds for the `settings` that it lists, too. `region_factor` does for the spread of a region's mean what
    `factor` does for a pixel's. `report` gives the coverage before and after.
    """

    factor: float
    level: float
    method: str
    prior: str
    guide: str | None
    protocol: Protocol
    report: dict[str, Any]
    region_factor: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)


def width_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a reconstruction's settings that change the width of its intervals."""
    return {name: settings[name] for name in _WIDTH_SETTINGS if name in settings}


def calibrated(posterior: Posterior, calibration: Calibration, prior: BasePrior) -> Posterior:
    """std ← factor·std, and the interval with it, clipped to the prior's bounds.

    The draws are not scaled: the posterior carries the factor for their regions.
    """

    def clip(ends: Tensor) -> Tensor:
        # An estimated gain leaves the scan's units with no highest value.
        return prior.clip(ends) if posterior.gain is None else prior.clip(ends).maximum(ends)

    widened = posterior.with_intervals(calibration.factor * posterior.std, clip)
    return replace(widened, calibrated=True, region_factor=calibration.region_factor)
