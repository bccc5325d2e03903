"""From a file of images to a measurement file."""

import logging
from pathlib import Path

import numpy as np
import torch

from injflow import measurements
from injflow.errors import about
from injflow.phantoms import phantoms
from injflow.readers import read_images
from injflow.settings import SimulateSettings
from injflow.storage import hdf5
from injflow.storage.atomic import check_output, replacing
from injflow.storage.measurement import save_measurements
from injflow.training.data import resize

log = logging.getLogger(__name__)


def simulate(images: Path, out: Path, settings: SimulateSettings, flow_run_id: str | None = None) -> None:
    check_output(out, [images])
    truth = resize(torch.from_numpy(read_images(images).images[: settings.count]), settings.size).numpy()
    with about(images):
        measured = measurements.simulate(truth, settings)
    origin = hdf5.provenance(settings.model_dump(mode="json"), {"images": images}, flow_run_id)
    save_measurements(out, measured, truth, origin)
    log.info("Wrote %s: %s measurements of %d images.", out, settings.operator, len(truth))


def make_phantoms(out: Path, count: int, size: int, seed: int) -> None:
    with replacing(out) as temporary, temporary.open("wb") as file:
        np.save(file, phantoms(count, size, seed))
    log.info("Wrote %s: %d phantoms.", out, count)
