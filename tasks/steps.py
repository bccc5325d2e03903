"""The tasks. Each returns the path that it wrote, so that Prefect draws the graph from what is passed on.

None is cached: Prefect keys a path by its name, so an overwritten file would return a stale result.
"""

from pathlib import Path

from prefect import task
from prefect.artifacts import create_table_artifact
from prefect.cache_policies import NO_CACHE

from injflow.jobs.export import export
from injflow.jobs.reconstruct import reconstruct
from injflow.jobs.simulate import make_phantoms, simulate
from injflow.jobs.train import train
from injflow.scores import score
from injflow.settings import ReconstructSettings, SimulateSettings, TrainSettings
from injflow.storage.measurement import load_measurements
from injflow.storage.result import read_result
from injflow.tasks.tracking import tracked


@task(name="make-phantoms", cache_policy=NO_CACHE)
def phantoms_task(out: Path, count: int, size: int, seed: int) -> Path:
    with tracked():
        make_phantoms(out, count, size, seed)
    return Path(out)


@task(name="simulate", cache_policy=NO_CACHE)
def simulate_task(images: Path, out: Path, settings: SimulateSettings) -> Path:
    with tracked() as run_id:
        simulate(images, out, settings, run_id)
    return Path(out)


@task(name="check-measurements", cache_policy=NO_CACHE)
def check_task(measurements: Path) -> Path:
    """A bad file is better found before training than after it."""
    load_measurements(measurements)
    return Path(measurements)


@task(name="train", cache_policy=NO_CACHE)
def train_task(images: Path, out: Path, settings: TrainSettings, device: str, reuse: bool) -> Path:
    with tracked() as run_id:
        report = train(images, out, settings, device, reuse, run_id)
    rows = [{"phase": name, **figures} for name, figures in report["phases"].items()]
    create_table_artifact(rows, key="training", description="Validation loss of each phase")
    return Path(out)


@task(name="reconstruct", cache_policy=NO_CACHE)
def reconstruct_task(
    measurements: Path,
    prior: Path | None,
    out: Path,
    settings: ReconstructSettings,
    device: str,
    guide: Path | None = None,
    calibration: Path | None = None,
) -> Path:
    with tracked() as run_id:
        reconstruct(measurements, prior, out, settings, device, run_id, guide, calibration)
    return Path(out)


@task(name="score", cache_policy=NO_CACHE)
def score_task(result: Path) -> dict[str, float]:
    scores = score(read_result(result))
    create_table_artifact([scores], key="scores", description="Scores of the reconstruction")
    return scores


@task(name="draw", cache_policy=NO_CACHE)
def draw_task(result: Path, out: Path) -> Path:
    with tracked():
        export(result, out)
    return Path(out)
