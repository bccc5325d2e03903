"""Training a new prior when the images have changed, and putting it in service if it beats the one that serves.

The candidate stays in a hidden folder until its guides and calibrations exist. One small file then makes it current,
so the inbox never sees a prior without them, and a run that was killed goes on from what it had made.
"""

import json
import logging
import shutil
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from injflow.core.devices import choose_device
from injflow.core.errors import InputError, about, dimensions, reading
from injflow.core.settings import TrainSettings
from injflow.io.folders import files_under
from injflow.io.readers import ImageSet, read_images
from injflow.io.storage import hdf5
from injflow.io.storage.access import derived_from
from injflow.io.storage.atomic import replacing, write_text
from injflow.io.storage.locks import exclusive
from injflow.io.storage.prior import BUILTIN, prior_file, read_prior, served_shape
from injflow.io.storage.result import result_shape
from injflow.jobs.checks import check_size
from injflow.service import arrival
from injflow.service.folder import ServiceFolder, input_hash, newest_first, provenance_of
from injflow.service.holdout import Ledger, different_images, write_part
from injflow.service.remaking import Makers, remake
from injflow.training.comparison import FEWEST_IMAGES, MOST_IMAGES, compare
from injflow.training.data import MIN_IMAGES

log = logging.getLogger(__name__)

Entry = dict[str, Any]
_WORK = ".retraining"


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
            with derived_from(folder.images):
                return _retrain(folder, files, settings, device, makers, force)
    return None


def _retrain(
    folder: ServiceFolder, files: list[Path], settings: TrainSettings, device: str, makers: Makers, force: bool
) -> Entry | None:
    old, images, history = folder.current_prior(), hdf5.content_hash(folder.images), _history(folder)
    if not force and history and history[-1]["images"] == images:
        log.info("The images have not changed.")
        return None
    name, work = f"prior-{len(history) + 1:03}-{images[:8]}.h5", folder.priors / _WORK
    serving = "builtin" if old is None else old.relative_to(folder.priors).as_posix()
    entry: Entry = {"images": images, "current": serving}
    if serving == name:
        # A run was killed just before its last step.
        return _finish(folder, entry | {"candidate": name, "decision": "replaced"})
    data, ledger = _read(folder, prior_file(old), settings), Ledger.read(folder.priors / ".held-out.npz")
    if old and serving not in [past.get("candidate") for past in history]:
        source = input_hash(provenance_of(old, "prior"), "images")
        if source == images or (len(files) == 1 and source == hdf5.content_hash(files[0])):
            ledger.mark_trained(data)
            return _finish(folder, entry | {"decision": "not needed"})
        if not ledger.trained.size:
            log.warning("%s was trained elsewhere. If it saw the held-out images, its score flatters it.", old.name)
    held = ledger.hold_out(data, FEWEST_IMAGES)
    judged = different_images(data, held)
    if len(judged) < FEWEST_IMAGES or (~held).sum() < MIN_IMAGES:
        reason = (
            f"It takes {FEWEST_IMAGES} images that no prior has trained on to judge a candidate, and {MIN_IMAGES} more "
            f"to train it. There are {len(judged)} and {(~held).sum()}. Add images of new subjects."
        )
        return _finish(folder, entry | {"decision": "too few images", "reason": reason})

    training, held_out, candidate = work / "training.h5", work / "held-out.h5", work / name
    entry |= {"candidate": name, "previous": serving, "held_out_images": int(held.sum())}
    try:
        write_part(training, data, ~held)
        write_part(held_out, data, held)
        unseen = data.images[judged[:MOST_IMAGES]]
        del data
        own = _from_serving(settings, prior_file(old)).model_copy(update={"variable": None})
        makers.train(training, candidate, own, device, reuse=True)
        new, rival = (read_prior(path).to(choose_device(device)) for path in (candidate, prior_file(old)))
        found = compare(new, rival, list(unseen))
        entry |= {"compared_images": len(found.psnr), "gain": found.gains, "least_gain": round(found.least_gain, 2)}
        if objection := _scans_lost(folder, candidate, prior_file(old)) or found.objection:
            return _finish(folder, entry | {"decision": "not better", "reason": objection})
        entry["remade"] = remake(folder, prior_file(old), candidate, training, held_out, makers, device)
    finally:
        # The next run writes them again, so no copy of the images need outlive this one.
        training.unlink(missing_ok=True)
        held_out.unlink(missing_ok=True)
    with replacing(folder.priors / name) as temporary:
        shutil.copyfile(candidate, temporary)
    folder.make_current(folder.priors / name)
    return _finish(folder, entry | {"current": name, "decision": "replaced"})


def _from_serving(settings: TrainSettings, serving: Path) -> TrainSettings:
    """The settings that fine-tune the serving prior, unless it is of one size or they ask for something else."""
    if settings.start is not None or settings.describes_a_stack or served_shape(serving) is not None:
        return settings
    return settings.model_copy(update={"start": "builtin" if serving == BUILTIN else str(serving.absolute())})


def _read(folder: ServiceFolder, serving: Path, settings: TrainSettings) -> ImageSet:
    """At the serving prior's size if it has one, since only then can the two be compared."""
    if (shape := served_shape(serving)) is None:
        return read_images(folder.images, settings.size, settings.variable, mixed=not settings.describes_a_stack)
    data = read_images(folder.images, settings.size or max(shape[1:]), settings.variable)
    check_size(folder.images, data.images.shape[1:], serving, shape)
    return data


def _scans_lost(folder: ServiceFolder, candidate: Path, serving: Path) -> str | None:
    """Why a prior of one size cannot take over from one of any size, if the service has had scans of another."""
    if (shape := served_shape(candidate)) is None or served_shape(serving) is not None:
        return None
    for path in newest_first(folder.results):
        with suppress(InputError):
            if (own := tuple(result_shape(path)[2:])) != shape[1:]:
                return f"It serves only {dimensions(shape[1:])}, and {path.name} is {dimensions(own)}."
    return None


def _history(folder: ServiceFolder) -> list[Entry]:
    path = folder.priors / "retraining.json"
    with about(path), reading("JSON"):
        return json.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else []


def _finish(folder: ServiceFolder, entry: Entry) -> Entry:
    """Record the decision, and delete any candidate's files."""
    entry = {"time": datetime.now(UTC).isoformat(timespec="seconds"), **entry}
    write_text(folder.priors / "retraining.json", json.dumps([*_history(folder), entry], indent=2) + "\n")
    shutil.rmtree(folder.priors / _WORK, ignore_errors=True)
    reason = f" {entry['reason']}" if "reason" in entry else ""
    log.info("Retraining: %s.%s The current prior is %s.", entry["decision"], reason, entry["current"])
    return entry
