"""Running an unrolled network on an initial estimate, with steps towards the data between its stages."""

from typing import Any

import torch
from torch import Tensor

from injflow.inference.fixed_size.linear.initial import InitialEstimate, InitialEstimator
from injflow.inference.fixed_size.linear.solver import solve_ridge
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.model.unrolled import UnrolledNetwork

_SHORT_SOLVE = 6
"""Conjugate-gradient steps for data consistency. Few make training quick, and the network learns to allow for it."""


def refine_both_ways(
    network: UnrolledNetwork,
    estimator: InitialEstimator,
    operator: WhitenedOperator,
    initial: InitialEstimate,
    solver_steps: int = _SHORT_SOLVE,
) -> Tensor:
    """`refine`, averaged with its result on the mirrored problem if the prior was trained on mirror images too."""
    direct = refine(network, operator, initial, solver_steps)
    if not estimator.prior.mirrored:
        return direct
    mirrored = estimator.from_backprojection(operator.mirrored, operator.flip(initial.backprojection))
    return (direct + operator.flip(refine(network, operator.mirrored, mirrored, solver_steps))) / 2


def refine(
    network: UnrolledNetwork, operator: WhitenedOperator, initial: InitialEstimate, solver_steps: int = _SHORT_SOLVE
) -> Tensor:
    """The network's estimate of the posterior mean, (B, d)."""

    def data_consistency(image: Tensor, ridge: Tensor) -> Tensor:
        step = _DataConsistency.apply(image.flatten(1), ridge, initial.backprojection, operator, solver_steps)
        return step.view_as(image)

    maps = (rows.view(-1, *operator.shape) for rows in (initial.image, initial.centre, initial.residual.scale))
    return network(*maps, data_consistency).flatten(1)


class _DataConsistency(torch.autograd.Function):
    """The step s that minimises ‖y − A(x + s)‖² + ridge·‖s‖². Its gradient is one more solve, and keeps no graph."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, ridge: Tensor, backprojection: Tensor, operator: WhitenedOperator, steps: int
    ) -> Tensor:
        step = solve_ridge(operator, backprojection - operator.gram(x), ridge, steps)
        ctx.save_for_backward(step, ridge)
        ctx.operator, ctx.steps = operator, steps
        return step

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        step, ridge = ctx.saved_tensors
        scale = gradient.square().mean().sqrt().clamp(min=1e-30)
        filtered = scale * solve_ridge(ctx.operator, ctx.operator.gram(gradient / scale), ridge, ctx.steps)
        return -filtered, ((filtered - gradient) * step).sum() / ridge, None, None, None
