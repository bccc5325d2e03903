"""The phases of training, and their order (Corollary 1)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from injflow.core.settings import Steps, TrainSettings
from injflow.inference.fixed_size.linear.initial import InitialEstimator
from injflow.layers.base import Chain
from injflow.model.prior import Prior
from injflow.training import density, joint, manifold, residual, unrolled
from injflow.training.family import Family
from injflow.training.loop import Objective
from injflow.training.schedule import Phase
from injflow.training.split import Split

R = TypeVar("R")

# Shares of the budget, relative to one another. Round numbers, with no recorded tuning. Where there is a refiner, G
# has almost nothing to learn, and the refiner gets three quarters of the time.
_MANIFOLD_SHARE = 0.5
_DENSITY_SHARE = 0.1
_RESIDUAL_SHARE = 0.4
_REFINER_SHARE = 1.5


def plan(prior: Prior, data: Split, settings: TrainSettings) -> list[Phase]:
    """In reverse: each block of G from the last, then T0. Jointly: all of them at once. Then the rest."""

    def bound(function: Callable[..., R], *first: Chain) -> Callable[[], R]:
        return partial(function, *first, prior, data)

    steps = dict.fromkeys(Steps.model_fields) if settings.steps is None else dict(settings.steps)
    last = [
        Phase("residual", _RESIDUAL_SHARE, steps["residual"], bound(residual.objective), finish=bound(residual.finish))
    ]
    if prior.refiner is not None:
        count = steps["residual"] if steps["refiner"] is None else steps["refiner"]
        last.append(Phase("refiner", _REFINER_SHARE, count, bound(_refiner)))
    if settings.order == "joint":
        total = None if settings.steps is None else settings.steps.manifold + settings.steps.density
        jobs = bound(joint.objective), bound(joint.start), bound(manifold.finish)
        return [Phase("flow", _MANIFOLD_SHARE + _DENSITY_SHARE, total, *jobs), *last]
    # A separate encoder spans the whole of G, which is then one block.
    blocks = prior.flow.manifold.blocks() if prior.flow.encoder is None else [prior.flow.manifold]
    # A block with no weight matrix to learn is all but fitted by its start.
    needs = [1 if any(weight.ndim > 1 for weight in block.parameters()) else 0.02 for block in blocks]
    phases = []
    for number in range(len(blocks), 0, -1):
        block = blocks[number - 1]
        after = Chain(block.shape_out, blocks[number:])
        phases.append(
            Phase(
                "manifold" if len(blocks) == 1 else f"block {number}",
                _MANIFOLD_SHARE * needs[number - 1] / max(1, sum(needs)),
                steps["manifold"],
                bound(manifold.objective, block, after),
                bound(manifold.start, block, after),
            )
        )
    phases[-1] = replace(phases[-1], finish=bound(manifold.finish))
    fitted = Phase("density", _DENSITY_SHARE, steps["density"], bound(density.objective), bound(density.start))
    return [*phases, fitted, *last]


def _refiner(prior: Prior, data: Split) -> Objective:
    assert prior.refiner is not None
    return unrolled.objective(prior.refiner, InitialEstimator(prior), Family(prior).draw, data)
