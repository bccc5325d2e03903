"""The Gauss-Newton approximation of the posterior, which starts and whitens the variational fit."""

from collections.abc import Callable

import torch
from torch import Tensor

from injflow.inference.fixed_size.variational.gaussian import CodeGaussian, covariance_factor, prior_curvature
from injflow.inference.fixed_size.variational.likelihood import Likelihood
from injflow.model.prior import Prior

_STEP_LENGTHS = (0.0, 0.125, 0.25, 0.5, 1.0)
"""A line search by halving. With 0 among them, a step never lowers the posterior's density."""


def narrow_gaussian(prior: Prior, codes: Tensor, width: float) -> CodeGaussian:
    """A q centred on the codes (B, n), with `width` times the prior's local spread."""
    return CodeGaussian(codes, width * covariance_factor(prior_curvature(prior, codes)).to(codes.dtype))


def newton_step(
    prior: Prior, likelihood: Likelihood, log_prior: Callable[[Tensor], Tensor], codes: Tensor
) -> tuple[CodeGaussian, Tensor]:
    """The Laplace approximation after one damped step from the codes, and how far the step went.

    The distance is a root mean square over the n directions, in standard deviations of that approximation.
    """

    def log_joint(u: Tensor) -> Tensor:
        return likelihood.log_prob(u) + log_prior(u)

    factor = covariance_factor(likelihood.curvature + prior_curvature(prior, codes)).to(codes.dtype)
    with torch.enable_grad():
        start = codes[:, None].detach().requires_grad_()
        (gradient,) = torch.autograd.grad(log_joint(start).sum(), start)
    steps = codes.new_tensor(_STEP_LENGTHS)[:, None] * (gradient @ factor)
    candidates = CodeGaussian(codes, factor).codes(steps)
    best = log_joint(candidates).nan_to_num(-torch.inf).argmax(1)[:, None, None]
    distance = steps.take_along_dim(best, 1)[:, 0].square().mean(1).sqrt()
    return CodeGaussian(candidates.take_along_dim(best, 1)[:, 0], factor), distance
