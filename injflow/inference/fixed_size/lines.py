"""A Gram operator that acts on each line of the image separately, as for MRI by whole lines of k-space, or a mask."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from injflow.core.arrays import Shape

if TYPE_CHECKING:
    from injflow.inference.fixed_size.whitened_operator import WhitenedOperator

ROWS, COLUMNS = 1, 2
"""The axis of (C, H, W) that numbers the lines."""
_ROUNDING = 1e-5
"""The share of the response that rounding may leave in other lines: about 100 times single precision's."""


@dataclass(frozen=True)
class Lines:
    """AᵀA as a matrix for each scan and each line, whose pixels are in the order of `by_lines`: (B, lines, b, b)."""

    axis: int
    blocks: Tensor


def by_lines(rows: Tensor, shape: Shape, axis: int) -> Tensor:
    """From flattened images (K, d) to (K, lines, b). A line holds every channel."""
    return rows.reshape(-1, *shape).movedim(axis + 1, 1).flatten(2)


def from_lines(lines: Tensor, shape: Shape, axis: int) -> Tensor:
    """The inverse of `by_lines`."""
    return lines.unflatten(2, (shape[0], -1)).movedim(1, axis + 1).flatten(1)


def separate_axis(operator: WhitenedOperator) -> int | None:
    """`ROWS` or `COLUMNS`, if AᵀA commutes with multiplying each of those lines by a number of its own."""
    shape = operator.shape
    image = operator.random("lines", 1, operator.pixels).repeat(operator.scans, 1)
    response = operator.gram(image)
    for axis in (ROWS, COLUMNS):
        factors = operator.random("factors", *(n if k == axis else 1 for k, n in enumerate(shape))).expand(shape)
        difference = operator.gram(image * factors.flatten()) - response * factors.flatten()
        if (difference.norm(dim=1) < _ROUNDING * response.norm(dim=1)).all():
            return axis
    return None


def line_blocks(operator: WhitenedOperator, axis: int) -> Lines:
    """AᵀA's matrix for each line along `axis`. One probe gives a column of every line's matrix."""
    shape, count = operator.shape, operator.shape[axis]
    size = operator.pixels // count
    identity = torch.eye(size, dtype=operator.scale.dtype, device=operator.scale.device)
    probes = from_lines(identity[:, None].expand(-1, count, -1), shape, axis).repeat(operator.scans, 1)
    responses = by_lines(operator.gram(probes), shape, axis)
    return Lines(axis, responses.unflatten(0, (operator.scans, size)).transpose(1, 2))
