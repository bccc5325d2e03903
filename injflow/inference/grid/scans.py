"""From a batch of scans to the groups that the methods for the prior of any size work on, and back."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from injflow.core.arrays import Shape
from injflow.core.batching import batch_size
from injflow.core.parts import in_parts, part_size
from injflow.core.posterior import Posterior, concatenate
from injflow.inference.grid.cartesian import is_cartesian, with_given_maps
from injflow.inference.grid.prepared import Prepare, PreparedScans
from injflow.inference.grid.raw import is_raw, raw_scans
from injflow.model.grid.prior import GridPrior
from injflow.physics.scans import ScanBatch

_BYTES_A_PIXEL, _BYTES_A_MEASUREMENT = (2000, 100), (100, 8)
"""What a scan holds on an accelerator, and more for each draw. Rounded up from a count of the tensors alive."""


def image_shape(prior: GridPrior, scans: ScanBatch) -> Shape:
    """The shape of the images to find."""
    if scans.operator.image_shape:
        return scans.operator.image_shape
    from injflow.inference.grid.any_physics import physics_shape

    return physics_shape(prior, scans)


def prepare(prior: GridPrior, scans: ScanBatch, seed: int) -> Iterator[PreparedScans]:
    """The scans in as few groups as can be, on the prior's device."""
    return _preparer(prior, scans, seed)(slice(0, len(scans)))


def bytes_each(scans: ScanBatch, draws: int) -> int:
    """About the most memory that one of the scans takes while it is solved on an accelerator."""
    sizes = (math.prod(scans.image_shape), _BYTES_A_PIXEL), (scans.y[0].size, _BYTES_A_MEASUREMENT)
    return sum(size * (base + more * draws) for size, (base, more) in sizes)


def solve_in_groups(
    solve: Callable[[PreparedScans], Posterior], prior: GridPrior, scans: ScanBatch, seed: int, draws: int | None
) -> Posterior:
    """Each scan's posterior, in order. Groups are as large as suits that many `draws`, or hold one scan for None."""
    groups, device = _preparer(prior, scans, seed), prior.device
    # A stored matrix costs more to read than to use, which outweighs the cache for twice as many.
    size = batch_size((1, *scans.image_shape[1:]), device) * (2 if getattr(groups, "least_batch", 1) > 1 else 1)
    if device.type == "cpu" and scans.operator.threaded:
        size = min(size, math.ceil(len(scans) / torch.get_num_threads()))
    size = 1 if draws is None else part_size(device, bytes_each(scans, draws), size)

    def solved(part: slice) -> list[tuple[np.ndarray, Posterior]]:
        return [(group.rows, solve(group)) for group in groups(part)]

    parts = in_parts(solved, len(scans), size, device, scans.operator.threaded)
    rows, posteriors = zip(*(found for part in parts for found in part), strict=True)
    posterior = _reordered(concatenate(list(posteriors)), np.concatenate(rows).argsort())
    return replace(posterior, gain=torch.ones_like(posterior.misfit) if scans.gain is None else None)


def _preparer(prior: GridPrior, scans: ScanBatch, seed: int) -> Prepare:
    if is_raw(scans) or is_cartesian(scans):
        return partial(raw_scans if is_raw(scans) else with_given_maps, scans, seed, prior.scale)
    # deepinv takes seconds to import.
    from injflow.inference.grid.any_physics import ThroughPhysics

    return ThroughPhysics(prior, scans, seed)


def _reordered(posterior: Posterior, order: np.ndarray) -> Posterior:
    if (np.diff(order) > 0).all():
        return posterior
    index = torch.tensor(order, device=posterior.mean.device)
    tensors = {name: values.index_select(0, index) for name, values in posterior.tensors().items()}
    words = {name: tuple(values[row] for row in order) for name, values in posterior.words().items()}
    return replace(posterior, **tensors, **words)  # type: ignore[arg-type]
