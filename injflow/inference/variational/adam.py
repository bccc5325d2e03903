"""Adam for one tensor. torch's own takes a second to import, and longer for a step than a small fit does."""

import torch
from torch import Tensor

_EPSILON = 1e-2
"""Large, so that a parameter with almost no gradient stays where it is. A round number, with no recorded tuning."""


class Adam:
    """Kingma and Ba's (2015), with the averages' decay rates `betas`."""

    def __init__(self, like: Tensor, betas: tuple[float, float]) -> None:
        self._mean, self._square, self._betas, self._steps = torch.zeros_like(like), torch.zeros_like(like), betas, 0

    @torch.no_grad()
    def step(self, point: Tensor, gradient: Tensor, rate: float) -> None:
        """Move `point` in place."""
        self._steps += 1
        first, second = (1 - beta**self._steps for beta in self._betas)
        self._mean.lerp_(gradient, 1 - self._betas[0])
        self._square.lerp_(gradient * gradient, 1 - self._betas[1])
        point.addcdiv_(self._mean, (self._square / second).sqrt_().add_(_EPSILON), value=-rate / first)
