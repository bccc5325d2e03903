"""Solving a batch of scans in groups that suit the device, and putting their results back in order."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from injflow.core.batching import batch_size
from injflow.core.parts import in_parts, part_size
from injflow.core.posterior import Posterior, concatenate
from injflow.inference.preparation import Preparation
from injflow.inference.prepared import PreparedScans
from injflow.physics.scans import ScanBatch

_BYTES_PER_PIXEL, _BYTES_PER_MEASUREMENT = (2000, 100), (100, 8)
"""A scan's memory on an accelerator: a fixed part, and a part for each draw. Rounded up from a count of its tensors."""

Solved = tuple[np.ndarray, Posterior]
"""Some rows of a batch, and their posterior."""


def bytes_each(scans: ScanBatch, draws: int) -> int:
    """About the most memory that one of the scans takes while it is solved on an accelerator."""
    costs = (math.prod(scans.image_shape), _BYTES_PER_PIXEL), (scans.y[0].size, _BYTES_PER_MEASUREMENT)
    return sum(count * (fixed + per_draw * draws) for count, (fixed, per_draw) in costs)


def solve_in_groups(
    solve: Callable[[PreparedScans], Posterior],
    preparation: Preparation,
    scans: ScanBatch,
    draws: int | None,
    threaded: bool = True,
) -> Posterior:
    """Each scan's posterior, in order. Groups are sized for that many `draws`, or hold one scan if it is None."""
    rows = np.arange(len(scans))

    def solved(part: slice) -> list[Solved]:
        return [(group.rows, solve(group)) for group in preparation(rows[part])]

    return in_order(in_groups(solved, len(scans), preparation, scans, draws, threaded), scans)


def in_groups(
    solve: Callable[[slice], list[Solved]],
    count: int,
    preparation: Preparation,
    scans: ScanBatch,
    draws: int | None,
    threaded: bool = True,
) -> list[Solved]:
    """`solve` of slices that cover `count` of the scans, sized as for `solve_in_groups`."""
    if count == 0:
        return []
    device = preparation.device
    threaded = threaded and scans.operator.threaded
    # Reading a stored matrix costs more than multiplying by it, so groups of four times the cache's size are quicker.
    size = batch_size((1, *scans.image_shape[1:]), device) * (4 if preparation.least_batch > 1 else 1)
    if device.type == "cpu" and threaded:
        size = min(size, math.ceil(count / torch.get_num_threads()))
    size = 1 if draws is None else part_size(device, bytes_each(scans, draws), size)
    return [group for part in in_parts(solve, count, size, device, threaded) for group in part]


def in_order(groups: list[Solved], scans: ScanBatch) -> Posterior:
    """The groups' posteriors as one, by their rows."""
    rows, posteriors = zip(*groups, strict=True)
    posterior, order = concatenate(list(posteriors)), np.concatenate(rows).argsort()
    posterior = posterior if (np.diff(order) > 0).all() else posterior[order]
    return replace(posterior, gain=torch.ones_like(posterior.misfit) if scans.gain is None else None)
