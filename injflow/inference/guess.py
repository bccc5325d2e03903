"""A first estimate of each image, in closed form but for one linear solve.

The unrolled networks start from it, and it gives the out-of-distribution score.
"""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from injflow.batching import in_batches
from injflow.inference.instrument import Instrument
from injflow.inference.solver import solve, solve_ridge
from injflow.model.gaussian import CausalGaussian
from injflow.model.prior import Prior
from injflow.model.residual import MIN_SCALE

_CODES = 1024
_TOLERANCE_PER_PIXEL = 2e-3
_SOLVER_STEPS = 300
_GAIN_STEPS = 60
_RIDGE_STEPS = 4
_GAIN_ENTRIES_KEPT = 2**27


@dataclass(frozen=True)
class Guess:
    """Rows (B, d) of standardised images, but for the codes."""

    pull: Tensor
    """Aᵀy, which is all that the posterior needs of the data."""
    codes: Tensor
    centre: Tensor
    residual: CausalGaussian
    """With `centre`, the distribution of x given the codes."""
    image: Tensor
    """The mean of x given the codes and y."""

    def __getitem__(self, rows: slice) -> "Guess":
        return Guess(**{name: part[rows] for name, part in vars(self).items()})


class Guesser:
    """Finds the codes under a Gaussian stand-in for the prior: G made linear, with a white residual."""

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        codes = prior.codes[:_CODES]
        images = prior.decode(codes)
        self._mean = images.mean(0, keepdim=True)
        frame = torch.linalg.qr(torch.cat([torch.ones_like(codes[:, :1]), codes], 1)).Q[:, 1:]
        self._axes = frame.T @ (images - self._mean) / len(codes) ** 0.5
        missed = (images.var(0, correction=0).mean() - self._axes.square().sum(0).mean()).clamp(min=0)
        self._ridge = 1 / (prior.projection_error + missed + MIN_SCALE**2)
        self._gain = lru_cache(min(256, max(8, _GAIN_ENTRIES_KEPT // self._axes.numel())))(self._new_gain)

    def codes(self, instrument: Instrument, pull: Tensor) -> Tensor:
        weights = (pull - instrument.normal(self._mean)) @ self._gain(instrument).T
        image = self._mean + weights @ self._axes
        image = image + solve_ridge(instrument, pull - instrument.normal(image), self._ridge, _RIDGE_STEPS)
        return self.prior.encode(image.view(-1, *instrument.shape))

    def guess(self, instrument: Instrument, data: Tensor) -> Guess:
        return self.from_pull(instrument, instrument.adjoint(data))

    def from_pull(self, instrument: Instrument, pull: Tensor) -> Guess:
        codes = self.codes(instrument, pull)
        centre, residual = self.prior.conditional(codes)
        tolerance = _TOLERANCE_PER_PIXEL * instrument.pixels
        step = solve(instrument, residual, pull - instrument.normal(centre), tolerance, _SOLVER_STEPS, apart=True)
        return Guess(pull, codes, centre, residual, centre + step.value)

    def _new_gain(self, instrument: Instrument) -> Tensor:
        """The matrix (n, d) that takes Aᵀ(y − A·mean) to the posterior mean of the axes' weights."""
        size = self.prior.batch_size
        seen = in_batches(instrument.normal, self._axes, size)
        kept = in_batches(lambda rows: solve_ridge(instrument, rows, self._ridge, _GAIN_STEPS), seen, size)
        # With the residual integrated out, the data's precision on images is ridge·(AᵀA + ridge)⁻¹AᵀA.
        precision = (self._ridge * kept @ self._axes.T).double()
        precision = (precision + precision.T) / 2 + torch.eye(len(kept)).to(precision)
        return torch.linalg.inv(precision).to(kept) @ (self._axes - kept)
