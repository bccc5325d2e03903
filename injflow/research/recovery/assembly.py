"""Turning boundaries into the weights of a network.

Whichever way the first layer's neurons face, anything that reads them is a combination of the features

    φ(x) = [relu(a₁ · [x, 1]), …, relu(aₕ · [x, 1]), x, 1].

A first layer is a choice of basis in that space, and the second layer and the outputs are solved for in that basis.
"""

from dataclasses import dataclass, replace

import numpy as np

from injflow.research.recovery.algebra import (
    Array,
    extent,
    homogeneous,
    independent_rows,
    length,
    satisfy,
    solve,
    solve_robustly,
    split_space,
)
from injflow.research.recovery.blackbox import MISS, Sample
from injflow.research.recovery.second_layer import Neuron
from injflow.research.recovery.signs import find_turns


@dataclass(frozen=True)
class FirstLayer:
    """Its units are relu(planes · [x, 1]), then carried · x without a ReLU, then the constant 1."""

    planes: Array  # (k, n + 1)
    carried: Array  # (c, n)
    basis: Array  # (k + c + 1, h + n + 1): each unit as a combination of φ
    oriented: bool

    def __call__(self, x: Array) -> Array:
        return homogeneous(np.hstack([np.maximum(homogeneous(x) @ self.planes.T, 0), x @ self.carried.T]))


@dataclass(frozen=True)
class Draft:
    """f(x) = relu(units · secondᵀ) · effects + units · direct, with units = first(x)."""

    first: FirstLayer
    second: Array  # (j, units)
    effects: Array  # (j, m)
    direct: Array  # (units, m)
    freedom: list[Array]  # for each row of `second`, the directions in which its boundary does not fix it
    second_oriented: bool = False

    def __call__(self, x: Array) -> Array:
        units = self.first(x)
        return np.maximum(units @ self.second.T, 0) @ self.effects + units @ self.direct

    def misses(self, sample: Sample, gain: float) -> Array:
        """Boolean (B,): the inputs on which this draft is wrong. `gain` is the black box's."""
        return np.abs(self(sample.x) - sample.y).max(axis=1) > MISS * gain * extent(sample.x)


def assemble(planes: Array, neurons: list[Neuron], sample: Sample, gain: float) -> Draft:
    """The network with these boundaries, with each layer oriented if that fits the sample as well."""
    draft = _fit(_two_sided_layer(planes), planes, neurons, sample, gain)
    allowed = draft.misses(sample, gain).sum()
    if allowed > 0.05 * len(sample.x):
        return draft
    turns = _first_turns(draft, planes, neurons)
    if turns is not None:
        oriented = _fit(_layer(planes, np.arange(len(planes)), turns), planes, neurons, sample, gain)
        draft = oriented if oriented.misses(sample, gain).sum() <= allowed else draft
    turned = _orient_second(draft, sample, gain)
    return turned if turned is not None and turned.misses(sample, gain).sum() <= allowed else draft


def _in_features(planes: Array, turned: Array) -> Array:
    """relu(±aᵢ) as rows of coefficients of φ."""
    return np.hstack([np.eye(len(planes)), -(turned[:, None] * planes)])


def _layer(planes: Array, index: Array, turned: Array, carried: Array | None = None) -> FirstLayer:
    h, n = len(planes), planes.shape[1] - 1
    oriented, carried = carried is None, np.empty((0, n)) if carried is None else carried
    both = np.stack([_in_features(planes, np.zeros(h)), _in_features(planes, np.ones(h))])
    basis = np.vstack([both[turned.astype(int), index], np.pad(carried, ((0, 0), (h, 1))), np.eye(h + n + 1)[-1]])
    return FirstLayer(np.where(turned[:, None], -planes[index], planes[index]), carried, basis, oriented)


def _two_sided_layer(planes: Array) -> FirstLayer:
    """A layer that spans all of φ, since opposite neurons on one plane pass a linear function between them."""
    doubled = independent_rows(planes[:, :-1])
    index = np.array([*range(len(planes)), *doubled], dtype=int)
    return _layer(planes, index, np.arange(len(index)) >= len(planes), split_space(planes[doubled, :-1])[1])


def _coefficients(neuron: Neuron, planes: Array) -> tuple[Array, Array]:
    """The neuron's input in terms of φ, and the rows that may be added to it without moving its known boundary."""
    away = _in_features(planes, (neuron.planes * planes).sum(axis=1) < 0)
    return neuron.weights @ away + np.pad(neuron.home, (len(planes), 0)), away[~neuron.crossed]


