"""Joining the flat pieces of the bent boundaries into second-layer neurons.

With the first layer's planes aᵢ, a second-layer neuron's input is

    z(x) = home · [x, 1] + Σᵢ wᵢ relu(aᵢ · [x, 1]),

where each aᵢ is turned away from the cell in which the neuron was first seen. This holds whichever way the first
layer's neurons face. Across plane i the boundary's equation changes by wᵢ aᵢ, which both identifies the next piece as
part of the same boundary and gives wᵢ.
"""

from dataclasses import dataclass

import numpy as np

from injflow.research.recovery.algebra import Array, extent, homogeneous, length, solve, split_space
from injflow.research.recovery.kinks import SAME, Kinks


@dataclass(frozen=True)
class Neuron:
    """Its input is exact in the convex territory that the planes it has not crossed enclose."""

    point: Array  # (n,), on the boundary
    effect: Array  # (m,), of unit length
    home: Array  # (n + 1,)
    planes: Array  # (h, n + 1), negative at `point`
    weights: Array  # (h,), zero where not crossed
    crossed: Array  # (h,)

    def __call__(self, x: Array) -> Array:
        x = homogeneous(x)
        return x @ self.home + np.maximum(x @ self.planes.T, 0) @ self.weights

    def exits(self, x: Array) -> tuple[Array, Array, Array, Array]:
        """Walk from `point` to each x that lies outside the territory.

        Returns the indices of those x, where each walk leaves, through which plane, and the sign of the input there.
        """
        walls = np.flatnonzero(~self.crossed)
        inside, beyond = self.planes[walls] @ homogeneous(self.point), homogeneous(x) @ self.planes[walls].T
        outside = np.flatnonzero((beyond > 1e-9).any(axis=1))
        beyond = beyond[outside]
        share = np.where(beyond > 0, inside / (inside - np.maximum(beyond, 1e-300)), np.inf)
        exits = self.point + share.min(axis=1, keepdims=True) * (x[outside] - self.point)
        z = self(exits)
        sign = np.sign(z) * (np.abs(z) > SAME * length(self.home[:-1]) * extent(exits))
        return outside, exits, walls[share.argmin(axis=1)], sign

    def loose_ends(self, x: Array, rng: np.random.Generator) -> list[Array]:
        """Points where the boundary reaches a plane beyond which it has not been seen."""
        if self.crossed.all():
            return []
        _, exits, walls, sign = self.exits(x)
        ends = []
        for wall in np.unique(walls):
            on, off = exits[(walls == wall) & (sign > 0)], exits[(walls == wall) & (sign < 0)]
            if len(on) and len(off):
                # A face of the territory is convex, so the segment between the two stays in it.
                a, b = rng.choice(on), rng.choice(off)
                path = a + np.linspace(0, 1, 1024)[:, None] * (b - a)
                z = self(path)
                k = np.argmax(z < 0)
                ends.append(path[k] + z[k] / (z[k] - z[k - 1]) * (path[k - 1] - path[k]))
        return ends


def find_neurons(kinks: Kinks, planes: Array, limit: int) -> list[Neuron]:
    """At most `limit` neurons that account for the kinks off the first layer's planes."""
    for plane in planes:
        kinks = kinks[~kinks.lie_in(plane)]
    groups = sorted(kinks.by_plane(), key=lambda group: kinks.error[group[0]])
    sightings = np.array([len(group) for group in groups])
    kinks = kinks[np.array([group[0] for group in groups], dtype=int)]
    neurons: dict[int, Neuron] = {}
    unexplained = np.ones(len(kinks), dtype=bool)
    while unexplained.any() and len(neurons) < limit:
        first = int(unexplained.argmax())
        # A neuron's effect is the same all along its boundary. With one output that tells little: only the sign.
        alike = np.flatnonzero(length(kinks.effect - kinks.effect[first]) < SAME)
        alike = np.concatenate([[first], alike[alike != first]])
        neuron, members = _grow(kinks[alike], planes)
        unexplained[alike[members]] = False
        # A single kink may be a bad measurement. If it is real, the copy's errors lead back to it.
        if sightings[alike[members]].sum() == 1:
            continue
        # A neuron that has crossed more planes can reach a fragment from which it could not itself be reached.
        neurons = {start: other for start, other in neurons.items() if start not in alike[members]} | {first: neuron}
    return list(neurons.values())


def _grow(kinks: Kinks, planes: Array) -> tuple[Neuron, Array]:
    """The neuron of the first kink, and a mask of the kinks that belong to it."""
    h, n = len(planes), kinks.point.shape[1]
    planes = planes * np.where(planes @ homogeneous(kinks.point[0]) > 0, -1, 1)[:, None]
    beyond = homogeneous(kinks.point) @ planes.T > 0
    pieces = kinks.strength[:, None] * kinks.plane
    # The sign that turns each piece to agree with the first, or 0 for a piece not known to belong.
    signs = np.zeros(len(kinks))
    signs[0] = 1
    home, weights, crossed = pieces[0], np.zeros(h), np.zeros(h, dtype=bool)
    # A match tests n + 1 equations, or fewer if the network has no biases or a narrow first layer.
    equations = len(split_space(np.vstack([planes, kinks.plane]), 10 * SAME)[0])
    count = 0
    while count <= min(h, equations - 1):
        new = beyond & ~crossed
        tried = np.flatnonzero((signs == 0) & (new.sum(axis=1) == count))
        unknown = planes[np.nonzero(new[tried])[1].reshape(len(tried), count)]
        # With one equation to spare and no evidence from the effect, the usual tolerance would let chance matches in.
        precision = SAME / 1000 if count == equations - 1 and kinks.effect.shape[1] == 1 else SAME
        signs[tried] = _match(pieces[tried], home + (beyond[tried] * weights) @ planes, unknown, precision)
        if not signs[tried].any():
            count += 1
            continue
        members = np.flatnonzero(signs)
        crossed = beyond[members].any(axis=0)
        design = np.concatenate(
            [np.broadcast_to(np.eye(n + 1), (len(members), n + 1, n + 1)), beyond[members, None] * planes.T], axis=2
        )
        trust = 1 / (kinks.error * kinks.strength)[members, None]
        target = trust * signs[members, None] * pieces[members]
        solution = solve((trust[..., None] * design).reshape(target.size, -1), target.ravel())
        home, weights, count = solution[: n + 1], solution[n + 1 :] * crossed, 0
    return Neuron(kinks.point[0], kinks.effect[0], home, planes, weights, crossed), signs != 0


def _match(pieces: Array, predicted: Array, unknown: Array, precision: float) -> Array:
    """The sign s for which s·piece − predicted is a combination of the `unknown` planes, or 0 if there is none."""
    basis = np.linalg.qr(unknown.transpose(0, 2, 1), mode="complete")[0][..., unknown.shape[1] :]
    seen, expected = np.einsum("ki,kij->kj", pieces, basis), np.einsum("ki,kij->kj", predicted, basis)
    sign = np.sign((seen * expected).sum(axis=1))
    tolerance = precision * length(pieces[:, :-1])
    # If the unknown planes could make up the whole piece, it would match any neuron.
    telling = length(seen) > SAME * length(pieces[:, :-1])
    return sign * (telling & (length(sign[:, None] * seen - expected) < np.minimum(tolerance, 1e-3 * length(seen))))
