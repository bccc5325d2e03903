"""One slice's noise level, from what a real image leaves unexplained in a small block of outer k-space.

Coil maps are smooth, so a block of k-space depends only on the image's spectrum in and about it. A real image has the
conjugate spectrum in the opposite block, whose samples therefore count as those of further coils, with conjugate maps.
The cost does not grow with the slice.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from injflow.io.importers import coils
from injflow.io.importers.mri_noise import Edge
from injflow.physics.centre import full_centre

RIDGE = 1e-3
LEAST_FREEDOM = 20
"""A level needs this many real numbers that the fit cannot absorb."""
CLEARLY_MORE = 1.3

# With these, simulated multi-coil scans of validation brains got within 15% of the level that a fit to the whole slice
# gives, but for one at 1.3 times, where the edge's own level was up to 10 times that.
_BLOCK, _GRID = 24, 36
"""The sides of the block, and of the part of the spectrum that is fitted to it."""
_LEAST_RADIUS = 0.35
"""Of the block's middle, in cycles per pixel."""
_VIRTUAL_COILS = 8
_STEPS = 20


def noise_floor(kspace: np.ndarray, mask: np.ndarray, shared: float) -> np.float32:
    """The standard deviation of a real or imaginary part of centred k-space (K, H, W) whose noise is white.

    `shared` bounds the level of the whole scan from above. It gives way only where this slice has clearly more.
    """
    edge = Edge(len(kspace))
    edge.add(kspace, mask)
    own, (fitted, freedom) = edge.level, _fit(kspace, mask)
    # Where the edge is noise alone, its own level is the more precise.
    if freedom > LEAST_FREEDOM and fitted < own * (1 - 1 / np.sqrt(freedom)):
        own = fitted
    return np.float32(own if own > CLEARLY_MORE * shared else min(own, shared))


def _fit(kspace: np.ndarray, mask: np.ndarray) -> tuple[float, float]:
    """The level of white noise that would leave as much, and how many real numbers' worth such noise leaves."""
    side, widths = min(_BLOCK, min(mask.shape) // 4), full_centre(mask, _BLOCK)
    centre = coils.centred(kspace, widths)
    if not centre.any():
        return 0.0, 0.0
    peak, grid = float(np.abs(centre).max()), side + _GRID - _BLOCK
    mixing = np.linalg.svd(centre.reshape(len(centre), -1) / peak, full_matrices=False).U[:, :_VIRTUAL_COILS].conj().T
    views = coils.blurred_views(coils.centred(np.tensordot(mixing, centre, 1), (grid, grid)), widths)
    maps = np.fft.ifftshift(views / np.linalg.norm(views, axis=0).clip(min=1e-12), (1, 2)) / np.float32(np.sqrt(2))
    # An even side's first sample has no opposite.
    top, left = (1 - length % 2 for length in mask.shape)
    kspace, mask = kspace[:, top:, left:], mask[top:, left:]
    rows, columns = _densest_block(mask, side)
    here, there = (np.tensordot(mixing, each[:, rows, columns], 1) / peak for each in (kspace, np.flip(kspace, (1, 2))))
    masks = np.repeat([mask[rows, columns], np.flip(mask)[rows, columns]], len(maps), 0)
    # With coils on the middle axis, each transform is one matrix product.
    y, maps, masks = (
        np.ascontiguousarray(each.swapaxes(0, 1), np.complex64)
        for each in (np.concatenate([here, there.conj()]), np.concatenate([maps, maps.conj()]), masks)
    )
    waves, conjugates = np.fft.fft(np.eye(grid, dtype=np.complex64), norm="ortho")[:side], maps.conj()

    def forward(image: np.ndarray) -> np.ndarray:
        return _transformed(waves, maps * image[:, None]) * masks

    def adjoint(samples: np.ndarray) -> np.ndarray:
        return (conjugates * _transformed(waves.conj().T, samples)).sum(1)

    def matrix(image: np.ndarray) -> np.ndarray:
        return adjoint(forward(image.reshape(grid, grid))).ravel() + RIDGE * image

    def left_over(data: np.ndarray) -> float:
        system = LinearOperator((grid**2, grid**2), matrix, dtype=np.complex64)
        image = cg(system, adjoint(data).ravel(), rtol=1e-6, maxiter=_STEPS)[0]
        return float(np.linalg.norm(data - forward(image.reshape(grid, grid)))) ** 2

    white = np.random.default_rng(0).standard_normal((*y.shape, 2), np.float32).view(np.complex64)[..., 0]
    power, freedom = left_over(y * masks), left_over(white * masks)
    return peak * np.sqrt(power / max(freedom, 1)), freedom


def _transformed(matrix: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """The matrix (m, n) applied to the first and the last axis of (n, K, n)."""
    rows, columns = matrix.shape
    return ((matrix @ planes.reshape(columns, -1)).reshape(-1, columns) @ matrix.T).reshape(rows, -1, rows)


def _densest_block(mask: np.ndarray, side: int) -> tuple[slice, ...]:
    """The outer block in which, with its opposite, the most was measured. Of equals, the outermost."""
    sums = np.pad((mask.astype(np.int32) + mask[::-1, ::-1]).cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    counts = sums[side:, side:] - sums[:-side, side:] - sums[side:, :-side] + sums[:-side, :-side]
    rows, columns = (np.square((np.arange(length - side + 1) - (length - side) / 2) / length) for length in mask.shape)
    radii = np.sqrt(rows[:, None] + columns)
    # A scanner may pad k-space with zeros, so outer is meant within the blocks that hold samples.
    outer = radii >= min(_LEAST_RADIUS, 0.7 * radii[counts > 0].max(initial=0))
    corner = np.unravel_index(np.argmax((counts + radii) * outer), counts.shape)
    return tuple(slice(first, first + side) for first in corner)
