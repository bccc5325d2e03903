"""From a file of images to a measurement file."""

import logging
from pathlib import Path
from typing import Literal

import numpy as np

from injflow.core.errors import about
from injflow.core.scan_info import ScanInfo
from injflow.core.settings import SimulateSettings
from injflow.io.readers import read_images
from injflow.io.storage import hdf5
from injflow.io.storage.access import derived_from
from injflow.io.storage.atomic import check_output, replacing
from injflow.io.storage.measurement import writing_measurements
from injflow.phantoms import phantoms
from injflow.physics.simulation import simulate_in_chunks

log = logging.getLogger(__name__)
_MODALITIES: dict[str, Literal["MR", "CT"]] = {"mri": "MR", "non_cartesian": "MR", "ct": "CT"}
_CHUNK_VALUES = 2**20


def simulate(images: Path, out: Path, settings: SimulateSettings, flow_run_id: str | None = None) -> None:
    """Measure the images with an operator drawn from the seed, and keep them in the file as the truth."""
    check_output(out, [images])
    found = read_images(images, settings.size, settings.variable)
    truth = found.images[: settings.count]
    chunk_size = max(1, _CHUNK_VALUES // (truth[0].size * (settings.coils or 1)))
    origin = hdf5.provenance(settings.model_dump(mode="json"), {"images": images}, flow_run_id)
    info = ScanInfo(modality=_MODALITIES[settings.operator]) if settings.operator in _MODALITIES else None
    with about(images), derived_from(images), writing_measurements(out, len(truth), origin) as writer:
        for measured in simulate_in_chunks(truth, settings, chunk_size):
            rows = slice(writer.done, writer.done + len(measured.y))
            affines = None if found.affines is None else found.affines[rows]
            writer.add(
                measured,
                truth[rows],
                found.names and found.names[rows],
                affines,
                [info] * len(measured) if info else None,
            )
    log.info("Wrote %s: %s measurements of %d images.", out, settings.operator, len(truth))


def make_phantoms(out: Path, count: int, size: int, seed: int) -> None:
    """Write `count` phantoms of `size`×`size` as a NumPy file."""
    with replacing(out) as temporary, temporary.open("wb") as file:
        np.save(file, phantoms(count, size, seed))
    log.info("Wrote %s: %d phantoms.", out, count)
