"""Whether a guide and a calibration were made for a prior, some settings and some operators."""

from collections.abc import Iterable, Mapping

from injflow.core.errors import MadeForOther
from injflow.core.settings import ReconstructSettings
from injflow.inference.calibration import Calibration
from injflow.inference.guide import AnyGuide, GuidedGridPrior, GuidedPrior, grid_prior_in
from injflow.model.base import BasePrior
from injflow.model.fingerprint import fingerprint
from injflow.physics.protocol import Protocol


def fingerprints(prior: BasePrior, method: str) -> tuple[str, str | None]:
    """Those of the prior's weights, and of its guide's if it has one, for a calibration of that `method`."""
    if isinstance(prior, GuidedPrior | GuidedGridPrior):
        return prior.guide.prior, fingerprint(prior.guide)
    return fingerprint(prior, method), None


def check_models(prior: BasePrior, calibration: Calibration | None, settings: ReconstructSettings) -> None:
    """Raise `MadeForOther` unless the guide and the calibration belong to this prior, method and level."""
    if isinstance(prior, GuidedPrior | GuidedGridPrior):
        # A guide for a prior of any size holds all its networks, so it outlives the built-in prior that it came from.
        if prior.guide.prior not in (fingerprint(prior.prior), *_replaced_by(prior)):
            raise MadeForOther("guide", "another prior")
        if settings.method != "full":
            raise MadeForOther("guide", f"the method full, not {settings.method}")
    if calibration is None:
        return
    if calibration.guide is None and calibration.prior in _replaced_by(prior):
        raise MadeForOther("calibration", "the built-in prior of an earlier release, so calibrate again")
    if reason := _calibration_difference(calibration, *fingerprints(prior, calibration.method), settings):
        raise MadeForOther("calibration", reason)


def check_protocols(
    guide: AnyGuide | None,
    calibration: Calibration | None,
    protocols: Iterable[Protocol],
    parts: Mapping[str, str],
) -> None:
    """Raise `MadeForOther` unless both cover all these protocols. `parts` describes their operator for the message."""
    for given in protocols:
        if guide is not None and (reason := guide.protocol.difference(given, parts)):
            raise MadeForOther("guide", reason)
        if calibration is not None and (reason := calibration.protocol.difference(given, parts)):
            raise MadeForOther("calibration", reason)


def _replaced_by(model: BasePrior) -> list[str]:
    prior = grid_prior_in(model)
    return [] if prior is None else prior.architecture.replaces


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
    for name, value in calibration.settings.items():
        if value != getattr(settings, name):
            return f"{name} = {value}, not {getattr(settings, name)}"
    return None
