"""Posteriors of scans whose instruments had faults, made by hand."""

import torch

from injflow.core.posterior import Posterior

MOTION = "Corrected motion of up to {} pixels in {} shots."
SPIKES = "Removed <b>2</b> spikes, at $1 & $2."
"""With characters that a page or a figure could take for markup."""


def posterior_with(corrections=None, shape=(1, 16, 16), **instrument):
    """Of one trusted image."""
    return Posterior.point(
        torch.rand(1, *shape),
        level=0.9,
        misfit=torch.ones(1),
        converged=torch.ones(1, dtype=torch.bool),
        estimator=("full",),
        verdict=("trusted",),
        reasons=("",),
        corrections=None if corrections is None else (corrections,),
        instrument={name: torch.as_tensor(values, dtype=torch.float32)[None] for name, values in instrument.items()},
    )


def four_posteriors(shape=(1, 16, 16)):
    """The first had nothing fitted. The others differ in their quantities, and in the lengths of those."""
    return [
        posterior_with(shape=shape),
        posterior_with(MOTION.format(1.8, 2), shape, translation=[[0, 0], [1.8, 1]], translation_std=[[0, 0], [2, 3]]),
        posterior_with(SPIKES, shape, spikes=[5, 6], spikes_at=[[1, 2], [3, 4]], axis=0.5),
        posterior_with(
            MOTION.format(4, 3),
            shape,
            translation=[[0, 0], [4, 0], [0, -1]],
            translation_std=[[0, 0], [1, 1], [1, 1]],
            spikes=[],
        ),
    ]


CORRECTIONS = ("", MOTION.format(1.8, 2), SPIKES, MOTION.format(4, 3))
_STILL = [[0, 0]] * 3
INSTRUMENT = {
    "translation": [_STILL, [[0, 0], [1.8, 1], [0, 0]], _STILL, [[0, 0], [4, 0], [0, -1]]],
    "translation_std": [_STILL, [[0, 0], [2, 3], [0, 0]], _STILL, [[0, 0], [1, 1], [1, 1]]],
    "spikes": [[0, 0], [0, 0], [5, 6], [0, 0]],
    "spikes_at": [_STILL[:2], _STILL[:2], [[1, 2], [3, 4]], _STILL[:2]],
    "axis": [0, 0, 0.5, 0],
}
"""What the four come to together."""


def assert_instrument(found, rows=slice(None)):
    expected = {name: torch.tensor(values, dtype=torch.float32)[rows] for name, values in INSTRUMENT.items()}
    torch.testing.assert_close({name: torch.as_tensor(values) for name, values in found.items()}, expected)
