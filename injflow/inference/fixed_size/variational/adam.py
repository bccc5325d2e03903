"""torch's Adam for one tensor, by its function: the class imports torch's compiler, which takes over a second."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

_EPSILON = 1e-2
"""Large, so that a parameter with almost no gradient stays where it is. A round number, with no recorded tuning."""


def adam_steps(point: Tensor, betas: tuple[float, float]) -> Callable[[Tensor, float], None]:
    """A function of a gradient and a learning rate, which moves `point` in place. `betas` are the decay rates."""
    mean, square = torch.zeros_like(point), torch.zeros_like(point)
    count = torch.zeros((), device="cpu")
    options: dict[str, Any] = {"beta1": betas[0], "beta2": betas[1], "eps": _EPSILON, "weight_decay": 0}

    @torch.no_grad()
    def step(gradient: Tensor, rate: float) -> None:
        adam([point], [gradient], [mean], [square], [], [count], lr=rate, amsgrad=False, maximize=False, **options)

    return step
