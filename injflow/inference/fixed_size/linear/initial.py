"""A first estimate of each image, from linear solves alone.

The unrolled networks start from it, and it gives the out-of-distribution score.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.conjugate_gradients import SmallProgress, conjugate_gradients
from injflow.inference.fixed_size.linear.solver import solve
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.model.gaussian import CausalGaussian
from injflow.model.prior import Prior
from injflow.model.residual import MIN_SCALE

_CODES = 1024
"""Stored codes from which G's linear stand-in is fitted. A round number, not tuned."""
_TOLERANCE, _ROUGH_TOLERANCE = 2e-3, 1e-1
"""Squared errors for each pixel, as shares of the posterior's variance: of the last solve, and of those that only
lead to a code. Round numbers, with no recorded tuning."""
_EXTRA_PASSES = 3
"""A small image's G is curved, so its linear stand-in only gives a start."""
_SOLVER_STEPS = 300
"""The most conjugate-gradient steps in a solve. A round number, not tuned."""
_CODE_TOLERANCE = 1e-2
"""The tolerance for each pixel of the solve that gives the first code, with as many measurements as pixels. With fewer
it is slow to settle, so this falls as the cube of their share."""


@dataclass(frozen=True)
class InitialEstimate:
    """Rows (B, d) of standardised images, but for the codes."""

    backprojection: Tensor
    """Aᵀy, which is all that the posterior needs of the data."""
    codes: Tensor
    centre: Tensor
    residual: CausalGaussian
    """With `centre`, the distribution of x given the codes."""
    image: Tensor
    """The mean of x given the codes and y."""


class InitialEstimator:
    """Finds the codes under a Gaussian stand-in for the prior: G made linear, with a white residual."""

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        codes = prior.codes[:_CODES]
        images = prior.decode(codes)
        self._mean = images.mean(0, keepdim=True)
        self._stored = images[:0] if prior.is_large else images
        frame = torch.linalg.qr(torch.cat([torch.ones_like(codes[:, :1]), codes], 1)).Q[:, 1:]
        axes = frame.T @ (images - self._mean) / len(codes) ** 0.5
        missed = (images.var(0, correction=0).mean() - axes.square().sum(0).mean()).clamp(min=0)
        self._ridge = 1 / (prior.projection_error + missed + MIN_SCALE**2)
        # By Woodbury's identity, the stand-in's precision is ridge − EᵀE, where E is `_low_rank`.
        inner = (axes @ axes.T + torch.eye(len(axes)).to(axes) / self._ridge).double()
        whitened = torch.linalg.solve_triangular(torch.linalg.cholesky_ex(inner).L, axes.double(), upper=False)
        self._low_rank = self._ridge.sqrt() * whitened.to(axes)

    def codes(self, operator: WhitenedOperator, backprojection: Tensor) -> Tensor:
        """The codes (B, n) of the stand-in's posterior means, from Aᵀy (B, d)."""

        def precision(x: Tensor) -> Tensor:
            return operator.gram(x).addcmul_(x, self._ridge).addmm_(x @ self._low_rank.T, self._low_rank, alpha=-1)

        rhs = backprojection - operator.gram(self._mean.expand(operator.scans, -1))
        share = (operator.counts[:, None] / operator.pixels).clamp(max=1)
        rule = SmallProgress(_CODE_TOLERANCE * operator.pixels * share**3, apart=True)
        return self._encode(self._mean + conjugate_gradients(precision, rhs, rule, _SOLVER_STEPS).value)

    def estimate(self, operator: WhitenedOperator, data: Tensor) -> InitialEstimate:
        """The codes, and the mean of x given them and y, from whitened data (B, M)."""
        return self.from_backprojection(operator, operator.adjoint(data))

    def from_backprojection(self, operator: WhitenedOperator, backprojection: Tensor) -> InitialEstimate:
        """The same from Aᵀy (B, d)."""
        codes = self.codes(operator, backprojection)
        for _ in range(0 if self.prior.is_large else _EXTRA_PASSES):
            codes = self._encode(self._given_codes(codes, operator, backprojection, _ROUGH_TOLERANCE).image)
        return self._given_codes(codes, operator, backprojection, _TOLERANCE)

    def _encode(self, rows: Tensor) -> Tensor:
        prior = self.prior
        if prior.is_large:
            return prior.encode(rows.view(-1, *prior.image_shape))
        rows = prior.flow.standardise(prior.clip(prior.to_images(rows))).flatten(1)
        codes = prior.encode(rows.view(-1, *prior.image_shape))
        # Couplings can blow up on an image far from their range. The nearest stored code is then the better start.
        distance, nearest = (self._stored.square().sum(1) - 2 * rows @ self._stored.T).min(1)
        encoded_is_nearer = (prior.decode(codes) - rows).square().sum(1) <= distance + rows.square().sum(1)
        return torch.where(encoded_is_nearer[:, None], codes, prior.codes[nearest])

    def _given_codes(
        self, codes: Tensor, operator: WhitenedOperator, backprojection: Tensor, tolerance_per_pixel: float
    ) -> InitialEstimate:
        centre, residual = self.prior.conditional(codes)
        tolerance = tolerance_per_pixel * operator.pixels
        step = solve(operator, residual, backprojection - operator.gram(centre), tolerance, _SOLVER_STEPS)
        return InitialEstimate(backprojection, codes, centre, residual, centre + step.value)
