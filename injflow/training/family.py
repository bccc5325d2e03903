"""The operators that a prior's refiner is trained on. No one of them is meant to be the user's."""

import math
from typing import Any

import numpy as np

from injflow.core.settings import SimulateSettings
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.model.prior import Prior
from injflow.physics.specs import OPERATORS

_SHARES = {"mri": 0.55, "ct": 0.27, "structured": 0.15, "mask": 0.03}
"""How often each kind is drawn: most often MRI and CT, the main uses. No tuning of them is recorded."""
_MEMBERS = {"mri": 96, "ct": 12, "structured": 12, "mask": 8}
"""Operators of each kind. Each is kept once built, and an MRI mask costs least. Round numbers, not tuned."""
_NOISE = 0.02, 0.25
"""As a share of what the operator makes of a white image of unit variance."""


class Family:
    """Operators of every kind that fits the prior's images, each built when it is first drawn."""

    def __init__(self, prior: Prior) -> None:
        channels, height, width = prior.image_shape
        fits = {"mri": channels <= 2, "ct": height == width}
        self._prior, self._kinds = prior, [kind for kind in _SHARES if fits.get(kind, True)]
        self._built: dict[tuple[str, int], WhitenedOperator] = {}

    def draw(self, rng: np.random.Generator) -> WhitenedOperator:
        """A random member, with its noise level."""
        shares = np.array([_SHARES[kind] for kind in self._kinds])
        kind = self._kinds[rng.choice(len(shares), p=shares / shares.sum())]
        key = kind, int(rng.integers(_MEMBERS[kind]))
        if key not in self._built:
            self._built[key] = self._build(*key)
        return self._built[key]

    def sparse_members(self) -> list[WhitenedOperator]:
        """An MRI and a random sensing with few measurements, as far as they fit the images."""
        return [self._build(kind, _MEMBERS[kind] // 4) for kind in ("mri", "structured") if kind in self._kinds]

    def _build(self, kind: str, number: int) -> WhitenedOperator:
        prior, rng = self._prior, np.random.default_rng([list(_SHARES).index(kind), number])
        settings = SimulateSettings(**_flags(kind, (number + 0.5) / _MEMBERS[kind], prior.image_shape[-1], rng))
        operator = OPERATORS[settings.operator].design(prior.image_shape, settings, rng)
        if kind == "mri" and prior.image_shape[1] == prior.image_shape[2] and rng.random() < 0.2:
            operator = operator.from_parts(prior.image_shape, {"mask": operator.array.T})
        units = prior.flow.offset.expand(prior.image_shape), prior.flow.scale
        return WhitenedOperator.at_level(operator.as_stored(prior.flow.scale), _between(*_NOISE, rng.random()), *units)


def _flags(kind: str, place: float, side: int, rng: np.random.Generator) -> dict[str, Any]:
    """`place`, from 0 to 1, spreads a kind's members evenly from few measurements to many."""
    if kind == "ct":
        angles = round(_between(5, 18, place) * math.sqrt(side / 64))
        return {"operator": kind, "angles": max(2, angles), "arc": 180 if rng.random() < 0.8 else 110}
    if kind == "mri":
        return {"operator": kind, "accelerate": _between(8, 2.5, place)}
    return {"operator": kind, "fraction": _between(0.08, 0.45, place)}


def _between(low: float, high: float, place: float) -> float:
    return low * (high / low) ** place
