"""The weights of line integrals through an image, as a product of sparse matrices.

Evenly spaced views are usually unchanged by some of the square's eight symmetries g about the axis. Then
A[r, g p] = A[g⁻¹r, p], so the weights of one wedge of pixels serve every wedge. With G symmetries,
A = collect · (wedge ⊗ I_G) · fold, which stores 1/G of the weights and uses each for G images at once.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from injflow.physics.projection.geometry import Geometry, default_axis, diagonal

_SQUARE = [np.diag([x, y])[::order] for order in (1, -1) for x in (1, -1) for y in (1, -1)]
"""The square's symmetries, as matrices. The first is the identity."""
_SAME_RAY = 3e-7
"""As a share of the image's side: how far single precision's rounding of an angle can move a ray."""
_SAMPLES_AT_ONCE = 2**17


@dataclass(frozen=True)
class Rays:
    """Middle points and unit directions, each (rays, 2) as (column, row). The views turn about (axis, axis)."""

    middles: np.ndarray
    directions: np.ndarray
    samples: int
    side: int
    axis: float

    @classmethod
    def of(cls, geometry: Geometry, crossings: np.ndarray) -> "Rays":
        """In each view, the rays that cross v = 0 at these u."""
        side, axis = geometry.side, geometry.axis_position
        margin = math.ceil(math.sqrt(2) * abs(axis - default_axis(side)))
        samples = side if geometry.circle else diagonal(side) + 2 * margin
        return cls(*geometry.rays(crossings), samples, side, axis)


def symmetries(rays: Rays) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each matrix g that maps the pixels' lattice and the rays onto themselves, with each ray's index of g⁻¹r."""
    group = [(_SQUARE[0], np.arange(len(rays.middles)))]
    if 2 * rays.axis % 1:
        return group

    def features(g: np.ndarray) -> np.ndarray:
        # A ray's samples lie evenly about its middle, so its direction's sign does not matter.
        x, y = (rays.directions @ g).T
        return np.column_stack([(rays.middles - rays.axis) @ g / rays.side, (x * x - y * y) / 4, x * y / 2])

    tree = KDTree(features(_SQUARE[0]))
    for g in _SQUARE[1:]:
        distances, nearest = tree.query(features(g), distance_upper_bound=_SAME_RAY)
        if np.isfinite(distances).all():
            group.append((g, nearest))
    # Rays on the edge of the tolerance can leave a set that is not a group.
    members = {tuple(g.flat) for g, _ in group}
    closed = all(tuple((g @ h).flat) in members for g, _ in group for h, _ in group)
    return group if closed else group[:1]


def factors(rays: Rays, group: list[tuple[np.ndarray, np.ndarray]]) -> list[sparse.csr_array]:
    """fold (p·G, side²), wedge (r, p) and collect (rays, r·G), for a wedge of p pixels that r rays cross."""
    order, side = len(group), rays.side
    centred = np.indices((side, side))[::-1].reshape(2, -1).T - rays.axis
    # The wedge may reach beyond the image, whose centre need not be the axis.
    orbits = np.rint(np.stack([centred @ g for g, _ in group]) + rays.axis).astype(int)
    low = orbits.min() - 2
    span = np.ptp(orbits) + 5
    positions = (orbits[..., 1] - low) * span + orbits[..., 0] - low
    # The last position of each pixel's orbit represents it in the wedge.
    lattice, pixel = np.unique(positions.max(0), return_inverse=True)
    fold = _ones(pixel * order + positions.argmax(0), np.arange(side**2), (len(lattice) * order, side**2))

    columns = np.full(span**2, -1, np.int32)
    columns[lattice] = np.arange(len(lattice))
    wedge = _weights(rays, columns.reshape(span, span), low)

    crossing = np.diff(wedge.indptr) > 0
    wedge = wedge[crossing]
    row = np.cumsum(crossing) - 1
    preimages = np.stack([indices for _, indices in group])
    symmetry, ray = crossing[preimages].nonzero()
    collect = _ones(ray, row[preimages[symmetry, ray]] * order + symmetry, (len(crossing), wedge.shape[0] * order))
    return [_compact(matrix) for matrix in (fold, wedge, collect)]


def plain_weights(rays: Rays) -> sparse.csr_array:
    """A itself, (rays, side²), with no use of symmetry."""
    if not len(rays.middles):
        return sparse.csr_array((0, rays.side**2), dtype=np.float32)
    pixels = np.arange(rays.side**2, dtype=np.int32).reshape(rays.side, rays.side)
    return _compact(_weights(rays, np.pad(pixels, 2, constant_values=-1), -2))


def _compact(matrix: sparse.csr_array) -> sparse.csr_array:
    indices, starts = (array.astype(np.int32, copy=False) for array in (matrix.indices, matrix.indptr))
    return sparse.csr_array((matrix.data, indices, starts), shape=matrix.shape)


def _ones(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=shape)


def _weights(rays: Rays, columns: np.ndarray, low: int) -> sparse.csr_array:
    """Each ray is sampled once a pixel, bilinearly. `columns` numbers the wanted pixels from (low, low), others −1."""
    span = len(columns)
    wanted = columns >= 0
    # Which cells, each named by its top left pixel, have a wanted pixel at a corner.
    touches = (wanted | np.roll(wanted, -1, 0)).ravel()
    touches |= np.roll(touches, -1)
    along = np.arange(rays.samples) - (rays.samples - 1) / 2
    corners = np.array([0, 1, span, span + 1], np.int32)
    size = max(1, _SAMPLES_AT_ONCE // rays.samples)
    width = int(wanted.sum())
    parts = []
    for first in range(0, len(rays.middles), size):
        middles = rays.middles[first : first + size] - low
        directions = rays.directions[first : first + size]
        x, y = ((middles[:, k, None] + along * directions[:, k, None]).clip(0, span - 2) for k in (0, 1))
        cells = y.astype(np.int32) * span + x.astype(np.int32)
        near = touches[cells]
        x, y = ((coordinate[near] % 1).astype(np.float32) for coordinate in (x, y))
        weight = np.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y], 1)
        column = columns.ravel()[cells[near][:, None] + corners]
        used = (column >= 0) & (weight > 1e-9)
        ray = np.broadcast_to(near.nonzero()[0].astype(np.int32)[:, None], used.shape)
        # The copy frees the memory that the duplicates took before they were summed.
        parts.append(sparse.csr_array((weight[used], (ray[used], column[used])), shape=(len(middles), width)).copy())
    return sparse.vstack(parts, "csr")
