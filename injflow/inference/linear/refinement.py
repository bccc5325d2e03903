"""Running an unrolled network on a guess, with steps towards the data between its stages."""

from typing import Any

import torch
from torch import Tensor

from injflow.inference.linear.initial import Guess, Guesser
from injflow.inference.linear.solver import solve_ridge
from injflow.model.unrolled import UnrolledNetwork
from injflow.physics.whitened import Instrument

_SHORT_SOLVE = 6
"""It leaves time for more training, and the network learns to make up for what it misses."""


def refine_both_ways(
    network: UnrolledNetwork, guesser: Guesser, instrument: Instrument, guess: Guess, solver_steps: int = _SHORT_SOLVE
) -> Tensor:
    """Where the prior knows mirror images, average with the estimate made in the mirror, whose errors differ."""
    direct = refine(network, instrument, guess, solver_steps)
    if not guesser.prior.mirrored:
        return direct
    other = guesser.from_pull(instrument.mirrored, instrument.flip(guess.pull))
    return (direct + instrument.flip(refine(network, instrument.mirrored, other, solver_steps))) / 2


def refine(network: UnrolledNetwork, instrument: Instrument, guess: Guess, solver_steps: int = _SHORT_SOLVE) -> Tensor:
    """The network's estimate of the posterior mean, (B, d)."""

    def towards_data(image: Tensor, ridge: Tensor) -> Tensor:
        step = _DataStep.apply(image.flatten(1), ridge, guess.pull, instrument, solver_steps)
        return step.view_as(image)

    maps = (rows.view(-1, *instrument.shape) for rows in (guess.image, guess.centre, guess.residual.scale))
    return network(*maps, towards_data).flatten(1)


class _DataStep(torch.autograd.Function):
    """The step s that minimises ‖y − A(x + s)‖² + ridge·‖s‖². Its gradient is one more solve, and keeps no graph."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, ridge: Tensor, pull: Tensor, instrument: Instrument, steps: int) -> Tensor:
        step = solve_ridge(instrument, pull - instrument.normal(x), ridge, steps)
        ctx.save_for_backward(step, ridge)
        ctx.instrument, ctx.steps = instrument, steps
        return step

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        step, ridge = ctx.saved_tensors
        size = gradient.square().mean().sqrt().clamp(min=1e-30)
        seen = size * solve_ridge(ctx.instrument, ctx.instrument.normal(gradient / size), ridge, ctx.steps)
        return -seen, ((seen - gradient) * step).sum() / ridge, None, None, None
