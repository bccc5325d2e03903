"""Line integrals through an image: each ray is sampled once a pixel, by bilinear interpolation.

The weights are stored as a sparse matrix where they fit in memory, and are otherwise computed as they are used.
"""

import math
import threading
from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from injflow.core.arrays import digest
from injflow.physics.operators.ct_geometry import Geometry
from injflow.physics.operators.product import Product
from injflow.physics.operators.ray_weights import Rays, factors, symmetries

MAX_STORED_WEIGHTS = 2**27
"""With the transpose, a weight takes 16 bytes."""
_WEIGHTS_PER_SAMPLE = 2.3
"""A sample touches four pixels, but shares some with the next. This estimate only sizes the memory."""
_CHUNK_VALUES = 2**22
"""Samples at once, which bounds memory. A round number, not tuned."""
_COLUMNS_AT_ONCE = 64
"""Images times symmetries in one product on a CPU. Up to here a weight costs little more than for one column."""
_KEPT: dict[str, list[list[sparse.csr_array]]] = {}
"""The last geometry's matrices. There is only one, since they can take 2 GB."""
_BUILDING = threading.Lock()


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


def projector(geometry: Geometry, crossings: np.ndarray) -> Projector:
    """The weights are worked out once for a geometry, and the projectors that are made from them share their memory."""
    rays = Rays.of(geometry, crossings)
    with _BUILDING:
        key = digest(rays.middles, rays.directions, f"{rays.samples} {rays.side} {rays.axis} {MAX_STORED_WEIGHTS}")
        if key not in _KEPT:
            _KEPT.clear()
            _KEPT[key] = _matrices(rays)
        matrices = _KEPT[key]
    return Stored(*matrices) if matrices else OnTheFly(rays)


def _matrices(rays: Rays) -> list[list[sparse.csr_array]]:
    """A's factors and their transposes, each in the order in which they are applied. Empty if they would not fit."""
    # The rays' lengths inside a disc as large as the image are near enough to those inside the image.
    lengths = 2 * np.sqrt((rays.side**2 / math.pi - np.square(rays.middles - (rays.side - 1) / 2).sum(1)).clip(min=0))
    group = symmetries(rays)
    if _WEIGHTS_PER_SAMPLE * lengths.sum() > MAX_STORED_WEIGHTS * len(group):
        return []
    forward = factors(rays, group)
    return [forward, [matrix.T.tocsr() for matrix in forward[::-1]]]


class _Rows(nn.Module):
    """A matrix in compressed rows. `embedding_bag` is their product with a dense matrix, on any device."""

    columns: Tensor
    values: Tensor
    starts: Tensor

    def __init__(self, matrix: sparse.csr_array) -> None:
        super().__init__()
        self.width = matrix.shape[1]
        self.register_buffer("columns", torch.from_numpy(matrix.indices))
        self.register_buffer("values", torch.from_numpy(matrix.data))
        self.register_buffer("starts", torch.from_numpy(matrix.indptr[:-1]))

    def forward(self, table: Tensor) -> Tensor:
        """(matrix ⊗ I) table, with the identity as large as the table's size needs."""
        return nn.functional.embedding_bag(
            self.columns, table.view(self.width, -1), self.starts, mode="sum", per_sample_weights=self.values
        )


class Stored(Projector):
    """The weights as the sparse factors of `ray_weights`, and their transposes."""

    def __init__(self, forward: list[sparse.csr_array], backward: list[sparse.csr_array]) -> None:
        super().__init__()
        self.by_ray, self.by_pixel = nn.Sequential(*map(_Rows, forward)), nn.Sequential(*map(_Rows, backward))
        self.at_once = _COLUMNS_AT_ONCE * forward[1].shape[1] // forward[0].shape[0]

    def _project(self, images: Tensor) -> Tensor:
        return self._in_blocks(self.by_ray, images)

    def _spread(self, integrals: Tensor) -> Tensor:
        return self._in_blocks(self.by_pixel, integrals)

    def _in_blocks(self, matrix: nn.Module, rows: Tensor) -> Tensor:
        blocks = rows.split(self.at_once) if rows.device.type == "cpu" else [rows]
        return torch.cat([matrix(_columns(block)).T for block in blocks])


def _columns(rows: Tensor) -> Tensor:
    """The contiguous transpose. A CPU makes it three times as fast when it is asked for as channels last."""
    return rows[None, :, None].contiguous(memory_format=torch.channels_last).permute(0, 2, 3, 1).flatten()


class OnTheFly(Projector):
    """The same integrals by `grid_sample`, for a geometry whose weights would not fit in memory."""

    middles: Tensor
    steps: Tensor

    def __init__(self, rays: Rays) -> None:
        super().__init__()
        self.samples, self.side = rays.samples, rays.side
        # In the coordinates of `grid_sample`, where the image's outer edges are at ±1.
        self.register_buffer("middles", torch.from_numpy((2 * rays.middles + 1) / rays.side - 1).float())
        self.register_buffer("steps", torch.from_numpy(2 * rays.directions / rays.side).float())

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
