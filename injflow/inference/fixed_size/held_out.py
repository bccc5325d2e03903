"""What the prior's held-out images say about one instrument: a threshold for the flag, and trust in the refiner."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.inference.fixed_size.synthetic import held_out_images
from injflow.inference.linear.initial import Guess, Guesser
from injflow.inference.linear.refinement import refine_both_ways
from injflow.physics.whitened import Instrument

_DEVIATIONS = 3.0
_LEAST_SPREAD = 0.1
"""Of the log of the surprise. Held-out images from a few subjects vary less than new subjects will."""
_SHARE_OF_NARROWING = 0.6
"""Draws that share one S are a little narrow to begin with, so they are narrowed less than the error is."""
REFINER_DATA_STEPS = 30


@dataclass(frozen=True)
class Reference:
    threshold: float
    """The surprise above which a scan is flagged."""
    trust: float = 0.0
    """The refiner's weight in the mean: the best on the held-out images, so 0 for an operator that it cannot handle."""
    narrowing: float = 1.0
    """A factor on the draws' spread, for the error that the refiner removes."""


def surprise(guesser: Guesser, instrument: Instrument, data: Tensor, guess: Guess) -> Tensor:
    """The squares of the data misfit, the whitened residual and the latent, for each measurement: (B,).

    This is −2 log p(y, x, z) at the guess, but for volume terms. It is near 1 where the model holds.
    """
    latent = guesser.prior.flow.density.pseudo_inverse(guess.codes)
    parts = instrument.measure(guess.image) - data, guess.residual.whiten(guess.image - guess.centre), latent
    return torch.cat(parts, 1).square().sum(1).nan_to_num(torch.inf, torch.inf) / instrument.count


def try_out(guesser: Guesser, instrument: Instrument, refined: bool) -> Reference:
    """Simulate scans of the held-out images. The refiner is tried only if `refined`."""
    prior, surprises, products = guesser.prior, [], []
    for number, truth in enumerate(held_out_images(prior).flatten(1).split(instrument.batch_size)):
        data = instrument.simulate(truth, number)
        guess = guesser.guess(instrument, data)
        surprises.append(surprise(guesser, instrument, data, guess))
        if refined and prior.refiner is not None:
            error = truth - guess.image
            change = refine_both_ways(prior.refiner, guesser, instrument, guess, REFINER_DATA_STEPS) - guess.image
            products.append(torch.stack([change * error, change.square()], 1).sum(2) / error.square().sum(1)[:, None])
    logs = torch.cat(surprises).clamp(1e-12, 1e12).log()
    threshold = float(logs.max().maximum(logs.mean() + _DEVIATIONS * logs.std().clamp(min=_LEAST_SPREAD)).exp())
    if not products:
        return Reference(threshold)
    along, squared = torch.cat(products).mean(0)
    trust = (along / squared).nan_to_num(0).clamp(0, 1)
    error_left = (1 - 2 * trust * along + trust**2 * squared).nan_to_num(1).clamp(0, 1).sqrt()
    return Reference(threshold, float(trust), float(error_left**_SHARE_OF_NARROWING))
