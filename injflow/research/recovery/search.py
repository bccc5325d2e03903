"""The loop that looks for boundaries, builds a copy, and looks again wherever the copy is wrong."""

from collections.abc import Callable
from numbers import Integral

import numpy as np
import torch

from injflow.core.errors import InputError
from injflow.research.recovery.algebra import Array, extent, length
from injflow.research.recovery.assembly import Draft, assemble
from injflow.research.recovery.blackbox import BlackBox, Sample
from injflow.research.recovery.first_layer import corners, find_planes
from injflow.research.recovery.kinks import Kinks, find_kinks, is_piecewise_linear
from injflow.research.recovery.result import RecoveredNetwork, finish
from injflow.research.recovery.second_layer import find_neurons

# Inputs have standard deviations up to this, because many boundaries of a new network lie far from the origin.
WIDEST = 100
SAMPLE = 1500
FINAL_SAMPLE = 20_000
LINES = 48
LEADS = 48
ROUNDS = 20
PATIENCE = 4
MOST_NEURONS = 256


def recover_weights(f: Callable[[torch.Tensor], torch.Tensor], n: int, *, seed: int = 0) -> RecoveredNetwork:
    """Copy a ReLU network with one or two hidden layers, up to the order and the positive scale of its neurons.

    Args:
        f: maps float64 CPU tensors (B, n) to float64 tensors (B, m). It is only ever called.
        n: the number of inputs.
        seed: fixes the queries, and so the result.

    Returns:
        The copy. Check `report.agrees`: for a function that is no such network it is False, and nothing is raised.

    Raises:
        InputError: if f returns the wrong shape or type, NaN or infinity.
    """
    if not callable(f):
        raise InputError(f"f is a {type(f).__name__}, which cannot be called.\nPass the network or a function.")
    for name, value, least in (("n", n, 1), ("seed", seed, 0)):
        if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} is {value!r}.\nGive a whole number, at least {least}.")
    box, rng = BlackBox(f, int(n)), np.random.default_rng(seed)
    near = box.sample(rng.normal(size=(SAMPLE, n)))
    if is_piecewise_linear(box, rng):
        draft, remarks = _search(box, near, rng), []
        far = box.sample(_spread(rng, SAMPLE, n))
    else:
        # A smooth function may overflow far out, and there is nothing to look for.
        draft, far = assemble(np.empty((0, n + 1)), [], near, box.gain), near
        remarks = ["f is not piecewise linear in float64, so the copy is only an affine fit."]
    return finish(draft, box, box.sample(rng.normal(size=(FINAL_SAMPLE, n))), far, remarks)


def _search(box: BlackBox, sample: Sample, rng: np.random.Generator) -> Draft:
    kinks = _explore(box, rng, LINES)
    best, idle = (np.inf, np.inf), 0
    for attempt in range(ROUNDS):
        planes = find_planes(box, kinks, rng)
        neurons = find_neurons(kinks, planes, MOST_NEURONS)
        if attempt == 0:
            sample += _challenge(box, planes, rng)
        elif len(neurons) == MOST_NEURONS:
            break
        ends = [end for neuron in neurons for end in neuron.loose_ends(sample.x, rng)]
        draft = assemble(planes, neurons, sample, box.gain)

        fresh = _challenge(box, planes, rng) + box.sample(rng.normal(size=(SAMPLE, box.n)))
        missed = fresh[draft.misses(fresh, box.gain)]
        wrong = np.concatenate([missed.x, sample.x[draft.misses(sample, box.gain)]])
        if not len(wrong) and not ends:
            break
        # On a deeper network the loose ends multiply and the copy stays wrong, whereas here one or the other falls.
        idle = 0 if len(wrong) < 0.8 * best[0] or len(ends) < 0.8 * best[1] else idle + 1
        best = min(best[0], len(wrong)), min(best[1], len(ends))
        if idle == PATIENCE:
            break
        sample += missed[rng.permutation(len(missed.x))[: SAMPLE // 5]]
        leads = [rng.permutation(points)[:LEADS] for points in (np.reshape(ends, (-1, box.n)), wrong)]
        kinks += _follow(box, np.concatenate([leads[0], *leads]), rng) + _explore(box, rng, LINES // 4)
    return draft


def _spread(rng: np.random.Generator, count: int, n: int) -> Array:
    return np.geomspace(0.3, WIDEST, count)[rng.permutation(count), None] * rng.normal(size=(count, n))


def _challenge(box: BlackBox, planes: Array, rng: np.random.Generator) -> Sample:
    """The inputs most likely to show a copy wrong: far ones, and the corners of the first layer's cells."""
    x = np.concatenate([_spread(rng, SAMPLE, box.n), corners(planes, _spread(rng, SAMPLE, box.n), rng)])
    # Nearly parallel planes meet too far out to measure anything.
    return box.sample(x[length(x) < 3 * WIDEST * np.sqrt(box.n)])


def _explore(box: BlackBox, rng: np.random.Generator, lines: int) -> Kinks:
    centres = _spread(rng, lines, box.n)
    return find_kinks(box, centres, extent(centres)[:, None] * _units(rng, centres.shape))


def _follow(box: BlackBox, points: Array, rng: np.random.Generator) -> Kinks:
    """Kinks on lines that pass close to the points. How close varies, since the size of what is there is unknown."""
    scale = (extent(points) * 10 ** rng.uniform(-3, -0.5, len(points)))[:, None]
    return find_kinks(box, points + scale * _units(rng, points.shape), 3 * scale * _units(rng, points.shape))


def _units(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    directions = rng.normal(size=shape)
    return directions / length(directions)[:, None]
