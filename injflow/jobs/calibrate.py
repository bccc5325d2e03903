"""From held-out images, a prior and a measurement file to a calibration for that file's protocol."""

import logging
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from injflow.core.devices import choose_device
from injflow.core.errors import FileError
from injflow.core.settings import CalibrateSettings
from injflow.evaluation.calibrate import calibrate as find_calibration
from injflow.inference.guide import grid_prior_in
from injflow.io.exporters.plots import draw_coverage
from injflow.io.importers.full_scans import full_scans, raw_files
from injflow.io.readers import read_images
from injflow.io.storage import hdf5
from injflow.io.storage.access import derived_from
from injflow.io.storage.atomic import check_output
from injflow.io.storage.calibration import write_calibration
from injflow.jobs.checks import was_trained_on
from injflow.jobs.drawing import save_figure
from injflow.jobs.like import about_images, scans_like
from injflow.jobs.solve import Models, load_prior
from injflow.physics.scans import ScanBatch

log = logging.getLogger(__name__)


def calibrate(
    images: Path,
    prior: Path,
    like: Path,
    out: Path,
    settings: CalibrateSettings,
    device: str,
    guide: Path | None = None,
    flow_run_id: str | None = None,
) -> dict[str, Any]:
    """Write the calibration, and its picture beside it with the ending .png. Returns its report."""
    inputs = {"images": images, "prior": prior, "like": like} | ({"guide": guide} if guide else {})
    check_output(out, inputs.values())
    if (picture := out.with_suffix(".png")) == out:
        raise FileError(f"{out}: that name is for the calibration's picture. End --out with .h5.")
    check_output(picture, inputs.values())
    chosen = choose_device(device)
    loaded = load_prior(prior, guide, chosen)
    scans = scans_like(like, loaded, Models(prior, guide), settings, chosen)
    examples: Tensor | list[ScanBatch]
    subjects: np.ndarray | None
    if grid_prior_in(loaded) is not None and (files := raw_files(images, settings.variable)):
        numbered = list(islice(full_scans(files, settings.size, settings.variable), settings.count))
        subjects, examples = np.array([number for number, _ in numbered]), [full for _, full in numbered]
    else:
        data = read_images(images, settings.size, settings.variable)
        subjects, examples = data.subjects, torch.from_numpy(data.images)
    origin = hdf5.provenance(settings.model_dump(mode="json"), inputs, flow_run_id)
    origin["device"] = chosen.type
    for model in filter(None, (prior, guide)):
        if was_trained_on(model, origin["inputs"]["images"]["sha256"]):
            log.warning("%s holds the training images of %s. Calibrate on images that it has not seen.", images, model)
    with about_images(images, prior):
        calibration = find_calibration(examples, subjects, loaded, scans, settings)
    with derived_from(*inputs.values()):
        write_calibration(out, calibration, origin)
        log.info("Wrote %s.", out)
        save_figure(draw_coverage(calibration.report), picture)
    return calibration.report
