"""Finding the points where lines cross from one linear region to the next.

Where one neuron switches, the affine map of the network changes by the rank-one matrix u ⊗ z. Here z is the neuron's
input as an affine function of x, and u is its effect on the outputs.
"""

from dataclasses import dataclass

import numpy as np

from injflow.research.recovery.algebra import Array, extent, homogeneous, length
from injflow.research.recovery.blackbox import BlackBox

# The parameters t of the first points on a line, centre + t·direction: dense in the middle, sparse at the ends.
GRID = np.sinh(np.linspace(-4, 4, 25))
BISECTIONS = 7
# A kink is kept if rounding moves its plane by less than this. Two measurements are equal within `SAME`.
WORST_ERROR = 1e-8
SAME = 1e-6


@dataclass(frozen=True)
class Kinks:
    """Near `point[k]`, the function is affine plus strength[k] · effect[k] · relu(plane[k] · [x, 1])."""

    point: Array  # (K, n)
    plane: Array  # (K, n + 1), with a unit normal
    effect: Array  # (K, m), of unit length
    strength: Array  # (K,)
    error: Array  # (K,), of the plane

    def __len__(self) -> int:
        return len(self.point)

    def __add__(self, other: "Kinks") -> "Kinks":
        return Kinks(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __getitem__(self, index: Array) -> "Kinks":
        return Kinks(*(column[index] for column in vars(self).values()))

    def lie_in(self, plane: Array) -> Array:
        """Whether each kink's plane is this one (n + 1,), in either orientation."""
        return np.minimum(length(self.plane - plane), length(self.plane + plane)) < SAME

    def by_plane(self) -> list[Array]:
        """Groups of indices that share a plane, each with its most accurate kink first."""
        # Sorting by any even function of the plane brings equal planes together, without comparing all pairs.
        key = np.abs(self.plane @ np.cos(np.arange(1, self.plane.shape[1] + 1)))
        order = np.argsort(key)
        groups = []
        for run in np.split(order, np.flatnonzero(np.diff(key[order]) > SAME) + 1):
            run = run[np.argsort(self.error[run])]
            while len(run):
                same = self[run].lie_in(self.plane[run[0]])
                groups.append(run[same])
                run = run[~same]
        return groups


def is_piecewise_linear(box: BlackBox, rng: np.random.Generator) -> bool:
    """Whether most short segments are straight. On a smooth or a noisy function none is."""
    x, step = rng.normal(size=(256, box.n)), 1e-4 * rng.normal(size=(256, box.n))
    return bool(box.is_zero(box(x + step) + box(x - step) - 2 * box(x), x).mean() > 0.5)


def find_kinks(box: BlackBox, centres: Array, directions: Array) -> Kinks:
    """The kinks on the lines centre + t·direction that are far enough from their neighbours to be measured."""
    line, start, end = _straight_pieces(box, centres, directions)
    middle = centres[line] + (start + end)[:, None] / 2 * directions[line]
    maps, errors = _affine_maps(box, middle, (end - start) * length(directions[line]) / 16)

    left = np.flatnonzero((line[:-1] == line[1:]) & np.isfinite(errors[:-1] + errors[1:]))
    left = left[np.abs(maps[left + 1] - maps[left])[..., :-1].max(axis=(1, 2)) > errors[left] + errors[left + 1]]
    jump, direction = maps[left + 1] - maps[left], directions[line[left]]
    effects, values, _ = np.linalg.svd(jump[..., :-1], full_matrices=False)
    effect, strength = effects[..., 0], values[:, 0]
    plane = np.einsum("km,kmi->ki", effect, jump) / strength[:, None]
    # With the plane positive ahead on the line, the sign of the effect is the same from either side of the boundary.
    slope = (plane[:, :-1] * direction).sum(axis=1)
    sign = np.where(slope < 0, -1.0, 1.0)[:, None]
    t = -(plane * homogeneous(centres[line[left]])).sum(axis=1) / np.where(slope == 0, 1, slope)
    t = np.clip(t, end[left], start[left + 1])
    point = centres[line[left]] + t[:, None] * direction
    error = (errors[left] + errors[left + 1]) / strength
    kinks = Kinks(point, sign * plane, sign * effect, strength, error)

    # If a piece was missed between the two, the function is not one map just behind the plane and the other ahead.
    valid = error < WORST_ERROR
    for side, distance in ((left, -1000 * error), (left + 1, 1000 * error)):
        x = point + np.where(valid, distance, 0)[:, None] * kinks.plane[:, :-1]
        valid &= length(np.einsum("kmi,ki->km", maps[side], homogeneous(x)) - box(x)) < 10 * error * strength
    return kinks[valid]


def _straight_pieces(box: BlackBox, centres: Array, directions: Array) -> tuple[Array, Array, Array]:
    """The line, first t and last t of each run of three or more collinear values, in order."""
    line, t = np.repeat(np.arange(len(centres)), len(GRID)), np.tile(GRID, len(centres))
    y = box(centres[line] + t[:, None] * directions[line])
    for remaining in range(BISECTIONS, -1, -1):
        inner = np.flatnonzero(line[:-2] == line[2:]) + 1
        share = ((t[inner] - t[inner - 1]) / (t[inner + 1] - t[inner - 1]))[:, None]
        sag = y[inner] - (1 - share) * y[inner - 1] - share * y[inner + 1]
        straight = np.zeros(len(t), dtype=bool)
        straight[inner] = box.is_zero(sag, centres[line[inner]] + t[inner, None] * directions[line[inner]])
        if remaining:
            bent = np.flatnonzero((line[:-1] == line[1:]) & ~straight[:-1] & ~straight[1:])
            halfway = (t[bent] + t[bent + 1]) / 2
            y = np.insert(y, bent + 1, box(centres[line[bent]] + halfway[:, None] * directions[line[bent]]), axis=0)
            line, t = np.insert(line, bent + 1, line[bent]), np.insert(t, bent + 1, halfway)
    first, last = np.flatnonzero(~straight[:-1] & straight[1:]), np.flatnonzero(straight[:-1] & ~straight[1:]) + 1
    return line[first], t[first], t[last]


def _affine_maps(box: BlackBox, x: Array, step: Array) -> tuple[Array, Array]:
    """The affine map (m, n + 1) around each point and its error, which is infinite where no step fits the region.

    Differences are exact inside a region, so the longest step that stays inside is the most accurate.
    """
    y = box(x)
    maps, errors = np.zeros((len(x), box.m, box.n + 1)), np.full(len(x), np.inf)
    todo = np.arange(len(x))
    for shrink in 8.0 ** np.arange(4):
        h = (step[todo] / shrink)[:, None, None]
        ahead, behind = box(x[todo, None] + h * np.eye(box.n)), box(x[todo, None] - h * np.eye(box.n))
        inside = box.is_zero(ahead + behind - 2 * y[todo, None], x[todo, None]).all(axis=1)
        done, todo = todo[inside], todo[~inside]
        maps[done, :, :-1] = ((ahead - behind) / (2 * h))[inside].transpose(0, 2, 1)
        errors[done] = box.rounding(x[done]) * extent(x[done]) / (step[done] / shrink)
    maps[..., -1] = y - np.einsum("kmi,ki->km", maps[..., :-1], x)
    return maps, errors
