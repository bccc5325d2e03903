"""From a file of images to a prior file."""

import logging
from pathlib import Path
from typing import Any

import torch

from injflow import __version__
from injflow.core.arrays import digest
from injflow.core.devices import choose_device
from injflow.core.errors import InputError, StackError, about
from injflow.core.settings import TrainSettings
from injflow.io.readers import read_images
from injflow.io.storage import hdf5
from injflow.io.storage.atomic import check_output
from injflow.io.storage.prior import read_prior, write_prior
from injflow.jobs.checkpoints import checkpoint_of, resume_and_save
from injflow.training.run import train_prior

log = logging.getLogger(__name__)


def train(
    images: Path, out: Path, settings: TrainSettings, device: str, reuse: bool = False, flow_run_id: str | None = None
) -> dict[str, Any]:
    """Train, going on from `OUT.checkpoint` where one fits, and return the prior's report.

    With `reuse`, a prior at `out` that was made from the same content and settings is kept.
    """
    checkpoint = checkpoint_of(out)
    for path in (out, checkpoint):
        check_output(path, [images])
    chosen = choose_device(device)
    data = read_images(images, settings.size, settings.variable)
    subjects = "" if data.subjects is None else str(data.subjects.tolist())
    fingerprint = digest(data.images, subjects, settings.model_dump_json(), __version__)
    if reuse and (report := _report_if_current(out, fingerprint)):
        log.info("Skipping training: %s was made from the same images and settings.", out)
        return report
    origin = hdf5.provenance(settings.model_dump(mode="json"), {"images": images}, flow_run_id)
    origin |= {"fingerprint": fingerprint, "device": chosen.type}
    resume, save = resume_and_save(checkpoint, origin)
    with about(images, unless=StackError):
        prior = train_prior(torch.from_numpy(data.images), data.subjects, settings, chosen, resume, save, data.bounds)
    write_prior(out, prior, origin)
    checkpoint.unlink(missing_ok=True)
    log.info("Wrote %s.", out)
    return prior.report


def _report_if_current(prior: Path, fingerprint: str) -> dict[str, Any] | None:
    try:
        with hdf5.open_file(prior, "prior") as file:
            current = hdf5.read_provenance(file).get("fingerprint") == fingerprint
        return read_prior(prior).report if current else None
    except InputError:
        return None
