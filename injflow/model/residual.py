"""The distribution of an image around its point of the manifold."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pixel_shuffle, silu, softplus

from injflow.core.arrays import Shape
from injflow.layers.coupling import zeroed
from injflow.model.gaussian import CausalGaussian, neighbourhood
from injflow.model.half import network_precision

MIN_SCALE = 0.02
"""In standard deviations of the training images. Without it, a pixel that never varies has infinite density."""
_POSITION_GRID = 32
"""The largest side of the learned map of positions, which is stretched over the image. A round number, with no
recorded tuning."""


def _convolution(channels_in: int, channels_out: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(channels_in, channels_out, size, stride, padding=size // 2)


class ResidualModel(nn.Module):
    """A small U-Net that reads g = G(u) and gives x ~ N(g + b(g), S(g)), all standardised."""

    inside: Tensor
    floor: Tensor
    widening: Tensor

    def __init__(self, image_shape: Shape, width: int) -> None:
        super().__init__()
        channels, *sides = image_shape
        self.lags, inside = neighbourhood(image_shape)
        self.register_buffer("inside", inside.float(), persistent=False)
        self.position = nn.Parameter(torch.zeros(1, width, *(min(side, _POSITION_GRID) for side in sides)))
        self.stem = _convolution(channels, width)
        self.down = nn.ModuleList(_convolution(k * width, (k + 1) * width, stride=2) for k in (1, 2))
        self.mix = nn.ModuleList(_convolution(k * width, k * width) for k in (2, 3, 2, 1))
        self.up = nn.ModuleList([_convolution(3 * width, 2 * width, 1), _convolution(2 * width, 4 * width, 1)])
        self.head = zeroed(_convolution(width, channels * (2 + len(self.lags)), 1))
        self.register_buffer("floor", torch.full((channels, 1, 1), -math.inf))
        self.register_buffer("widening", torch.ones(()))
        self.to(memory_format=torch.channels_last)

    def forward(self, point: Tensor) -> tuple[Tensor, CausalGaussian]:
        """The mean g + b(g), flattened to (B, d), and the Gaussian around it."""
        with network_precision(point):
            output = self._network(point)
        output = output.reshape(len(point), -1, *point.shape[1:]).contiguous().to(point.dtype)
        mean = point + 0.3 * output[:, 0]
        # A soft stop at the lowest possible value lets an empty background be predicted exactly.
        mean = mean + softplus(self.floor - mean, beta=20)
        scale = MIN_SCALE + self.widening * (output[:, 1] - 1.5).clamp(max=3).exp()
        weights = output[:, 2:].flatten(2) * (0.5 * self.inside)
        return mean.flatten(1), CausalGaussian(scale.flatten(1), weights, self.lags)

    def kernels(self) -> list[nn.Parameter]:
        """The hidden layers' weights."""
        return [weight for part in (self.down, self.mix, self.up) for weight in part.parameters() if weight.ndim == 4]

    def _network(self, point: Tensor) -> Tensor:
        height, width = point.shape[-2:]
        fine = self.stem(point)
        fine = silu(fine + interpolate(self.position, (height, width), mode="bilinear").to(fine.dtype))
        middle = self._block(0, silu(self.down[0](fine)))
        coarse = self._block(1, silu(self.down[1](middle)))
        middle = self._block(2, middle + interpolate(self.up[0](coarse), middle.shape[-2:]))
        return self.head(self._block(3, fine + pixel_shuffle(self.up[1](middle), 2)[..., :height, :width]))

    def _block(self, index: int, features: Tensor) -> Tensor:
        return features + silu(self.mix[index](features))
