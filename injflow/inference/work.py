"""How many steps each method expects to report to `core.progress`, from which a run's duration is foretold.

These are counts and not times: the listener times the first steps of the real work. Within one method, each kind of
step takes about as long as the others. A test compares the counts with what the methods report.
"""

import math
import time
from collections.abc import Callable

import torch

from injflow.core import progress
from injflow.core.settings import ReconstructSettings
from injflow.inference.counts import PILOT
from injflow.inference.grid.estimate import CHAIN
from injflow.inference.grid.held_back import DRAWS, STEPS
from injflow.inference.grid.iteration import pose_at
from injflow.inference.grid.range_projection import STEPS_IN_A_SOLVE
from injflow.model.base import BasePrior
from injflow.model.grid.prior import GridPrior
from injflow.physics.linear_model import OTHER_STEPS
from injflow.physics.noise import CountingNoise
from injflow.physics.operators.base import LinearOperator
from injflow.physics.scans import ScanBatch

_UNREPORTED = 0.08
"""The summary of a draw and its storing, in steps."""
_USUAL_TV_ROUNDS, _USUAL_SENSE_PRODUCTS, _USUAL_SVI_ROUNDS = 110, 200, 3
"""These stop once they have converged. The counts are typical of simulated MRI, CT and random sensing."""
_SLOW_PRODUCT = 0.25
"""In seconds. Where AᴴA x takes longer, the user would wait too long for the first real steps to be timed."""
_PATCH = 256


def expected_steps(prior: BasePrior | None, scans: ScanBatch, settings: ReconstructSettings) -> float:
    """For all the scans, if they show no fault and gain from their slabs. It is 0 for a method that has no steps."""
    passes = [settings]
    if isinstance(scans.noise, CountingNoise) and scans.noise.is_starved(scans.y):
        passes.append(settings.model_copy(update=PILOT))
    kind = None if prior is None else prior.kind
    alone = len(scans) * sum(_of_a_scan(kind, each) for each in passes)
    margins = len(scans) - len(scans.reported_rows)
    joint = sum(
        len(slab.rows) * joint_steps(settings) - len(slab.kept) * checked_steps(settings) for slab in scans.slabs
    )
    return alone - margins * _of_a_scan(kind, settings) + joint


def checked_steps(settings: ReconstructSettings) -> int:
    """Those of one scan's estimate and self-check, which a correction repeats."""
    return min(settings.steps, CHAIN) * max(1, settings.steps // CHAIN) + settings.self_check * (STEPS + DRAWS)


def joint_steps(settings: ReconstructSettings) -> int:
    """Those of each image of a slab: the estimate, the self-check, and the same prediction with the image alone."""
    return checked_steps(settings.model_copy(update={"self_check": True})) + STEPS


def _of_a_scan(prior: str | None, settings: ReconstructSettings) -> float:
    pairs, summary = math.ceil(settings.draws / 2), _UNREPORTED * settings.draws
    match settings.method, prior:
        case "dpi", _:
            return settings.dpi_steps
        case "tv", _:
            return _USUAL_TV_ROUNDS
        case "sense", _:
            return _USUAL_SENSE_PRODUCTS
        case "full", "grid" | "guided_grid":
            return checked_steps(settings) + pairs + summary
        case "range", "grid" | "guided_grid":
            return settings.steps + STEPS_IN_A_SOLVE * (2 * settings.svi_steps + pairs) + summary
        case "projection" | "csgm", "grid" | "guided_grid":
            return settings.steps
        case "full" | "range", "fixed_size":
            return settings.projection_steps + min(settings.rounds, _USUAL_SVI_ROUNDS) * settings.svi_steps
        case "projection", "fixed_size":
            return settings.projection_steps
        case "csgm", "fixed_size":
            return settings.csgm_steps
    return 0


def try_a_step(prior: GridPrior, operator: LinearOperator | None, shape: tuple[int, ...]) -> None:
    """Where a step on images of `shape` is slow, report its pace, from AᴴA x and from the network on a patch."""
    if operator is None or progress.listener() is None or not prior.scale.is_cpu:
        return
    patch = torch.complex(*prior.scale.new_ones(2, 1, _PATCH, _PATCH))
    image = (patch if operator.complex_images else prior.scale).new_ones(1, *shape)
    if (first := _seconds(lambda: operator.gram(image))) < _SLOW_PRODUCT:
        return
    # A first call also makes plans and claims memory, which counts for little in a very slow one.
    product = first if first > 20 * _SLOW_PRODUCT else _seconds(lambda: operator.gram(image))
    level, pose = prior.scale.new_ones(1), pose_at(0, False)
    network = min(_seconds(lambda: prior.soft_project(patch, [patch] * 2, level, level, True, pose)) for _ in range(2))
    progress.pace((OTHER_STEPS + 1) * product + network * math.prod(shape) / _PATCH**2)


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
