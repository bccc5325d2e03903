"""From a raw scan or a measurement file, and a prior file, to a result file, by chunks of images.

`make_plan` checks the inputs, `reconstruct_chunk` writes a file for some rows, in any process and any order, and
`merge` joins those files into the result. They stay until then, so a run that was interrupted goes on from them.
"""

import json
import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from injflow.core.arrays import digest
from injflow.core.devices import choose_device
from injflow.core.errors import InputError, about, reading
from injflow.core.registry import needs_prior
from injflow.core.settings import ImportSettings, ReconstructSettings
from injflow.core.verdict import doubts
from injflow.io.storage import hdf5
from injflow.io.storage.atomic import check_output
from injflow.io.storage.chunks import Chunks, remove_chunks
from injflow.io.storage.locks import exclusive
from injflow.io.storage.measurement import load_companions, load_measurements, measurement_layout
from injflow.io.storage.prior import prior_file
from injflow.io.storage.result import like_maps, read_verdicts, write_result
from injflow.jobs.cluster import Cluster, map_unordered
from injflow.jobs.raw import imported, is_raw, refuse_import_flags, traced_to_scan, was_imported
from injflow.jobs.solve import Models, load_prior, solve
from injflow.physics.sampling import sampling

log = logging.getLogger(__name__)

_SIDES_IN_A_CHUNK = 1024
"""A chunk has this many images over their side: 16 of 64×64, or 4 of 256×256. A round number, not tuned."""
_MAX_IMAGES_IN_A_CHUNK = 32
_SECONDS_BETWEEN_REPORTS = 2.0
_CHUNK_FORMAT = 2
"""Chunks that an interrupted run left in another layout are computed again."""
# Pyro's state is global, and someone else's Dask worker may have several threads.
_SOLVING = threading.Lock()


@dataclass(frozen=True)
class Plan:
    """All that a process needs to compute any chunk."""

    measurements: Path
    models: Models
    settings: ReconstructSettings
    device: str
    count: int
    image_shape: tuple[int, ...]
    chunk_size: int
    chunks: Chunks
    origin: hdf5.Provenance
    stamps: dict[Path, tuple[int, int]]
    source: Path
    """The file that the user gave, which messages name. `measurements` may have been imported from it."""

    def rows(self) -> Iterator[range]:
        """Each chunk's range of images."""
        return split(self.count, self.chunk_size)


def reconstruct(
    measurements: Path,
    prior: Path | None,
    out: Path,
    settings: ReconstructSettings,
    device: str,
    flow_run_id: str | None = None,
    guide: Path | None = None,
    calibration: Path | None = None,
    cluster: Cluster | None = None,
    chunk_size: int | None = None,
    spread: Callable[[Plan, list[range], Cluster], Iterable[range]] | None = None,
    importing: ImportSettings | None = None,
    operator_file: Path | None = None,
    reuse: bool = False,
) -> None:
    """`measurements` may be a raw scan, which `importing` and `operator_file` are for. No `prior` means the built-in.

    `spread` computes chunks on the cluster, and gives each one's rows as it is finished. Plain Dask, by default.
    With `reuse`, a result at `out` from the same inputs and settings is kept.
    """
    learned, importing = needs_prior(settings.method), importing or ImportSettings()
    models = Models(prior_file(prior) if learned else prior, guide, calibration)
    if raw := measurements if is_raw(measurements) else None:
        check_output(out, vars(models).values())
    else:
        refuse_import_flags(measurements, importing, operator_file)
    meant_for = load_prior(prior_file(prior), None, torch.device("cpu")) if raw and learned else None
    with imported(raw, out, importing, operator_file, meant_for) if raw else nullcontext(measurements) as path:
        plan = make_plan(path, models, out, settings, device, flow_run_id, chunk_size, cluster is not None, raw)
        if reuse and _is_up_to_date(plan):
            log.info("%s is up to date.", out)
        else:
            _compute(plan, cluster, spread)
    with hdf5.open_file(out, "result") as file:
        words = read_verdicts(file)
    for line in doubts(zip(words["verdict"], words["reasons"], strict=True)):
        log.warning("%s: %s", out, line)


def _is_up_to_date(plan: Plan) -> bool:
    with suppress(InputError), hdf5.open_file(plan.chunks.out, "result") as file:
        return hdf5.read_provenance(file).get("fingerprint") == plan.chunks.fingerprint
    return False


def _compute(
    plan: Plan, cluster: Cluster | None, spread: Callable[[Plan, list[range], Cluster], Iterable[range]] | None
) -> None:
    with _reserved(plan):
        plan.chunks.keep_only(plan.rows())
        if missing := [rows for rows in plan.rows() if not plan.chunks.has(rows)]:
            if cluster is None:
                finished: Iterable[range] = (reconstruct_chunk(plan, rows) for rows in missing)
            else:
                finished = (spread or partial(map_unordered, reconstruct_chunk))(plan, missing, cluster)
            _follow(finished, plan.count - sum(map(len, missing)), plan.count)
        merge(plan)


