"""The tasks. One that another follows returns the path that it wrote, from which Prefect draws the graph.

A job that loads torch is reached through `jobs`, so that registering the flows, or an idle run, does not wait for it.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from injflow import jobs
from injflow.core.settings import (
    AdaptSettings,
    CalibrateSettings,
    ImportSettings,
    ReconstructSettings,
    SimulateSettings,
    TrainSettings,
)
from injflow.jobs.cluster import Cluster
from injflow.jobs.demo import copy_builtin, make_raw_scan
from injflow.jobs.export import export
from injflow.jobs.importing import import_scan
from injflow.jobs.reconstruct import Plan, check_measurements, reconstruct
from injflow.jobs.score import score_file
from injflow.jobs.simulate import make_phantoms, simulate
from injflow.jobs.solve import Models
from injflow.tasks.artifacts import leave_picture, leave_report, leave_table
from injflow.tasks.policy import step
from injflow.tasks.tracking import tracked


@step("make-phantoms")
def phantoms_task(out: Path, count: int, size: int, seed: int) -> Path:
    """Write `count` phantoms of `size`×`size`, and return their path."""
    with tracked():
        make_phantoms(out, count, size, seed)
    return Path(out)


@step("simulate")
def simulate_task(images: Path, out: Path, settings: SimulateSettings) -> Path:
    """Measure the images, and return the measurement file's path."""
    with tracked() as run_id:
        simulate(images, out, settings, run_id)
    return Path(out)


@step("make-raw-scan")
def raw_scan_task(out: Path, size: int) -> Path:
    """Write the demo's raw k-space, and return its path."""
    with tracked():
        make_raw_scan(out, size)
    return Path(out)


@step("copy-prior")
def builtin_task(out: Path) -> Path:
    """Copy the built-in prior to `out`, and return that path."""
    copy_builtin(out)
    return Path(out)


@step("import")
def import_task(scan: Path, out: Path, settings: ImportSettings) -> Path:
    """Import a raw scan, and return the measurement file's path."""
    with tracked() as run_id:
        import_scan(scan, out, settings, flow_run_id=run_id)
    return Path(out)


@step("check-measurements")
def check_task(measurements: Path) -> Path:
    """Read the whole measurement file, so that a bad one is found before training. Returns its path."""
    check_measurements(measurements)
    return Path(measurements)


@step("train")
def train_task(images: Path, out: Path, settings: TrainSettings, device: str, reuse: bool) -> Path:
    """Train a prior, attach its losses and samples to the run, and return its path."""
    with tracked() as run_id:
        report = jobs.train.train(images, out, settings, device, reuse, run_id)
    rows = [{"phase": name, **figures} for name, figures in report["phases"].items()]
    leave_table("training", "Validation loss of each phase", rows)
    leave_picture("samples", "Samples of the prior's manifold", jobs.preview.of_prior(out))
    return Path(out)


@step("adapt")
def adapt_task(
    images: Path, prior: Path, like: Path, out: Path, settings: AdaptSettings, device: str
) -> dict[str, Any]:
    """Train a guide, attach its scores and first reconstructions to the run, and return its report."""
    with tracked() as run_id:
        report = jobs.adapt.adapt(images, prior, like, out, settings, device, flow_run_id=run_id)
    leave_report("guide", "Validation scores with the guide, and with the prior alone", report)
    picture = jobs.preview.of_models(like, Models(prior, out), device)
    leave_picture("guided", "The first scans of the protocol's file, with the guide", picture)
    return report


@step("calibrate")
def calibrate_task(
    images: Path, prior: Path, like: Path, out: Path, settings: CalibrateSettings, device: str, guide: Path | None
) -> dict[str, Any]:
    """Calibrate, attach the coverage and its curve to the run, and return the report."""
    with tracked() as run_id:
        report = jobs.calibrate.calibrate(images, prior, like, out, settings, device, guide=guide, flow_run_id=run_id)
    leave_report("calibration", "Coverage before and after calibration", report)
    leave_picture("coverage", "Coverage against level", out.with_suffix(".png").read_bytes())
    return report


@step("reconstruct")
def reconstruct_task(
    measurements: Path,
    prior: Path | None,
    out: Path,
    settings: ReconstructSettings,
    device: str,
    guide: Path | None = None,
    calibration: Path | None = None,
    cluster: Cluster | None = None,
    chunk_size: int | None = None,
    importing: ImportSettings | None = None,
    operator_file: Path | None = None,
    reuse: bool = False,
) -> Path:
    """Reconstruct into `out`. A retry goes on from the finished chunks."""
    with tracked() as run_id:
        job = measurements, prior, out, settings, device, run_id, guide, calibration, cluster, chunk_size, _spread
        reconstruct(*job, importing, operator_file, reuse)
    return Path(out)


def _spread(plan: Plan, missing: list[range], cluster: Cluster) -> Iterator[range]:
    from injflow.tasks.chunks import spread

    return spread(plan, missing, cluster)


@step("score")
def score_task(result: Path) -> dict[str, Any]:
    """Score a result, attach the scores and its first images to the run, and return the scores."""
    scores = score_file(result)
    leave_table("scores", "Scores of the reconstruction", [scores])
    leave_picture("reconstruction", "The first images of the result", jobs.preview.of_result(result))
    return scores


@step("draw")
def draw_task(result: Path, out: Path) -> Path:
    """Draw a result into `out`, and return that path."""
    with tracked():
        export(result, out)
    return Path(out)
