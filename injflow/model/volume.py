"""½ log det JᵀJ for the Jacobian J of a map f at one point x (n,). f takes a batch (B, n)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]

_POWER_STEPS = 20
"""Enough, since β need only stay below 2/λ_max and is taken as 0.9 over the estimate. A round number, not tuned."""


def exact_log_volume(f: Map, x: Tensor) -> Tensor:
    """The sum of the logs of J's singular values, from its n columns. Returns a scalar, in nats."""
    directions = torch.eye(len(x), dtype=x.dtype, device=x.device)
    _, columns = torch.autograd.functional.jvp(f, x.repeat(len(x), 1), directions, create_graph=x.requires_grad)
    return torch.linalg.svdvals(columns.flatten(1)).log().sum()


def series_log_volume(f: Map, x: Tensor, terms: int, probes: Tensor) -> Tensor:
    """Eq. 63, corrected: log det JᵀJ = −Σₖ tr (I − βJᵀJ)ᵏ / k − n log β, for 0 < β < 2/λ_max.

    Each trace is the mean of vᵀ(…)v over the rows v of `probes`, whose second moment must be the identity. Every
    term lowers the sum, so a series that is cut short overstates the volume. The result has no gradient.
    """
    with torch.enable_grad():
        points = x.detach().repeat(len(probes), 1).requires_grad_()
        images = f(points)
        cotangent = torch.zeros_like(images, requires_grad=True)
        # Jᵀw is linear in w, so its own gradient gives J v.
        (pulled,) = torch.autograd.grad(images, points, cotangent, create_graph=True)

    def gram(v: Tensor) -> Tensor:
        (pushed,) = torch.autograd.grad(pulled, cotangent, v, retain_graph=True)
        return torch.autograd.grad(images, points, pushed, retain_graph=True)[0]

    leading = probes
    for _ in range(_POWER_STEPS):
        leading = gram(torch.nn.functional.normalize(leading))
    beta = 0.9 / float(leading.norm(dim=1).max())
    power, total = probes, x.new_zeros(())
    for k in range(1, terms + 1):
        power = power - beta * gram(power)
        total = total + (probes * power).sum(1).mean() / k
    return -(total + len(x) * math.log(beta)) / 2
