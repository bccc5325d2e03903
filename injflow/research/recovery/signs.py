"""Deciding which side of its boundary each neuron is on.

A boundary looks the same from both sides, because relu(z) = relu(−z) + z. Turning a neuron round therefore changes the
network by a linear term, and the true orientation is the one that leaves no linear term over.
"""

import numpy as np

from injflow.research.recovery.algebra import Array, independent_rows, length, solve

# The search doubles with each neuron that the equations leave open.
MOST_OPEN = 22
TOLERANCE = 1e-5


def find_turns(terms: Array, leftover: Array) -> Array | None:
    """The one mask with leftover + Σ terms[mask] = 0, or None if there is none, or more than one."""
    if not len(terms) or not terms.size or length(terms).min() <= 1e-9 * length(terms).max():
        return None
    solved = independent_rows(terms / length(terms)[:, None], TOLERANCE)
    tried = np.setdiff1d(np.arange(len(terms)), solved)
    if len(tried) > MOST_OPEN:
        return None
    base, shifts = solve(terms[solved].T, -leftover), solve(terms[solved].T, -terms[tried].T)

    # One solved entry, over every choice for the others, rules out nearly all choices at little cost in memory.
    row = int(np.count_nonzero(np.abs(shifts) > TOLERANCE, axis=1).argmax())
    values = base[row : row + 1]
    for shift in shifts[row]:
        values = np.concatenate([values, values + shift])
    codes = np.flatnonzero(np.abs(np.abs(values - 0.5) - 0.5) < TOLERANCE)

    masks = np.zeros((len(codes), len(terms)))
    masks[:, tried] = (codes[:, None] >> np.arange(len(tried))) & 1
    masks[:, solved] = base + masks[:, tried] @ shifts.T > 0.5
    masks = masks[length(leftover + masks @ terms) < 1e-7 * length(terms).max()]
    return masks[0] > 0 if len(masks) == 1 else None
