"""How far each plug-and-play step trusts its last estimate against the data."""

import torch
from torch import Tensor, nn

_NOISE_UNIT = 0.1
"""A noise level that brings the two weights to a similar size, so that one learning rate suits both."""
_LEAST = 1e-3
"""Keeps the solve defined, whatever is learned."""


class Ridge(nn.Module):
    """ρ = a² + (b σ/0.1)², for noise σ as a share of the image's peak. a and b are learned with the soft projection.

    The second term is a Wiener filter's: it bounds the noise that a step lets into the image, however noisy the scan.
    """

    def __init__(self) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.tensor([0.2, 0.7]))

    def forward(self, noise: Tensor) -> Tensor:
        floor, slope = self.weights
        return (floor.square() + (slope * noise / _NOISE_UNIT).square()).clamp(min=_LEAST)
