"""log p(y | u) for a batch of scans, up to a constant, as seen from the present q(u)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.inference.linear.initial import InitialEstimate
from injflow.inference.linear.solver import solve
from injflow.inference.variational.gaussian import CodeGaussian, regress, sigma_points
from injflow.model.gaussian import CausalGaussian
from injflow.model.prior import Prior
from injflow.physics.whitened_scan import WhitenedScan

_TOLERANCE = 0.02
"""Each solve's squared error over the whole image, in units of the posterior's variance. A round number, with no
recorded tuning."""
_COARSE_TOLERANCE = 1.0
"""The same for large images, where these solves cost most. A round number, with no recorded tuning."""


@dataclass(frozen=True)
class Likelihood:
    """`log_prob` maps codes (B, K, n) to (B, K). `curvature` is its Gauss-Newton Hessian, (B, n, n) in float64."""

    log_prob: Callable[[Tensor], Tensor]
    curvature: Tensor
    solved: Tensor


def squared_errors(prior: Prior, scans: list[WhitenedScan], codes: Tensor) -> Tensor:
    """‖A G(u) − y‖²/σ², from codes (B, K, n) to (B, K)."""
    images = prior.decode(codes.flatten(0, 1)).unflatten(0, codes.shape[:2])
    if all(scan.operator is scans[0].operator for scan in scans):
        measured = scans[0].operator.forward(images.flatten(0, 1)).unflatten(0, codes.shape[:2])
        return (measured - torch.stack([scan.data for scan in scans])[:, None]).square().sum(2)
    return torch.stack([scan.errors(x) for scan, x in zip(scans, images, strict=True)])


def on_range(prior: Prior, scans: list[WhitenedScan], q: CodeGaussian, noise_std: Tensor | None = None) -> Likelihood:
    """y ~ N(A G(u), σ²I). `noise_std` (B,) multiplies each scan's σ."""
    widths = q.mean.new_ones(len(scans)) if noise_std is None else noise_std

    def log_prob(codes: Tensor) -> Tensor:
        return -squared_errors(prior, scans, codes) / (2 * widths[:, None].square())

    curvatures = []
    for index, scan in enumerate(scans):
        frame, own = _frame(scan, prior), q[index : index + 1]
        _, tangents = regress(prior.decode(own.codes(sigma_points(frame)[None])[0]), frame)
        slopes = scan.operator.forward(tangents).double() / widths[index]
        curvatures.append(slopes @ slopes.T)
    solved = torch.ones_like(widths, dtype=torch.bool)
    return Likelihood(log_prob, _unwhiten(torch.stack(curvatures), q), solved)


def with_residual(prior: Prior, scans: list[WhitenedScan], q: CodeGaussian, solver_steps: int) -> Likelihood:
    """y ~ N(A μ(u), A S Aᵀ + σ²I), with μ = g + b made affine in u and S held fixed, both as averages over q."""
    parts = []
    for index, scan in enumerate(scans):
        frame = _frame(scan, prior)
        means, residuals = prior.conditional(q[index : index + 1].codes(sigma_points(frame)[None])[0])
        parts.append(_gram(scan, *regress(means, frame), residuals.average(), _TOLERANCE, solver_steps))
    return _quadratic(parts, q)


def with_initial_residual(
    prior: Prior, scans: list[WhitenedScan], initials: list[InitialEstimate], q: CodeGaussian, solver_steps: int
) -> Likelihood:
    """The same with b and S as they are at each initial estimate, which spares 2n passes of the residual network."""
    parts = []
    for index, (scan, initial) in enumerate(zip(scans, initials, strict=True)):
        frame = _frame(scan, prior)
        points = prior.decode(q[index : index + 1].codes(sigma_points(frame)[None])[0])
        means = points + initial.centre - prior.decode(initial.codes)
        parts.append(_gram(scan, *regress(means, frame), initial.residual, _COARSE_TOLERANCE, solver_steps))
    return _quadratic(parts, q)


def _quadratic(parts: list[tuple[Tensor, bool]], q: CodeGaussian) -> Likelihood:
    gram = torch.stack([matrix for matrix, _ in parts])

    def log_prob(codes: Tensor) -> Tensor:
        step = torch.nn.functional.pad(q.whiten(codes), (0, 1), value=-1).double()
        return (-(step @ gram * step).sum(2) / 2).to(codes.dtype)

    solved = torch.tensor([converged for _, converged in parts], device=gram.device)
    return Likelihood(log_prob, _unwhiten(gram[:, :-1, :-1], q), solved)


def _gram(
    scan: WhitenedScan, centre: Tensor, tangents: Tensor, residual: CausalGaussian, tolerance: float, solver_steps: int
) -> tuple[Tensor, bool]:
    """V C⁻¹ Vᵀ for C = A S Aᵀ + I, where V's rows are the n measured tangents and the data's residual.

    vᵀC⁻¹v is the least value of ‖v − A r‖² + ‖W r‖² over r. Taken in that form from approximate minimisers,
    the matrix stays positive, and its error is second order in theirs.
    """
    operator = scan.operator
    vectors = torch.cat([operator.forward(tangents), scan.data - operator.forward(centre[None])])
    solution = solve(operator, residual, operator.adjoint(vectors), tolerance, solver_steps)
    features = torch.cat([vectors - operator.forward(solution.value), residual.whiten(solution.value)], 1).double()
    return features @ features.T, solution.converged


def _frame(scan: WhitenedScan, prior: Prior) -> Tensor:
    """The same in every round, so that q's movement is not sampling noise."""
    n = prior.flow.latent_dim
    return torch.linalg.qr(scan.random("frame", n, n)).Q


def _unwhiten(curvature: Tensor, q: CodeGaussian) -> Tensor:
    transposed = q.factor.double().mT
    half = torch.linalg.solve_triangular(transposed, curvature, upper=True)
    return torch.linalg.solve_triangular(transposed, half.mT, upper=True)
