"""Training a new prior when the images have changed, and putting it in service if it is better.

The candidate stays in a hidden folder until its guides and calibrations exist. One small file then makes it current,
so the inbox never sees a prior without them, and a run that was killed goes on from what it had made.
"""

import json
import logging
import math
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from injflow.core.errors import about, reading
from injflow.core.settings import TrainSettings
from injflow.io.folders import files_under
from injflow.io.readers import ImageSet, read_images
from injflow.io.storage import hdf5
from injflow.io.storage.atomic import replacing, write_text
from injflow.io.storage.locks import exclusive
from injflow.io.storage.prior import is_grid
from injflow.jobs.checks import check_size
from injflow.jobs.evaluate import held_out_score
from injflow.service import arrival
from injflow.service.folder import ServiceFolder, input_hash, provenance_of
from injflow.service.holdout import Ledger, write_part
from injflow.service.remaking import Makers, remake

log = logging.getLogger(__name__)

Entry = dict[str, Any]


def retrain(
    folder: ServiceFolder,
    settings: TrainSettings,
    device: str,
    makers: Makers,
    force: bool = False,
    settle: float = arrival.SECONDS_TO_SETTLE,
) -> Entry | None:
    """Train and judge a candidate. Returns the entry for `priors/retraining.json`, or None if there was no work."""
    with exclusive(folder.priors) as alone:
        files = list(files_under(folder.images))
        if not alone:
            log.info("Another run is retraining.")
        elif not files:
            log.info("There are no images in %s.", folder.images)
        elif len(arrival.at_rest(files, settle)) < len(files) or list(files_under(folder.images)) != files:
            log.info("Images are still being copied into %s.", folder.images)
        else:
            return _retrain(folder, files, settings, device, makers, force)
    return None


def _retrain(
    folder: ServiceFolder, files: list[Path], settings: TrainSettings, device: str, makers: Makers, force: bool
) -> Entry | None:
    old, images, history = folder.current_prior(), hdf5.content_hash(folder.images), _history(folder)
    ledger = Ledger.read(folder.priors / ".held-out.npz")
    if old and not force and history and history[-1]["images"] == images:
        log.info("The images have not changed.")
        return None
    data = _read(folder, old, settings.size)
    name, work = f"prior-{len(history) + 1:03}-{images[:8]}.h5", folder.priors / ".retraining"
    if old and old.name != name and old.name not in [entry.get("candidate") for entry in history]:
        source = input_hash(provenance_of(old, "prior"), "images")
        if source == images or (len(files) == 1 and source == hdf5.content_hash(files[0])):
            ledger.mark_trained(data)
            return _record(folder, {"images": images, "current": old.name, "decision": "not needed"})
        if not ledger.trained.size:
            log.warning("%s was trained elsewhere. If it saw the held-out images, its score flatters it.", old.name)
    with about(folder.images):
        held = ledger.hold_out(data)
    training, held_out, candidate = work / "training.h5", work / "held-out.h5", work / name
    write_part(training, data, ~held)
    write_part(held_out, data, held)
    del data
    makers.train(training, candidate, settings, device, reuse=True)
    entry: Entry = {"images": images, "candidate": name, "held_out_images": int(held.sum())}
    entry["candidate_score"] = score = held_out_score(candidate, held_out, None, device, old)
    better = math.isfinite(score)
    # The candidate is current already if a run was killed just before its last step.
    if old and old.name != name:
        old_score = held_out_score(old, held_out, None, device, candidate)
        entry |= {"previous": old.name, "previous_score": old_score}
        if better := better and not old_score <= score:
            entry["remade"] = remake(folder, old, candidate, training, held_out, makers, device)
    if better:
        with replacing(folder.priors / name) as temporary:
            shutil.copyfile(candidate, temporary)
        folder.make_current(folder.priors / name)
    entry |= {"current": name if better else old and old.name, "decision": "replaced" if better else "not better"}
    entry = _record(folder, entry)
    shutil.rmtree(work, ignore_errors=True)
    return entry


def _read(folder: ServiceFolder, old: Path | None, size: int | None) -> ImageSet:
    """At the current prior's size, since only then can the two be compared."""
    if old is None:
        return read_images(folder.images, size)
    with hdf5.open_file(old, "prior") as file:
        shape, any_size = hdf5.image_shape(file), is_grid(file)
    if any_size:
        return read_images(folder.images, size, mixed=True)
    data = read_images(folder.images, size or max(shape[1:]))
    check_size(folder.images, data.images.shape[1:], old, shape)
    return data


def _history(folder: ServiceFolder) -> list[Entry]:
    path = folder.priors / "retraining.json"
    with about(path), reading("JSON"):
        return json.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else []


def _record(folder: ServiceFolder, entry: Entry) -> Entry:
    entry = {"time": datetime.now(UTC).isoformat(timespec="seconds"), **entry}
    write_text(folder.priors / "retraining.json", json.dumps([*_history(folder), entry], indent=2) + "\n")
    log.info("Retraining: %s. The current prior is %s.", entry["decision"], entry["current"])
    return entry
