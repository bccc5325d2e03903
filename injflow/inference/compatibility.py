"""Whether a guide and a calibration may be used with a prior, some scans and some settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from injflow.core.settings import ReconstructSettings
from injflow.inference.calibration import Calibration
from injflow.inference.reconstruct import Reconstructor
from injflow.model.fingerprint import fingerprint
from injflow.physics.protocol import Protocol
from injflow.physics.whitened import WhitenedOperator

_REMEDIES = {"guide": "Make one with injflow adapt", "calibration": "Make one with injflow calibrate"}


@dataclass(frozen=True)
class Mismatch:
    role: Literal["guide", "calibration"]
    made_for: str

    def __str__(self) -> str:
        return f"this {self.role} was made for {self.made_for}.\n{_REMEDIES[self.role]}, or leave it out."


def find_mismatch(
    reconstructor: Reconstructor,
    calibration: Calibration | None,
    operators: Iterable[WhitenedOperator],
    parts: Mapping[str, str],
    settings: ReconstructSettings,
) -> Mismatch | None:
    guide = reconstructor.guide
    if guide is None and calibration is None:
        return None
    prior = fingerprint(reconstructor.prior)
    protocols: dict[Literal["guide", "calibration"], Protocol] = {}
    if guide is not None:
        if guide.prior != prior:
            return Mismatch("guide", "another prior")
        if settings.method != "full":
            return Mismatch("guide", f"the method full, not {settings.method}")
        protocols["guide"] = guide.protocol
    if calibration is not None:
        if reason := _calibration_difference(
            calibration, prior, None if guide is None else fingerprint(guide), settings
        ):
            return Mismatch("calibration", reason)
        protocols["calibration"] = calibration.protocol
    for operator in operators:
        for role, protocol in protocols.items():
            if reason := protocol.difference(operator, parts):
                return Mismatch(role, reason)
    return None


def _calibration_difference(
    calibration: Calibration, prior: str, guide: str | None, settings: ReconstructSettings
) -> str | None:
    if calibration.prior != prior:
        return "another prior"
    if calibration.guide != guide:
        if calibration.guide is None:
            return "the prior alone, without a guide"
        return "use with a guide, and none is given" if guide is None else "another guide"
    if abs(calibration.level - settings.level) > 1e-9:
        return f"the level {calibration.level:g}, not {settings.level:g}"
    if calibration.method != settings.method:
        return f"the method {calibration.method}, not {settings.method}"
    return None
