"""Which of a service's guides and calibrations fit a measurement file."""

import logging
from pathlib import Path

from injflow.core.errors import InputError
from injflow.core.settings import ReconstructSettings
from injflow.io.storage.faults import may_pass
from injflow.io.storage.measurement import load_measurements, measurement_layout
from injflow.jobs.reconstruct import default_chunk_size, split
from injflow.jobs.solve import Models, mismatch
from injflow.service.folder import ServiceFolder

log = logging.getLogger(__name__)


def choose_models(folder: ServiceFolder, measurements: Path, prior: Path, settings: ReconstructSettings) -> Models:
    """A guide if any fits, and then a calibration if any fits. Of several guides, the newest that has one."""

    def fits(models: Models) -> bool:
        if reason := why_not(measurements, models, settings):
            log.info("Not using %s: %s", (models.calibration or models.guide or prior).name, reason)
        return reason is None

    guides = [guide for guide, _ in folder.made_for(prior, "guide") if fits(Models(prior, guide))]
    calibrations = [calibration for calibration, _ in folder.made_for(prior, "calibration")]
    choices = [Models(prior, guide) for guide in guides] or [Models(prior)]
    calibrated = (Models(prior, choice.guide, calibration) for choice in choices for calibration in calibrations)
    return next(filter(fits, calibrated), choices[0])


def why_not(measurements: Path, models: Models, settings: ReconstructSettings) -> str | None:
    """Every chunk is asked, since each image may have its own mask and noise level."""
    count, shape = measurement_layout(measurements)
    for rows in split(count, default_chunk_size(shape)):
        measured = load_measurements(measurements, slice(rows.start, rows.stop))
        try:
            if reason := mismatch(measured, models, settings):
                return reason
        except InputError as error:
            if may_pass(error):
                raise
            return str(error)
    return None
