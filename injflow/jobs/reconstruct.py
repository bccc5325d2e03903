"""From a measurement file and a prior file to a result file."""

import logging
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from injflow.devices import choose_device
from injflow.jobs.solve import Models, solve
from injflow.result import Result
from injflow.settings import ReconstructSettings
from injflow.storage import hdf5
from injflow.storage.atomic import check_output
from injflow.storage.measurement import load_companions, load_measurements
from injflow.storage.result import write_result

log = logging.getLogger(__name__)


def reconstruct(
    measurements: Path,
    prior: Path | None,
    out: Path,
    settings: ReconstructSettings,
    device: str,
    flow_run_id: str | None = None,
    guide: Path | None = None,
    calibration: Path | None = None,
) -> None:
    check_output(out, [measurements, prior, guide, calibration])
    chosen = choose_device(device)
    measured, models = load_measurements(measurements), Models(prior, guide, calibration)
    count, shape = len(measured.y), measured.operator.image_shape
    companions = load_companions(measurements, count, shape)
    named = {"measurements": measurements, "prior": prior, "guide": guide, "calibration": calibration}
    inputs = {role: path for role, path in named.items() if path and (role != "prior" or settings.method != "dpi")}
    origin = hdf5.provenance(settings.model_dump(mode="json"), inputs, flow_run_id) | {"device": chosen.type}
    log.info("Reconstructing %d images on %s.", count, chosen)
    chunks = solve(measurements, measured, models, settings, chosen)
    first = next(chunks)
    arrays = _reported(chain([first], chunks), count)
    write_result(out, arrays, count, settings.level, companions, origin, first.calibrated)
    log.info("Wrote %s.", out)


def _reported(chunks: Iterable[Result], count: int) -> Iterator[dict[str, np.ndarray]]:
    began, done = time.monotonic(), 0
    for chunk in chunks:
        arrays = {name: tensor.cpu().numpy() for name, tensor in chunk.tensors().items()}
        if failed := (done + np.flatnonzero(~arrays["converged"])).tolist():
            log.warning("The fit did not converge for image%s %s.", "s" * (len(failed) > 1), str(failed)[1:-1])
        done += len(chunk.mean)
        log.info("%d of %d images, %.2f s each.", done, count, (time.monotonic() - began) / done)
        yield arrays
