"""Posteriors of scans whose instruments had faults, made by hand."""

import h5py
import numpy as np
import torch

from injflow.core.posterior import Posterior, concatenate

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


class StandIn:
    """In place of inference. A scan's first measurement is the number of its posterior."""

    def __init__(self):
        self.posteriors, self.solved, self.stop_at, self.settings = four_posteriors(), [], None, None

    def __call__(self, prior, scans, settings, calibration):
        numbers = [int(y.flat[0]) % 4 for y in scans.y]
        if self.stop_at in numbers:
            raise KeyboardInterrupt
        self.solved, self.settings = self.solved + numbers, settings
        return concatenate([self.posteriors[number] for number in numbers])


def write_four_scans():
    """As scan.h5, for the `StandIn`."""
    with h5py.File("scan.h5", "w") as file:
        file["y"] = np.arange(4.0).reshape(4, 1, 1, 1) * np.ones((1, 16, 16))
        file["y"].attrs["noise_std"] = 0.1
        file["operator/mask"], file["image_id"] = np.ones((16, 16)), list("abcd")
        file["operator"].attrs.update(kind="mask", image_shape=(1, 16, 16))
