"""Telling the first layer's boundaries, which are whole hyperplanes, from the flat pieces of later ones."""

import numpy as np

from injflow.research.recovery.algebra import Array, extent, homogeneous, length
from injflow.research.recovery.blackbox import BlackBox
from injflow.research.recovery.kinks import Kinks

PROBES = 64
PROBES_AT_ONCE = 8


def find_planes(box: BlackBox, kinks: Kinks, rng: np.random.Generator) -> Array:
    """The planes (h, n + 1) along the whole of which the function bends. Their orientation is arbitrary."""
    # Most lines cross any whole plane, so one that was met only once is not worth the queries.
    groups = [group for group in kinks.by_plane() if len(group) > 1]
    planes = kinks.plane[[group[0] for group in groups]]
    standing = np.arange(len(planes))
    always_bent = np.ones(len(planes), dtype=bool)
    for _ in range(PROBES // PROBES_AT_ONCE):
        x = rng.normal(size=(len(standing), PROBES_AT_ONCE, box.n)) * np.geomspace(1, 300, PROBES_AT_ONCE)[:, None]
        bent, flat = _probe(box, planes[standing, None], x)
        always_bent[standing] &= bent.all(axis=1)
        standing = standing[~flat.any(axis=1)]

    def continues(index: int) -> bool:
        """For a plane that is hidden in places, whether what shows of it is more than one cell's piece."""
        plane, others, x = planes[index], planes[standing[standing != index]], kinks.point[groups[index]]
        if _probe(box, plane, _beside_crossings(plane, others, x[:PROBES_AT_ONCE]))[1].any():
            return False
        # The rim of a constant region passes every probe, but each piece of it ends at the first plane that it meets.
        return _varies_on_both_sides(box, plane, x) or _straddle(x, others)

    return planes[[index for index in standing.tolist() if always_bent[index] or continues(index)]]


def _probe(box: BlackBox, plane: Array, x: Array) -> tuple[Array, Array]:
    """At the points of the plane nearest to x: whether the function bends, and whether it proves not to.

    Where the whole second layer is off the function is constant and even a true plane does not show: no proof.
    """
    x = x - (homogeneous(x) * plane).sum(axis=-1, keepdims=True) * plane[..., :-1]
    step = 1e-5 * extent(x)[..., None] * plane[..., :-1]
    ahead, here, behind = box(x + step), box(x), box(x - step)
    straight = box.is_zero(ahead + behind - 2 * here, x)
    return ~straight, straight & ~box.is_zero(ahead - behind, x)


def _beside_crossings(plane: Array, others: Array, x: Array) -> Array:
    """Slide each x along the plane to just beyond each of the others, where a mere piece would have ended."""
    along = others[:, :-1] - np.outer(others[:, :-1] @ plane[:-1], plane[:-1])
    others, along = others[length(along) > 1e-3], along[length(along) > 1e-3]
    slide = -(homogeneous(x) @ others.T / length(along) ** 2)[..., None] * along
    return x[:, None] + 1.002 * slide


def _varies_on_both_sides(box: BlackBox, plane: Array, x: Array) -> bool:
    """Whether that is so at most of the points x on the plane."""
    steps = np.array([1e-5, -1e-5])[:, None, None] * extent(x)[:, None] * plane[:-1]
    return bool(box.is_zero(box(x + 2 * steps) - box(x + steps), x).any(axis=0).mean() < 0.5)


def _straddle(x: Array, planes: Array) -> bool:
    sides = homogeneous(x) @ planes.T
    return bool(((sides.min(axis=0) < 0) & (sides.max(axis=0) > 0)).any())


def corners(planes: Array, x: Array, rng: np.random.Generator) -> Array:
    """Move each point to a vertex or an edge of the arrangement of planes.

    A second-layer neuron's input is linear between the planes, so it has its extremes there. A neuron that is on only
    in a pocket too small for random inputs to find is on at a vertex or along an edge.
    """
    moved = []
    for count, points in zip((x.shape[1], x.shape[1] - 1), np.array_split(x, 2), strict=True):
        chosen = planes[rng.random((len(points), len(planes))).argsort(axis=1)[:, :count]]
        moved.append(points - (np.linalg.pinv(chosen[..., :-1]) @ (chosen @ homogeneous(points)[..., None]))[..., 0])
    return np.concatenate(moved)