def make_plan(
    measurements: Path,
    models: Models,
    out: Path,
    settings: ReconstructSettings,
    device: str,
    flow_run_id: str | None = None,
    chunk_size: int | None = None,
    elsewhere: bool = False,
    raw: Path | None = None,
) -> Plan:
    """`elsewhere` is for chunks that other processes compute, which may have other devices and another folder.

    `raw` is the scan that `measurements` was imported from for this run.
    """
    named = {"measurements": measurements, **vars(models)}
    check_output(out, named.values())
    if chunk_size is not None and chunk_size < 1:
        raise InputError(f"--chunk takes a number of images, 1 or more, not {chunk_size}.")
    if elsewhere:
        named, out = {role: path and path.absolute() for role, path in named.items()}, out.absolute()
    else:
        choose_device(device)
    inputs = {role: path for role, path in named.items() if path and (role != "prior" or needs_prior(settings.method))}
    stamps = {path: _stamp(path) for path in inputs.values()}
    measurements = named.pop("measurements")
    count, shape = measurement_layout(measurements)
    chunk_size = chunk_size or default_chunk_size(shape)
    # A fault in the last image is better found now.
    check_measurements(measurements, chunk_size)
    origin = hdf5.provenance(settings.model_dump(mode="json"), inputs, flow_run_id)
    origin = traced_to_scan(origin, measurements) if raw else origin
    contents = {role: facts["sha256"] for role, facts in origin["inputs"].items()}
    causes = contents, origin["settings"], origin.get("import"), origin["version"], device, _CHUNK_FORMAT
    origin["fingerprint"] = digest(json.dumps(causes))
    layout = count, shape, chunk_size, Chunks(out, origin["fingerprint"])
    return Plan(measurements, Models(**named), settings, device, *layout, origin, stamps, raw or measurements)


def default_chunk_size(image_shape: tuple[int, ...]) -> int:
    """Images in a chunk, for their shape (C, H, W). It ignores the number of workers, so that rounding does too."""
    return min(max(_SIDES_IN_A_CHUNK // math.isqrt(math.prod(image_shape)), 1), _MAX_IMAGES_IN_A_CHUNK)


def split(count: int, size: int) -> Iterator[range]:
    """Consecutive ranges of `size` rows that cover `count`."""
    return (range(first, min(first + size, count)) for first in range(0, count, size))


def check_measurements(path: Path, chunk_size: int | None = None) -> None:
    """Read the whole file, a chunk at a time."""
    count, shape = measurement_layout(path)
    for rows in split(count, chunk_size or default_chunk_size(shape)):
        load_measurements(path, slice(rows.start, rows.stop))
        load_companions(path, count, shape, slice(rows.start, rows.stop))


@contextmanager
def _reserved(plan: Plan) -> Iterator[None]:
    """Keep other runs with the same output waiting, since they would clear away this one's chunks."""
    out = plan.chunks.out
    with exclusive(out) as free:
        if not free:
            log.info("Waiting for another run that is writing %s.", out)
    with exclusive(out, wait=True):
        try:
            yield
        finally:
            plan.chunks.remove_if_empty()


def _follow(finished: Iterable[range], kept: int, count: int) -> None:
    resumed = f", of which an interrupted run finished {kept}" if kept else ""
    log.info("Reconstructing %d image%s%s.", count, "s" * (count > 1), resumed)
    done, began, reported = kept, time.monotonic(), -math.inf
    for rows in finished:
        done, now = done + len(rows), time.monotonic()
        if now - reported > _SECONDS_BETWEEN_REPORTS or done == count:
            log.info("%d of %d images, %.2f s each.", done, count, (now - began) / (done - kept))
            reported = now


def reconstruct_chunk(plan: Plan, rows: range) -> range:
    """Solve those rows and write their chunk file, unless it exists. Returns the rows."""
    # Dask runs a task again if its worker dies, even after the task has finished.
    if plan.chunks.has(rows):
        return rows
    with _SOLVING, _unchanged(plan):
        device = choose_device(plan.device)
        scans = load_measurements(plan.measurements, slice(rows.start, rows.stop))
        posterior = solve(plan.source, scans, plan.models, plan.settings, device)
    shared: dict[str, object] = {"calibrated": posterior.calibrated, "region_factor": posterior.region_factor}
    shared |= {"origin": {"device": device.type, "sampling": sampling(scans)}}
    plan.chunks.write(rows, posterior.arrays() | {"shared": json.dumps(shared)})
    return rows


def merge(plan: Plan) -> None:
    """Replace the output in one step, and only then remove the chunks."""
    scanner_units = was_imported(plan.measurements)

    def arrays() -> Iterator[dict[str, np.ndarray]]:
        with _unchanged(plan):
            for rows in plan.rows():
                chunk = plan.chunks.read(rows)
                del chunk["shared"]
                part = slice(rows.start, rows.stop)
                chunk |= load_companions(plan.measurements, plan.count, plan.image_shape, part)
                if scanner_units and "x_true" in chunk:
                    chunk["x_true"] = like_maps(chunk["x_true"], chunk["mean"].shape[1], chunk.get("gain"))
                yield chunk

    shared = json.loads(str(plan.chunks.read(next(plan.rows()))["shared"]))
    origin = plan.origin | shared.pop("origin")
    write_result(plan.chunks.out, arrays(), plan.count, plan.settings.level, {}, origin, **shared)
    remove_chunks(plan.chunks.out)
    log.info("Wrote %s.", plan.chunks.out)


@contextmanager
def _unchanged(plan: Plan) -> Iterator[None]:
    """Each chunk reads the inputs anew, so a file that is replaced meanwhile would give a mixture of two results."""

    def check() -> None:
        for path, stamp in plan.stamps.items():
            if _stamp(path) != stamp:
                raise InputError(f"the input {path} changed during the run. Start the run again.")

    check()
    yield
    check()


def _stamp(path: Path) -> tuple[int, int]:
    with about(path), reading("a file"):
        status = path.stat()
    return status.st_size, status.st_mtime_ns
