"""The flows that a person starts, from the command line or as deployments."""

from pathlib import Path
from typing import Any

from prefect import flow

from injflow.core.settings import AdaptSettings, CalibrateSettings, ReconstructSettings, SimulateSettings, TrainSettings
from injflow.io.storage.atomic import check_output
from injflow.jobs.cluster import choose_cluster
from injflow.tasks.steps import (
    adapt_task,
    calibrate_task,
    check_task,
    draw_task,
    phantoms_task,
    reconstruct_task,
    score_task,
    simulate_task,
    train_task,
)

_DEMO_SIZE = 32
_DEMO_TRAINING_IMAGES = 8000
_DEMO_SCANS = 8


@flow(name="train")
def train(
    images: Path, out: Path, settings: TrainSettings = TrainSettings(), device: str = "auto", reuse: bool = False
) -> Path:
    """Learn a prior from clean images. With `reuse`, one at `out` from the same images and settings is kept."""
    return train_task(images, out, settings, device, reuse)


@flow(name="adapt")
def adapt(
    images: Path, prior: Path, like: Path, out: Path, settings: AdaptSettings = AdaptSettings(), device: str = "auto"
) -> dict[str, Any]:
    """Train a guide for the protocol of the measurement file `like`."""
    return adapt_task(images, prior, like, out, settings, device)


@flow(name="calibrate")
def calibrate(
    images: Path,
    prior: Path,
    like: Path,
    out: Path,
    settings: CalibrateSettings = CalibrateSettings(),
    device: str = "auto",
    guide: Path | None = None,
) -> dict[str, Any]:
    """Find the interval width that covers held-out images, under the protocol of the measurement file `like`."""
    return calibrate_task(images, prior, like, out, settings, device, guide)


@flow(name="reconstruct")
def reconstruct(
    measurements: Path,
    prior: Path | None,
    out: Path,
    settings: ReconstructSettings = ReconstructSettings(),
    device: str = "auto",
    guide: Path | None = None,
    calibration: Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    chunk: int | None = None,
) -> dict[str, float]:
    """Turn measurements into a result file, and score it. `workers` or a Dask `scheduler` share out the chunks."""
    cluster = choose_cluster(workers, scheduler)
    return score_task(reconstruct_task(measurements, prior, out, settings, device, guide, calibration, cluster, chunk))


@flow(name="study")
def study(
    images: Path,
    measurements: Path,
    out: Path,
    training: TrainSettings = TrainSettings(),
    reconstruction: ReconstructSettings = ReconstructSettings(),
    device: str = "auto",
) -> dict[str, float]:
    """Train, reconstruct, score and draw, into the folder `out`. A prior there that is up to date is kept."""
    prior, result, picture = (out / name for name in ("prior.h5", "result.h5", "result.png"))
    for path in (prior, result, picture):
        check_output(path, [images, measurements])
    measurements = check_task(measurements)
    prior = train_task(images, prior, training, device, reuse=True)
    result = reconstruct_task(measurements, prior, result, reconstruction, device)
    draw_task(result, picture)
    return score_task(result)


@flow(name="demo")
def demo(out: Path, training: TrainSettings, device: str = "auto") -> dict[str, float]:
    """The study, on phantoms measured by a random matrix with a quarter as many rows as pixels."""
    images = phantoms_task(out / "train.npy", _DEMO_TRAINING_IMAGES, _DEMO_SIZE, seed=0)
    unseen = phantoms_task(out / "test.npy", _DEMO_SCANS, _DEMO_SIZE, seed=1)
    measurements = simulate_task(unseen, out / "measurements.h5", SimulateSettings(operator="matrix"))
    return study(images, measurements, out, training, device=device)
