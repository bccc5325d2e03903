"""The leading eigenvectors of ESPIRiT's matrix at each pixel, which are the coils' maps."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from injflow.core.eigen import eigh
from injflow.physics.espirit import offsets, unit

_ENTRIES_AT_ONCE = 2**21
"""Bounds the memory of each scan's matrices."""
_ITERATIONS, _SHIFT = 5, 0.01
"""Of orthogonal iteration. The shift keeps a pair of vectors apart where a matrix has a rank of one."""
_CROWDED = 0.8
"""With a third eigenvalue above this, the iteration would be too slow to tell the first vector from the third."""


def eigenmaps(projector: Tensor, sides: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The falling eigenvalues (B, K, H, W) and two leading unit eigenvectors (B, 2, K, H, W), on a grid of these sides.

    An eigenvector's phase is arbitrary at each pixel. A second eigenvalue near 1 marks where two parts of the object
    overlap.
    """
    parts = (_exact(matrices.permute(0, 3, 4, 1, 2)) for _, matrices in _matrices(projector, sides))
    values, vectors = (torch.cat(part, 1) for part in zip(*parts, strict=True))
    return values.permute(0, 3, 1, 2), vectors.permute(0, 3, 4, 1, 2).contiguous()


def finer(projector: Tensor, values: Tensor, vectors: Tensor, sides: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The two leading eigenvalues and eigenvectors on a grid of these sides, from the `eigenmaps` of a coarser one.

    Each pixel starts from the nearest coarse one's pair, whose span changes slowly even where the two vectors swap.
    Orthogonal iteration corrects the span, in a fifth of the time of a whole decomposition.
    """
    down, across = (
        on_coarse_grid(side, few, vectors).round().long() % few
        for side, few in zip(sides, vectors.shape[3:], strict=True)
    )
    crowded = (values[:, 2:3] > _CROWDED).any(1).index_select(1, down).index_select(2, across)
    parts = []
    for rows, matrices in _matrices(projector, sides):
        pair = vectors.index_select(3, down[rows]).index_select(4, across)
        for _ in range(_ITERATIONS):
            pair = _orthonormal(_times(matrices, pair).add_(pair, alpha=_SHIFT))
        leading, pair = _ritz(pair, _times(matrices, pair))
        scans, ys, xs = crowded[:, rows].nonzero().T
        all_values, pair[scans, :, :, ys, xs] = _exact(matrices[scans, :, :, ys, xs])
        leading[scans, :, ys, xs] = all_values[:, :2]
        parts.append((leading, pair))
    return torch.cat([part[0] for part in parts], 2), torch.cat([part[1] for part in parts], 3)


def on_coarse_grid(fine: int, coarse: int, like: Tensor) -> Tensor:
    """Where each of a side's `fine` pixels lies among the `coarse` ones of the same field of view."""
    return offsets(fine, like) * coarse / fine + coarse // 2


def _exact(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The falling eigenvalues (…, K) of matrices (…, K, K), and their two leading eigenvectors (…, 2, K)."""
    values, vectors = eigh(matrices)
    return values.flip(-1), vectors[..., -2:].flip(-1).mT


def _matrices(projector: Tensor, sides: tuple[int, ...]) -> Iterator[tuple[slice, Tensor]]:
    """Each pixel's matrix (B, K, K, rows, W), for a few of the rows at a time."""
    coils, *kernel = projector.shape[1:4]
    down, across = (_phase_ramps(side, width, projector) for side, width in zip(sides, kernel, strict=True))
    count = max(1, _ENTRIES_AT_ONCE // (sides[1] * coils**2))
    for first in range(0, sides[0], count):
        rows = slice(first, first + count)
        for_each_row = torch.einsum("naijbkl,yik->nabyjl", projector, down[rows])
        yield rows, for_each_row.flatten(4) @ across.flatten(1).T


def _times(matrices: Tensor, pair: Tensor) -> Tensor:
    """Each pixel's matrix times its `pair` of vectors (B, 2, K, h, w)."""
    product = torch.zeros_like(pair)
    for coil in range(pair.shape[2]):
        product.addcmul_(matrices[:, None, :, coil], pair[:, :, None, coil])
    return product


def _orthonormal(pair: Tensor) -> Tensor:
    first = unit(pair[:, 0])
    return torch.stack([first, unit(pair[:, 1] - first * (first.conj() * pair[:, 1]).sum(1, keepdim=True))], 1)


def _ritz(pair: Tensor, products: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues and eigenvectors within the span of an orthonormal `pair`, from the matrices' `products`."""
    diagonal = (pair.conj() * products).sum(2).real
    coupling = (pair[:, 1].conj() * products[:, 0]).sum(1, keepdim=True)
    mean, gap = diagonal.mean(1, keepdim=True), -diagonal.diff(dim=1) / 2
    radius, angle = gap.hypot(coupling.abs()), coupling.abs().atan2(gap) / 2
    cosine, sine = angle.cos(), torch.polar(angle.sin(), coupling.angle())
    first, second = pair.unbind(1)
    vectors = torch.stack([cosine * first + sine * second, cosine * second - sine.conj() * first], 1)
    return torch.cat([mean + radius, mean - radius], 1), vectors


def _phase_ramps(side: int, width: int, like: Tensor) -> Tensor:
    """exp(2πi (j − l) x/side)/width, for each pixel x and each pair j, l of a patch's samples."""
    steps = offsets(width, like)
    return torch.exp(2j * math.pi * (steps[:, None] - steps) * offsets(side, like)[:, None, None] / side) / width
