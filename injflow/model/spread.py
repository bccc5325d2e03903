"""The network that says how far the truth may lie from a guide's mean."""

import torch
from torch import Tensor, nn

from injflow.core.arrays import Shape
from injflow.model.gaussian import CausalGaussian, neighbourhood
from injflow.model.unrolled import Stage, position_map

_LEAST = 2e-3
"""The floor of each standard deviation, in standardised units, which keeps the likelihood finite. A round number,
with no recorded tuning."""
_INPUTS = 6
"""The maps that `methods.guided.moments` passes."""


class SpreadNetwork(nn.Module):
    """Gives each pixel's standard deviation, and the S for which the error is N(0, (S⁻¹ + AᵀA)⁻¹).

    It only corrects the prior's S, so untrained it gives the prior's own draws. The standard deviation is learned
    apart, since a few draws would give a noisy one. The two `widening` factors are fitted on validation images.
    """

    inside: Tensor
    widening: Tensor

    def __init__(self, image_shape: Shape, width: int) -> None:
        super().__init__()
        self.lags, inside = neighbourhood(image_shape)
        self.register_buffer("inside", inside.float(), persistent=False)
        self.register_buffer("widening", torch.ones(2))
        self.position = position_map(image_shape, width)
        self.stage = Stage(_INPUTS * image_shape[0], (2 + len(self.lags)) * image_shape[0], width, head_size=1)
        self.to(memory_format=torch.channels_last)

    def forward(self, maps: list[Tensor], prior: CausalGaussian) -> tuple[Tensor, CausalGaussian]:
        """From six maps (B, C, H, W) to the standard deviation (B, d) and S, neither of them widened."""
        output = self.stage(maps, self.position, None)[0].view(len(prior.scale), -1, prior.scale.shape[1])
        std, scale = (_LEAST + prior.scale * output[:, row].clamp(-8, 5).exp() for row in (0, 1))
        return std, CausalGaussian(scale, prior.weights + 0.2 * output[:, 2:] * self.inside, self.lags)
