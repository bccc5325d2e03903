"""From a file of images to a prior file."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from injflow import __version__
from injflow.core.arrays import digest
from injflow.core.devices import choose_device
from injflow.core.errors import InputError, StackError, about
from injflow.core.settings import TrainSettings
from injflow.io.importers.full_scans import combined_image, full_scans, raw_files
from injflow.io.readers import read_images
from injflow.io.storage import hdf5
from injflow.io.storage.access import derived_from
from injflow.io.storage.atomic import check_output
from injflow.io.storage.prior import prior_file, read_prior, write_prior
from injflow.jobs.checkpoints import checkpoint_of, resume_and_save
from injflow.model.fingerprint import fingerprint as weights_digest
from injflow.model.grid.prior import GridPrior
from injflow.model.prior import Prior
from injflow.training.choice import starting_prior, with_start
from injflow.training.grid.run import train_grid_prior
from injflow.training.run import train_prior

log = logging.getLogger(__name__)


def train(
    images: Path, out: Path, settings: TrainSettings, device: str, reuse: bool = False, flow_run_id: str | None = None
) -> dict[str, Any]:
    """Train, going on from `OUT.checkpoint` where one fits, and return the prior's report.

    With `reuse`, a prior at `out` that was made from the same content and settings is kept.
    """
    checkpoint, chosen = checkpoint_of(out), choose_device(device)
    for path in (out, checkpoint):
        check_output(path, [images, _start_file(settings)])
    settings, content, fit = _read(images, settings, chosen)
    fingerprint = digest(*content, settings.model_dump_json(exclude={"start"}), __version__)
    if reuse and (report := _report_if_current(out, fingerprint)):
        log.info("Skipping training: %s was made from the same images and settings.", out)
        return report
    inputs = {"images": images} | ({"start": start} if (start := _start_file(settings)) else {})
    origin = hdf5.provenance(settings.model_dump(mode="json"), inputs, flow_run_id)
    origin |= {"fingerprint": fingerprint, "device": chosen.type}
    with derived_from(*inputs.values()):
        resume, save = resume_and_save(checkpoint, origin)
        with about(images, unless=StackError):
            prior = fit(resume=resume, save=save)
        write_prior(out, prior, origin)
    checkpoint.unlink(missing_ok=True)
    log.info("Wrote %s.", out)
    return prior.report


def _read(
    path: Path, settings: TrainSettings, device: torch.device
) -> tuple[TrainSettings, list[np.ndarray | str], Callable[..., Prior | GridPrior]]:
    """The settings with their start decided, what identifies the training data, and the run that fits a prior to it."""
    first = _start(settings)
    content: list[np.ndarray | str]
    subjects: np.ndarray | None
    if not settings.names_fixed_size and (files := raw_files(path, settings.variable)):
        scans = [(number, combined_image(scan)) for number, scan in full_scans(files, settings.size, settings.variable)]
        subjects, images = np.array([number for number, _ in scans]), [image for _, image in scans]
        settings, content = with_start(settings, None), [*images, str(subjects.tolist())]
    else:
        data = read_images(path, settings.size, settings.variable, mixed=not settings.names_fixed_size)
        subjects, stack = data.subjects, torch.from_numpy(data.images)
        content = [data.images, "" if subjects is None else str(subjects.tolist())]
        settings = with_start(settings, data.images.shape[1:] if data.sides is None else None)
        if not settings.names_grid:
            return settings, content, partial(train_prior, stack, subjects, settings, device, bounds=data.bounds)
        images = data.each()
    first = first or _start(settings)
    content += [] if first is None else [weights_digest(first)]
    fit = partial(train_grid_prior, list(map(torch.from_numpy, images)), subjects, settings, device, first)
    return settings, content, fit


def _start_file(settings: TrainSettings) -> Path | None:
    return None if settings.start is None else prior_file(Path(settings.start))


def _start(settings: TrainSettings) -> GridPrior | None:
    if (path := _start_file(settings)) is None:
        return None
    with about(path):
        return starting_prior(read_prior(path))


def _report_if_current(prior: Path, fingerprint: str) -> dict[str, Any] | None:
    try:
        with hdf5.open_file(prior, "prior") as file:
            current = hdf5.read_provenance(file).get("fingerprint") == fingerprint
        return read_prior(prior).report if current else None
    except InputError:
        return None