def _fit(first: FirstLayer, planes: Array, neurons: list[Neuron], sample: Sample, gain: float) -> Draft:
    units = first(sample.x)
    second, freedom = np.zeros((len(neurons), units.shape[1])), []
    for row, neuron in zip(second, neurons, strict=True):
        known, free = _coefficients(neuron, planes)
        fixed = split_space(free)[1]
        row[:] = solve(fixed @ first.basis.T, fixed @ known)
        freedom.append(split_space(fixed @ first.basis.T)[1])
        if len(freedom[-1]):
            row += _keep_sign(neuron, row, freedom[-1], units, sample.x)
    effects = np.array([neuron.effect for neuron in neurons]).reshape(len(neurons), sample.y.shape[1])
    return Draft(first, second, effects, _direct(units, second, effects, sample, gain), freedom)


def _keep_sign(neuron: Neuron, row: Array, freedom: Array, units: Array, x: Array) -> Array:
    """A change to the free weights after which the neuron does not switch beyond the planes it never crosses.

    Any such change will do: out there the neuron is off or linear, and the direct term makes up the difference.
    """
    outside, exits, _, sign = neuron.exits(x)
    size = length(neuron.home[:-1])
    scaled = (sign / extent(x[outside]))[:, None] * units[outside]
    slack, matrix = scaled @ row / size, scaled @ freedom.T
    depth = np.abs(sign) * length(x[outside] - exits) / extent(x[outside])
    # A wide margin also holds between the samples, but there may be too few free weights to reach it.
    for margin in (0.3, 0.02, 0.001):
        change = satisfy(matrix, margin * depth - slack)
        if (slack + matrix @ change >= 0).all():
            break
    return size * change @ freedom


def _direct(units: Array, second: Array, effects: Array, sample: Sample, gain: float) -> Array:
    scale = extent(sample.x)[:, None]
    rest = sample.y - np.maximum(units @ second.T, 0) @ effects
    return solve_robustly(units / scale, rest / scale, MISS * gain / 10)


def _first_turns(draft: Draft, planes: Array, neurons: list[Neuron]) -> Array | None:
    """The planes to turn so that neither the second layer nor the outputs read x itself."""
    h = len(planes)
    # A neuron with free weights has put an arbitrary linear term into the outputs along its effect.
    clean = split_space(draft.effects[[not neuron.crossed.all() for neuron in neurons]])[1]
    readers = [(row, np.ones(h, dtype=bool)) for row in clean @ draft.direct.T @ draft.first.basis]
    readers += [(_coefficients(neuron, planes)[0], neuron.crossed) for neuron in neurons]
    terms, leftover = [], []
    for row, known in readers:
        visible = split_space(planes[~known, :-1])[1].T
        terms.append(row[:h, None] * planes[:, :-1] @ visible)
        leftover.append(row[h:-1] @ visible)
    return find_turns(np.hstack(terms), np.concatenate(leftover))


def _orient_second(draft: Draft, sample: Sample, gain: float) -> Draft | None:
    """Turn neurons and move their free weights until the direct term holds only the neurons that are always on."""
    if not len(draft.second):
        return None
    direct = draft.direct[:-1]
    # Outputs that no switching neuron reaches show what the neurons that are always on read. Leave that out.
    unread = split_space(split_space(draft.effects)[1] @ direct.T, 10 * MISS * gain)[1]

    def term(row: Array, effect: Array) -> Array:
        return np.outer(unread @ row[:-1], effect).ravel()

    moves = [(j, row) for j, rows in enumerate(draft.freedom) for row in rows]
    leftover = (unread @ direct).ravel()
    movable = np.array([term(row, draft.effects[j]) for j, row in moves]).reshape(len(moves), len(leftover))
    terms = np.array([term(*pair) for pair in zip(draft.second, draft.effects, strict=True)])
    span = split_space(movable)[0]
    turns = find_turns(terms - terms @ span.T @ span, leftover - leftover @ span.T @ span)
    if turns is None:
        return None
    second = np.where(turns[:, None], -draft.second, draft.second)
    for (j, row), amount in zip(moves, solve(movable.T, leftover + turns @ terms), strict=True):
        second[j] += amount * row
    direct = _direct(draft.first(sample.x), second, draft.effects, sample, gain)
    return replace(draft, second=second, direct=direct, second_oriented=True)
