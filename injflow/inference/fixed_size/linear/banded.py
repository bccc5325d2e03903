"""Exact solves with P = S⁻¹ + AᵀA, where AᵀA acts on each line of the image apart.

S⁻¹ ties a line only to the next few, so P is block-banded, and so is its Cholesky factor L. That costs about as much
as a few solves by conjugate gradients, and each solve with it costs a fiftieth of one.
"""

from functools import lru_cache

import torch
from torch import Tensor

from injflow.core.arrays import Shape
from injflow.inference.fixed_size.lines import COLUMNS, ROWS, Lines, by_lines, from_lines
from injflow.model.gaussian import CausalGaussian

DEPTH = {ROWS: 2, COLUMNS: 4}
"""How many lines apart two pixels of one causal 5×5 window can be."""


def solve_banded(lines: Lines, residual: CausalGaussian, rhs: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    """P⁻¹ rhs for B residuals and their rows (B·K, d), and whether each P was found to be positive definite (B,)."""
    count = len(residual.scale)
    depth = DEPTH[lines.axis]
    _, length, size, _ = lines.blocks.shape
    panels = _panels(lines, residual, shape)
    positive_definite = _factorise(panels, depth)
    x = rhs.new_zeros(count, (length + depth) * size, len(rhs) // count)
    x[:, : length * size] = by_lines(rhs, shape, lines.axis).reshape(count, -1, length * size).mT
    steps = [
        (panel[:, :size], panel[:, size:], x[:, k * size : (k + 1) * size], x[:, (k + 1) * size :][:, : depth * size])
        for k, panel in enumerate(panels)
    ]
    # Forward substitution with L, then back substitution with Lᵀ, both in place.
    for inverse, below, current, later in steps:
        current.copy_(inverse @ current)
        later -= below @ current
    for inverse, below, current, later in reversed(steps):
        current.copy_(inverse.mT @ torch.baddbmm(current, below.mT, later, alpha=-1))
    return from_lines(x[:, : length * size].mT.reshape(-1, length, size), shape, lines.axis), positive_definite


def _panels(lines: Lines, residual: CausalGaussian, shape: Shape) -> Tensor:
    """P's block columns from the diagonal down, (lines, B, (depth + 1)·b, b), for lines of b pixels.

    Only the lower triangle of each diagonal block is valid.
    """
    lags, diagonals = residual.precision_diagonals()
    _, length, size, _ = lines.blocks.shape
    line, place = _places(shape, lines.axis, lags, diagonals.device)
    count = len(diagonals)
    entries = (DEPTH[lines.axis] + 1) * size * size
    places = (line * count + torch.arange(count, device=line.device)[:, None]) * entries + place
    panels = diagonals.new_zeros(length, count, entries // size, size)
    panels[:, :, :size] = lines.blocks.transpose(0, 1)
    panels.view(-1).scatter_add_(0, places.flatten(), diagonals.flatten())
    return panels


@lru_cache(4)
def _places(shape: Shape, axis: int, lags: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """The panel and the place in it of each P[p, p − lag]. Entries beyond the band are zero, and may go anywhere."""
    pixels = torch.arange(shape[0] * shape[1] * shape[2])
    size = len(pixels) // shape[axis]
    index = from_lines(pixels.view(1, -1, size), shape, axis)[0]
    lagged_index = index[(pixels - torch.tensor(lags)[:, None]).clamp(min=0)]
    first, last = index.minimum(lagged_index), index.maximum(lagged_index)
    row = (last - first // size * size).clamp(max=(DEPTH[axis] + 1) * size - 1)
    return (first // size).flatten().to(device), (row * size + first % size).flatten().to(device)


def _factorise(panels: Tensor, depth: int) -> Tensor:
    """Overwrite P's panels with L's, but with each diagonal block inverted, so that a solve only multiplies."""
    size = panels.shape[-1]
    failures = []
    done: list[Tensor] = []
    identity = torch.eye(size, dtype=panels.dtype, device=panels.device)
    for panel in panels:
        for back, earlier in enumerate(done[: -depth - 1 : -1], 1):
            shared = earlier[:, back * size :]
            panel[:, : shared.shape[1]].baddbmm_(shared, shared[:, :size].mT, alpha=-1)
        factor, failure = torch.linalg.cholesky_ex(panel[:, :size])
        panel[:, :size] = inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
        panel[:, size:] = panel[:, size:] @ inverse.mT
        failures.append(failure)
        done.append(panel)
    return (torch.stack(failures) == 0).all(0)
