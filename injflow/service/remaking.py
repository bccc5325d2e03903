"""Making a prior's guides and calibrations again, for the prior that replaces it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from injflow.core.architecture import Record
from injflow.core.errors import InputError
from injflow.core.faults import may_pass
from injflow.core.settings import AdaptSettings, CalibrateSettings, ReconstructSettings, checked
from injflow.io.storage import hdf5
from injflow.jobs.solve import Models
from injflow.service.folder import ServiceFolder, input_hash, made_from, newest_first
from injflow.service.matching import why_not

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Makers:
    """The jobs of these names, or their flows, which take the same arguments."""

    train: Callable[..., Any]
    adapt: Callable[..., Any]
    calibrate: Callable[..., Any]


def remake(
    folder: ServiceFolder, old: Path, new: Path, training: Path, held_out: Path, makers: Makers, device: str
) -> dict[str, str]:
    """Make the old prior's guides and then its calibrations for the new one, and return each file's outcome."""
    new_hash, outcomes = hdf5.content_hash(new), {}
    guides: dict[str | None, tuple[Path | None, Path | None]] = {None: (None, None)}
    for kind in ("guide", "calibration"):
        for path, origin in reversed(list(folder.made_for(old, kind))):
            out = path.with_name(f"{path.stem.removesuffix(f'.{old.stem}')}.{new.stem}.h5")
            try:
                if made_from(out, kind, "prior", new_hash):
                    log.info("An interrupted run made %s.", out)
                elif kind == "guide":
                    like = _find_like(folder, origin, Models(old, path))
                    makers.adapt(training, new, like, out, _settings(AdaptSettings, origin), device)
                elif (used := input_hash(origin, "guide")) in guides:
                    old_guide, new_guide = guides[used]
                    like = _find_like(folder, origin, Models(old, old_guide, path))
                    settings = _settings(CalibrateSettings, origin)
                    makers.calibrate(held_out, new, like, out, settings, device, guide=new_guide)
                else:
                    raise InputError("its guide was not made again.")
            except InputError as error:
                if may_pass(error):
                    raise
                log.warning("%s was not made again: %s", path, error)
                outcomes[f"{kind} {path.name}"] = f"not made again: {error}"
            else:
                outcomes[f"{kind} {path.name}"] = f"made again as {out.name}"
                if kind == "guide":
                    guides[hdf5.content_hash(path)] = path, out
    return outcomes


def _settings(kind: type[R], origin: hdf5.Provenance) -> R:
    """Those of the old file, but for the size, which the images already have."""
    stored = origin.get("settings", {})
    return checked(kind, {name: stored[name] for name in (kind.model_fields.keys() & stored.keys()) - {"size"}})


def _find_like(folder: ServiceFolder, origin: hdf5.Provenance, models: Models) -> Path:
    """The measurement file that gave the protocol or, where that is gone, the newest that the old models fit."""
    wanted, files = origin.get("inputs", {}).get("like", {}), newest_first(folder.measurements)
    for path in files:
        if path.name == wanted.get("name") and hdf5.content_hash(path) == wanted.get("sha256"):
            return path
    settings = _settings(ReconstructSettings, origin) if models.calibration else ReconstructSettings()
    for path in files:
        try:
            if why_not(path, models, settings) is None:
                return path
        except InputError as error:
            if may_pass(error):
                raise
    raise InputError(f"no file in {folder.measurements} has its protocol. Keep {wanted.get('name', 'one')} there.")
