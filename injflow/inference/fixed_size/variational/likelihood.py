"""log p(y | u) for a batch of scans, up to a constant, as seen from the present q(u)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from injflow.inference.fixed_size.linear.affine import AffinePosterior, affine_posterior
from injflow.inference.fixed_size.linear.initial import InitialEstimate
from injflow.inference.fixed_size.variational.gaussian import CodeGaussian, regress, sigma_points
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch
from injflow.model.prior import Prior

_TOLERANCE = 0.02
"""Each solve's squared error over the whole image, in units of the posterior's variance. A round number, with no
recorded tuning."""
_COARSE_TOLERANCE = 0.03
"""The same for each measurement of a large image, where these solves cost most and a tighter one gains little."""


@dataclass(frozen=True)
class Likelihood:
    """`log_prob` maps codes (B, K, n) to (B, K). `curvature` is its Gauss-Newton Hessian, (B, n, n) in float64."""

    log_prob: Callable[[Tensor], Tensor]
    curvature: Tensor
    solved: Tensor


def squared_errors(prior: Prior, scans: WhitenedBatch, near: Tensor) -> Callable[[Tensor], Tensor]:
    """‖A G(u) − y‖²/σ², from codes (B, K, n) to (B, K). For an affine G it is a quadratic about `near` (B, n)."""
    if not prior.is_linear:
        return lambda codes: scans.errors(_decoded(prior, codes))
    n = near.shape[1]
    points = prior.decode(pad(torch.eye(n, dtype=near.dtype, device=near.device), (0, 0, 0, 1)))

    def gram(rows: slice) -> tuple[Tensor]:
        operator, data = scans.operator[rows], scans.data[rows]
        slopes = operator.forward((points[:-1] - points[-1]).repeat(operator.scans, 1)).unflatten(0, (-1, n)).double()
        misfit = (operator.forward(prior.decode(near[rows])) - data).double()[:, None]
        cross = misfit @ slopes.mT
        upper = torch.cat([(slopes @ slopes.mT).expand(len(data), -1, -1), cross.mT], 2)
        return (torch.cat([upper, torch.cat([cross, misfit @ misfit.mT], 2)], 1),)

    return _quadratic_form(scans.in_groups(gram, 4 * n if scans.operator.scans > 1 else 1)[0], near)


def on_range(prior: Prior, scans: WhitenedBatch, q: CodeGaussian, noise_std: Tensor | None = None) -> Likelihood:
    """y ~ N(A G(u), σ²I). `noise_std` (B,) multiplies each scan's σ."""
    widths = q.mean.new_ones(len(scans)) if noise_std is None else noise_std
    errors = squared_errors(prior, scans, q.mean)

    def curvature(rows: slice) -> tuple[Tensor]:
        tangents = _affine_fit(prior, scans[rows], q[rows])[:, :-1]
        slopes = scans.operator[rows].forward(tangents.flatten(0, 1)).unflatten(0, tangents.shape[:2]).double()
        return (slopes @ slopes.mT / widths[rows, None, None].double().square(),)

    return Likelihood(
        lambda codes: -errors(codes) / (2 * widths[:, None].square()),
        _unwhiten(scans.in_groups(curvature, 2 * q.mean.shape[1])[0], q.factor),
        torch.ones_like(widths, dtype=torch.bool),
    )


def with_residual(prior: Prior, scans: WhitenedBatch, q: CodeGaussian, solver_steps: int) -> Likelihood:
    """y ~ N(A μ(u), A S Aᵀ + σ²I), with μ = g + b made affine in u and S held fixed, both as averages over q."""
    points = 2 * q.mean.shape[1]

    def gram(rows: slice) -> tuple[Tensor, Tensor]:
        group = scans[rows]
        frame = _frame(group, prior)
        means, residuals = prior.conditional(q[rows].codes(sigma_points(frame)).flatten(0, 1))
        fit = regress(means.unflatten(0, (-1, points)), frame)
        tolerance = torch.full_like(group.data[:, 0], _TOLERANCE)
        posterior = affine_posterior(group, fit, residuals.average(points), tolerance, 0, solver_steps)
        return posterior.gram, posterior.solved

    matrices, solved = scans.in_groups(gram, 4 * points)
    return _quadratic(matrices, solved, q)


def with_initial_residual(
    prior: Prior, scans: WhitenedBatch, initial: InitialEstimate, q: CodeGaussian, draws: int, solver_steps: int
) -> tuple[Likelihood, AffinePosterior]:
    """The same with b and S as they are at each initial estimate, which spares 2n passes of the residual network.

    The same solves give x's posterior, for weights that are the codes whitened by `q`.
    """
    shift = initial.centre - prior.decode(initial.codes)
    tolerance = _COARSE_TOLERANCE * scans.operator.counts.expand(len(scans))

    def parts(rows: slice) -> tuple[Tensor, ...]:
        group = scans[rows]
        fit = _affine_fit(prior, group, q[rows])
        fit[:, -1] += shift[rows]
        posterior = affine_posterior(group, fit, initial.residual[rows], tolerance[rows], draws, solver_steps)
        return posterior.means, posterior.fluctuations, posterior.gram, posterior.solved

    posterior = AffinePosterior(*scans.in_groups(parts, q.mean.shape[1] + draws))
    return _quadratic(posterior.gram, posterior.solved, q), posterior


def _decoded(prior: Prior, codes: Tensor) -> Tensor:
    return prior.decode(codes.flatten(0, 1)).unflatten(0, codes.shape[:2])


def _affine_fit(prior: Prior, scans: WhitenedBatch, q: CodeGaussian) -> Tensor:
    """G's tangents along q's whitened directions, then its mean over q: (B, n + 1, d)."""
    if prior.is_linear:
        points = _decoded(prior, pad(q.factor.mT, (0, 0, 0, 1)) + q.mean[:, None])
        points[:, :-1] -= points[:, -1:]
        return points
    frame = _frame(scans, prior)
    return regress(_decoded(prior, q.codes(sigma_points(frame))), frame)


def _quadratic(gram: Tensor, solved: Tensor, q: CodeGaussian) -> Likelihood:
    """The Gaussian likelihood whose −2 log p is the quadratic form `gram`, in codes that are whitened by q."""
    extended = pad(q.factor, (0, 1, 0, 1))
    extended[:, -1, -1] = 1
    gram = _unwhiten(gram, extended)
    return Likelihood(_quadratic_form(-gram / 2, q.mean), gram[:, :-1, :-1], solved)


def _quadratic_form(matrix: Tensor, origin: Tensor) -> Callable[[Tensor], Tensor]:
    def form(codes: Tensor) -> Tensor:
        step = pad(codes - origin[:, None], (0, 1), value=1).double()
        return (step.bmm(matrix) * step).sum(2).to(codes.dtype)

    return form


def _frame(scans: WhitenedBatch, prior: Prior) -> Tensor:
    """A random orthogonal matrix (B, n, n). It is the same in every round, so that q's movement is not noise."""
    n = prior.flow.latent_dim
    return torch.linalg.qr(scans.random("frame", n, n)).Q


def _unwhiten(curvature: Tensor, factor: Tensor) -> Tensor:
    """L⁻ᵀ C L⁻¹: the Hessian in u, from the symmetric one C in e, where u = mean + L e."""
    transposed = factor.double().mT
    half = torch.linalg.solve_triangular(transposed, curvature, upper=True)
    return torch.linalg.solve_triangular(transposed, half.mT, upper=True)
