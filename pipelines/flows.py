"""The flows that `prefect.yaml` deploys."""

from pathlib import Path

from prefect import flow

from injflow.settings import ReconstructSettings, SimulateSettings, TrainSettings
from injflow.storage.atomic import check_output
from injflow.tasks.steps import (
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
def train(images: Path, out: Path, settings: TrainSettings = TrainSettings(), device: str = "auto") -> Path:
    """Learn a prior from clean images."""
    return train_task(images, out, settings, device, reuse=False)


@flow(name="reconstruct")
def reconstruct(
    measurements: Path,
    prior: Path | None,
    out: Path,
    settings: ReconstructSettings = ReconstructSettings(),
    device: str = "auto",
    guide: Path | None = None,
    calibration: Path | None = None,
) -> dict[str, float]:
    """Turn measurements into a result file, and score it."""
    return score_task(reconstruct_task(measurements, prior, out, settings, device, guide, calibration))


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
