"""From held-out images, a prior and a measurement file to a calibration for that file's protocol."""

import logging
from pathlib import Path
from typing import Any

import torch

from injflow.core.devices import choose_device
from injflow.core.errors import FileError, about
from injflow.core.settings import CalibrateSettings
from injflow.evaluation.calibrate import calibrate as find_calibration
from injflow.io.exporters.plots import draw_coverage
from injflow.io.readers import read_images
from injflow.io.storage import hdf5
from injflow.io.storage.atomic import check_output
from injflow.io.storage.calibration import write_calibration
from injflow.jobs.checks import check_size, was_trained_on
from injflow.jobs.export import save_figure
from injflow.jobs.like import operators_like
from injflow.jobs.solve import Models, load_prior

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
    operators, parts = operators_like(like, loaded, Models(prior, guide), settings, chosen)
    data = read_images(images, settings.size, settings.variable)
    check_size(images, data.images.shape[1:], prior, operators[0].shape)
    origin = hdf5.provenance(settings.model_dump(mode="json"), inputs, flow_run_id)
    origin["device"] = chosen.type
    for model in filter(None, (prior, guide)):
        if was_trained_on(model, origin["inputs"]["images"]["sha256"]):
            log.warning("%s holds the training images of %s. Calibrate on images that it has not seen.", images, model)
    with about(images):
        stack = torch.from_numpy(data.images)
        calibration = find_calibration(stack, data.subjects, loaded, operators, parts, settings)
    write_calibration(out, calibration, origin)
    log.info("Wrote %s.", out)
    save_figure(draw_coverage(calibration.report), picture)
    return calibration.report
