"""The phases of training, and their order (Corollary 1)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from injflow.layers.base import Chain
from injflow.model.prior import Prior
from injflow.settings import TrainSettings
from injflow.training import density, joint, manifold, residual
from injflow.training.loop import Objective
from injflow.training.split import Split

_MANIFOLD_SHARE = 0.5
_RESIDUAL_SHARE = 0.4


@dataclass(frozen=True)
class Phase:
    """`start` sets weights from the data, and is skipped on resuming. `finish` runs on the best weights."""

    name: str
    share_of_time: float
    steps: int | None
    objective: Callable[[Prior, Split], Objective]
    start: Callable[[Prior, Split], None] = lambda prior, data: None
    finish: Callable[[Prior, Split], None] = lambda prior, data: None


def plan(prior: Prior, settings: TrainSettings) -> list[Phase]:
    """In reverse: each block of G from the last, then T0. Jointly: all of them at once. Then the residual."""
    steps = dict.fromkeys(("manifold", "density", "residual")) if settings.steps is None else dict(settings.steps)
    last = Phase("residual", _RESIDUAL_SHARE, steps["residual"], residual.objective, finish=residual.finish)
    if settings.order == "joint":
        total = None if settings.steps is None else settings.steps.manifold + settings.steps.density
        return [Phase("flow", 1 - _RESIDUAL_SHARE, total, joint.objective, joint.start, manifold.finish), last]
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
                _MANIFOLD_SHARE * needs[number - 1] / sum(needs),
                steps["manifold"],
                partial(manifold.objective, block, after),
                partial(manifold.start, block, after),
            )
        )
    phases[-1] = replace(phases[-1], finish=manifold.finish)
    density_share = 1 - _MANIFOLD_SHARE - _RESIDUAL_SHARE
    return [*phases, Phase("density", density_share, steps["density"], density.objective, density.start), last]
