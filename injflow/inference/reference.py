"""What the prior's held-out images say about one instrument: a threshold for the flag, and trust in the refiner."""

import torch
from torch import Tensor

from injflow.inference.guess import Guess, Guesser
from injflow.inference.instrument import Instrument
from injflow.inference.refinement import refine
from injflow.inference.stand_ins import held_out_images

_DEVIATIONS = 3.0
_LEAST_SPREAD = 0.1
"""Of the log of the surprise. Held-out images from a few subjects vary less than new subjects will."""
REFINER_DATA_STEPS = 30


def surprise(guesser: Guesser, instrument: Instrument, data: Tensor, guess: Guess) -> Tensor:
    """The squares of the data misfit, the whitened residual and the latent, for each measurement: (B,).

    This is −2 log p(y, x, z) at the guess, but for volume terms. It is near 1 where the model holds.
    """
    latent = guesser.prior.flow.density.pseudo_inverse(guess.codes)
    parts = instrument.measure(guess.image) - data, guess.residual.whiten(guess.image - guess.centre), latent
    return torch.cat(parts, 1).square().sum(1).nan_to_num(torch.inf, torch.inf) / instrument.count


def threshold_and_trust(guesser: Guesser, instrument: Instrument, refined: bool) -> tuple[Tensor, Tensor]:
    """The surprise above which a scan is flagged, and the refiner's weight in the mean, from 0 to 1.

    Both come from simulated scans of the held-out images. The weight is the one that brings a blend of the guess
    and its refinement closest to them, so an operator that the refiner cannot handle costs no accuracy.
    """
    prior, surprises = guesser.prior, []
    along = squared = torch.zeros_like(prior.projection_error)
    for number, truth in enumerate(held_out_images(prior).flatten(1).split(prior.batch_size)):
        data = instrument.simulate(truth, number)
        guess = guesser.guess(instrument, data)
        surprises.append(surprise(guesser, instrument, data, guess))
        if refined and prior.refiner is not None:
            error = truth - guess.image
            size = error.norm(dim=1, keepdim=True).clamp(min=1e-6)
            change = (refine(prior.refiner, instrument, guess, REFINER_DATA_STEPS) - guess.image) / size
            along, squared = along + (change * error / size).sum(), squared + change.square().sum()
    logs = torch.cat(surprises).clamp(1e-12, 1e12).log()
    threshold = logs.max().maximum(logs.mean() + _DEVIATIONS * logs.std().clamp(min=_LEAST_SPREAD)).exp()
    return threshold, (along / squared).nan_to_num(0).clamp(0, 1)
