"""From a measurement file and a prior file to a result file."""

import logging
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from injflow.devices import choose_device
from injflow.errors import InputError, about
from injflow.inference.reconstruction import reconstruct_in_chunks, reconstruct_without_prior
from injflow.jobs.checks import check_size
from injflow.measurements import broadcast_noise
from injflow.result import Result
from injflow.settings import ReconstructSettings
from injflow.storage import hdf5
from injflow.storage.atomic import check_output
from injflow.storage.measurement import load_companions, load_measurements
from injflow.storage.prior import read_prior
from injflow.storage.result import write_result

log = logging.getLogger(__name__)


def reconstruct(
    measurements: Path,
    prior: Path | None,
    out: Path,
    settings: ReconstructSettings,
    device: str,
    flow_run_id: str | None = None,
) -> None:
    check_output(out, [measurements, prior])
    chosen = choose_device(device)
    measured, inputs, model = load_measurements(measurements), {"measurements": measurements}, None
    count, shape = len(measured.y), measured.operator.image_shape
    if settings.method != "dpi":
        if prior is None:
            raise InputError(f"--method {settings.method} needs --prior.")
        model, inputs["prior"] = read_prior(prior).to(chosen), prior
        check_size(measurements, shape, prior, model.image_shape)
    companions = load_companions(measurements, count, shape)
    origin = hdf5.provenance(settings.model_dump(mode="json"), inputs, flow_run_id) | {"device": chosen.type}
    y = torch.from_numpy(measured.y) / measured.gain
    problem = y, broadcast_noise(measured.noise_std / abs(measured.gain), y.shape), measured.operator.physics(chosen)
    log.info("Reconstructing %d images on %s.", count, chosen)
    with about(measurements):
        if model is None:
            chunks = reconstruct_without_prior(*problem, shape, chosen, settings)
        else:
            chunks = reconstruct_in_chunks(*problem, model, settings)
        write_result(out, _reported(chunks, count), count, settings.level, companions, origin)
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
