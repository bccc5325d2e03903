"""The `density` phase: maximum likelihood of noisy patches under the flow, by Lemma 8 and the details' own density."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from injflow.core.tensors import per_scan
from injflow.model.grid.density import NOISE_LEVELS, ImageDensity
from injflow.model.grid.prior import GridPrior
from injflow.training.grid.chance import one_of
from injflow.training.grid.problems import Problem, Source
from injflow.training.loop import ENDLESS, Objective

_RATE = 3e-3
"""A round number, not tuned."""


def objective(prior: GridPrior, source: Source, held_out: Sequence[Problem], batch: int) -> Objective:
    """Only the problems' true images are used. Each gets new noise, so a source may repeat them."""

    def loss(_: Tensor) -> Tensor:
        # Dropping a line moves a repeated patch against Haar's grid, and shows the flow odd sides.
        patches = _patches(source())[:, one_of([0, 1]) :, one_of([0, 1]) :]
        return negative_log_likelihood(prior.density, patches)

    def validate() -> float:
        generator = torch.Generator().manual_seed(0)
        losses = [negative_log_likelihood(prior.density, _patches(problem), generator) for problem in held_out]
        return float(torch.stack(losses).mean())

    return Objective(prior.density, loss, validate, ENDLESS, batch, _RATE, prior.density.kernels())


def negative_log_likelihood(density: ImageDensity, patches: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Of patches (B, H, W) with noise of random levels, in nats for each real number beyond the noise's own entropy."""
    parts = 1 + patches.is_complex()
    low, high = map(math.log, NOISE_LEVELS)
    device = patches.device if generator is None else generator.device
    noise = (low + (high - low) * torch.rand(len(patches), generator=generator, device=device)).exp().to(patches.real)
    # Each part of torch's complex numbers has a variance of ½.
    white = torch.randn(patches.shape, generator=generator, dtype=patches.dtype, device=device).to(patches) * parts**0.5
    log_prob = density.log_prob(patches + per_scan(noise, patches) * white, noise) / (parts * patches[0].numel())
    return -(log_prob + noise.log()).mean() - math.log(2 * math.pi * math.e) / 2


def _patches(problem: Problem) -> Tensor:
    truth = problem.truth[:, 0]
    return truth.real if problem.model.real else truth
