"""Line integrals through an image: each ray is sampled once a pixel, by bilinear interpolation.

The weights are stored as a sparse matrix where they fit in memory, and are otherwise computed as they are used.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from injflow.physics.operators.product import Product

MAX_STORED_WEIGHTS = 2**27
"""With the transpose, a weight takes 16 bytes."""
_WEIGHTS_PER_SAMPLE = 2.3
"""A sample touches four pixels, but shares some with the next. This estimate only sizes the memory."""
_CHUNK_VALUES = 2**22
"""Samples at once, which bounds memory. A round number, not tuned."""


class Projector(nn.Module):
    """From flattened square images (N, side²) to their integrals along the rays (N, rays)."""

    def forward(self, images: Tensor) -> Tensor:
        return Product.apply(images, self._project, self._spread)

    def transposed(self, integrals: Tensor) -> Tensor:
        return Product.apply(integrals, self._spread, self._project)

    def _project(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def _spread(self, integrals: Tensor) -> Tensor:
        raise NotImplementedError


def projector(middles: np.ndarray, directions: np.ndarray, samples: int, side: int) -> Projector:
    """Rays with these middle points and unit directions, each (rays, 2) as (column, row)."""
    # The rays' lengths inside a disc as large as the image are near enough to those inside the image.
    lengths = 2 * np.sqrt((side**2 / math.pi - np.square(middles - (side - 1) / 2).sum(1)).clip(min=0))
    fits = _WEIGHTS_PER_SAMPLE * lengths.sum() <= MAX_STORED_WEIGHTS
    return (Stored if fits else OnTheFly)(middles, directions, samples, side)


class _Rows(nn.Module):
    """A matrix in compressed rows. `embedding_bag` is their product with a dense matrix, on any device."""

    columns: Tensor
    values: Tensor
    starts: Tensor

    def __init__(self, matrix: sparse.csr_array) -> None:
        super().__init__()
        self.register_buffer("columns", torch.from_numpy(matrix.indices).int())
        self.register_buffer("values", torch.from_numpy(matrix.data))
        self.register_buffer("starts", torch.from_numpy(matrix.indptr[:-1]).int())

    def forward(self, vectors: Tensor) -> Tensor:
        table = vectors.T.clone(memory_format=torch.contiguous_format)
        return nn.functional.embedding_bag(
            self.columns, table, self.starts, mode="sum", per_sample_weights=self.values
        ).T


class Stored(Projector):
    """The weights as a sparse matrix (rays, side²), and its transpose."""

    def __init__(self, middles: np.ndarray, directions: np.ndarray, samples: int, side: int) -> None:
        super().__init__()
        size = max(1, 2**16 // samples)
        chunks = (slice(start, start + size) for start in range(0, len(middles), size))
        matrix = sparse.vstack([_weights(middles[rays], directions[rays], samples, side) for rays in chunks], "csr")
        self.by_ray, self.by_pixel = _Rows(matrix), _Rows(matrix.T.tocsr())

    def _project(self, images: Tensor) -> Tensor:
        return self.by_ray(images)

    def _spread(self, integrals: Tensor) -> Tensor:
        return self.by_pixel(integrals)


def _weights(middles: np.ndarray, directions: np.ndarray, samples: int, side: int) -> sparse.csr_array:
    along = np.arange(samples) - (samples - 1) / 2
    x, y = (middles[:, axis, None] + along * directions[:, axis, None] for axis in (0, 1))
    inside = (x > -1) & (x < side) & (y > -1) & (y < side)
    ray, x, y = inside.nonzero()[0].astype(np.int32)[:, None], x[inside][:, None], y[inside][:, None]
    column, row = np.floor(x) + np.array([0, 1, 0, 1]), np.floor(y) + np.array([0, 0, 1, 1])
    weight = (1 - np.abs(x - column)) * (1 - np.abs(y - row))
    used = (column >= 0) & (column < side) & (row >= 0) & (row < side) & (weight > 1e-9)
    places = np.broadcast_to(ray, used.shape)[used], (row * side + column)[used].astype(np.int32)
    # The copy lets go of the room that the summed duplicates took.
    return sparse.csr_array((weight[used].astype(np.float32), places), shape=(len(middles), side * side)).copy()


class OnTheFly(Projector):
    """The same integrals by `grid_sample`, for a geometry whose weights would not fit in memory."""

    middles: Tensor
    steps: Tensor

    def __init__(self, middles: np.ndarray, directions: np.ndarray, samples: int, side: int) -> None:
        super().__init__()
        self.samples, self.side = samples, side
        # In the coordinates of `grid_sample`, where the image's outer edges are at ±1.
        self.register_buffer("middles", torch.from_numpy((2 * middles + 1) / side - 1).float())
        self.register_buffer("steps", torch.from_numpy(2 * directions / side).float())

    def _project(self, images: Tensor) -> Tensor:
        square = images.reshape(1, -1, self.side, self.side)
        integrals = images.new_empty(len(images), len(self.middles))
        for rays, grid in self._grids(len(images)):
            integrals[:, rays] = nn.functional.grid_sample(square, grid, align_corners=False)[0].sum(2)
        return integrals

    def _spread(self, integrals: Tensor) -> Tensor:
        blank = integrals.new_zeros(1, len(integrals), self.side, self.side)
        total = torch.zeros_like(blank)
        for rays, grid in self._grids(len(integrals)):
            values = integrals[None, :, rays, None].expand(-1, -1, -1, self.samples)
            total += torch.ops.aten.grid_sampler_2d_backward(values, blank, grid, 0, 0, False, [True, False])[0]
        return total[0].flatten(1)

    def _grids(self, batch: int) -> Iterator[tuple[slice, Tensor]]:
        along = (torch.arange(self.samples) - (self.samples - 1) / 2).to(self.steps)[:, None]
        size = max(1, _CHUNK_VALUES // (self.samples * max(2, batch)))
        for start in range(0, len(self.middles), size):
            rays = slice(start, start + size)
            yield rays, (self.middles[rays, None] + along * self.steps[rays, None])[None]
