"""The flows that a person starts, from the command line or as deployments."""

from pathlib import Path
from typing import Any

from injflow.core.errors import InputError
from injflow.core.settings import (
    AdaptSettings,
    CalibrateSettings,
    ImportSettings,
    ReconstructSettings,
    SimulateSettings,
    TrainSettings,
)
from injflow.io.storage.atomic import check_output
from injflow.io.storage.prior import prior_file
from injflow.jobs.batch import for_each
from injflow.jobs.cluster import choose_cluster
from injflow.pipelines.launch import flow
from injflow.tasks.steps import (
    adapt_task,
    builtin_task,
    calibrate_task,
    check_task,
    draw_task,
    import_task,
    phantoms_task,
    raw_scan_task,
    reconstruct_task,
    score_task,
    simulate_task,
    train_task,
)
from injflow.tasks.tracking import tracked

_DEMO_SIZE = 32
_DEMO_TRAINING_IMAGES = 8000
_DEMO_SCANS = 8
_DEMO_MRI_SIZE = 256
_DEMO_MRI_IMAGES = 16
_DEMO_ACCELERATION = 4


@flow
def train(
    images: Path, out: Path, settings: TrainSettings = TrainSettings(), device: str = "auto", reuse: bool = False
) -> Path:
    """Learn a prior from clean images. With `reuse`, one at `out` from the same images and settings is kept."""
    return train_task(images, out, settings, device, reuse)


@flow
def adapt(
    images: Path,
    prior: Path | None = None,
    like: Path | None = None,
    out: Path | None = None,
    settings: AdaptSettings = AdaptSettings(),
    device: str = "auto",
) -> dict[str, Any]:
    """Train a guide for the protocol of the measurement file `like`. No `prior` means the built-in one."""
    return adapt_task(images, prior_file(prior), _needed(like, "like"), _needed(out, "out"), settings, device)


@flow
def calibrate(
    images: Path,
    prior: Path | None = None,
    like: Path | None = None,
    out: Path | None = None,
    settings: CalibrateSettings = CalibrateSettings(),
    device: str = "auto",
    guide: Path | None = None,
) -> dict[str, Any]:
    """Find the interval width that covers held-out images, under the protocol of the measurement file `like`."""
    return calibrate_task(
        images, prior_file(prior), _needed(like, "like"), _needed(out, "out"), settings, device, guide
    )


@flow
def reconstruct(
    measurements: Path | list[Path],
    prior: Path | None = None,
    out: Path | None = None,
    settings: ReconstructSettings = ReconstructSettings(),
    device: str = "auto",
    guide: Path | None = None,
    calibration: Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    chunk: int | None = None,
    importing: ImportSettings | None = None,
    operator_file: Path | None = None,
) -> dict[str, Any]:
    """Turn a raw scan or a measurement file into a result file, and score it. For several, or a folder, `out` is one.

    No `prior` means the built-in one. `workers` or a Dask `scheduler` share out the chunks.
    """
    cluster = choose_cluster(workers, scheduler)

    def one(scan: Path, result: Path, reuse: bool) -> dict[str, Any]:
        job = scan, prior, result, settings, device, guide, calibration, cluster, chunk
        return score_task(reconstruct_task(*job, importing, operator_file, reuse))

    others = [prior, guide, calibration, operator_file, *(importing.files if importing else ())]
    with tracked():
        return for_each(measurements, _needed(out, "out"), one, others)


@flow
def study(
    images: Path,
    measurements: Path,
    out: Path,
    training: TrainSettings = TrainSettings(),
    reconstruction: ReconstructSettings = ReconstructSettings(),
    device: str = "auto",
) -> dict[str, Any]:
    """Train, reconstruct, score and draw, into the folder `out`. A prior there that is up to date is kept."""
    prior, result, picture = (out / name for name in ("prior.h5", "result.h5", "result.png"))
    for path in (prior, result, picture):
        check_output(path, [images, measurements])
    measurements = check_task(measurements)
    prior = train_task(images, prior, training, device, reuse=True)
    result = reconstruct_task(measurements, prior, result, reconstruction, device)
    draw_task(result, picture)
    return score_task(result)


@flow
def demo(out: Path, training: TrainSettings | None = None, device: str = "auto") -> dict[str, Any]:
    """Reconstruct a simulated multi-coil MRI scan from a quarter of its raw k-space, with the built-in prior.

    With `training`, run the study instead, on phantoms measured by a random matrix. Either way `out` gets the files
    that the example deployments name.
    """
    if training is not None:
        return _study_on_phantoms(out, training, device)
    phantoms_task(out / "train.npy", _DEMO_MRI_IMAGES, _DEMO_MRI_SIZE, seed=0)
    scan, prior = raw_scan_task(out / "kspace.npy", _DEMO_MRI_SIZE), builtin_task(out / "prior.h5")
    measurements = import_task(scan, out / "measurements.h5", ImportSettings(accelerate=_DEMO_ACCELERATION))
    result = reconstruct_task(measurements, prior, out / "result.h5", ReconstructSettings(), device)
    draw_task(result, out / "result.png")
    return score_task(result)


def _study_on_phantoms(out: Path, training: TrainSettings, device: str) -> dict[str, Any]:
    images = phantoms_task(out / "train.npy", _DEMO_TRAINING_IMAGES, _DEMO_SIZE, seed=0)
    unseen = phantoms_task(out / "test.npy", _DEMO_SCANS, _DEMO_SIZE, seed=1)
    measurements = simulate_task(unseen, out / "measurements.h5", SimulateSettings(operator="matrix"))
    return study(images, measurements, out, training, device=device)


def _needed(path: Path | None, name: str) -> Path:
    """These parameters follow the optional `prior`, so they cannot be declared without a default."""
    if path is None:
        raise InputError(f"the parameter {name} is needed.")
    return path
