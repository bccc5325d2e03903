"""The reasons to doubt a reconstruction that its held-back measurements give."""

import math

from injflow.core.verdict import CHECK, DO_NOT_USE, UNCHECKED, Finding

SURPRISING, _WILD = 1.6, 4.0
"""Held-back errors, as multiples of their expected size. Clean simulated scans of validation brains gave up to 1.1."""


def doubts(error: float) -> list[Finding]:
    """For one scan's held-back error, which is NaN if nothing was held back."""
    if math.isnan(error):
        return [UNCHECKED]
    reason = (
        f"Held-back measurements missed their predictions by {error:.2g} times as much as expected, as they do "
        "with motion, an understated noise level or an unfamiliar object. Check any --noise-std, and rely only on "
        "features that the naive image shows too."
    )
    return [(DO_NOT_USE if error > _WILD else CHECK, reason)] if error > SURPRISING else []
