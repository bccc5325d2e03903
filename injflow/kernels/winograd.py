"""A network's 3×3 convolutions in single precision, by `winograd.c`."""

import torch
from torch import Tensor, nn

from injflow.kernels.library import call, plain, takes

_CHANNELS = 16
_TO_POINTS = ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24))
"""In 24ths: a filter's polynomial at each of the six points, with the interpolation's denominators."""


class WinogradConvolution(nn.Module):
    """The `direct` layer, in a quarter of its multiplications."""

    def __init__(self, direct: nn.Conv2d) -> None:
        super().__init__()
        self.direct = direct
        weights = direct.weight.detach().double()
        to_points = weights.new_tensor(_TO_POINTS) / 24
        taps = weights.permute(2, 3, 1, 0).flatten(0, 1)
        points = (torch.kron(to_points, to_points) @ taps.flatten(1)).float().view(6, 6, *taps.shape[1:])
        bias = points.new_zeros(len(weights)) if direct.bias is None else direct.bias.detach()
        self._tables = plain(points.unflatten(3, (-1, _CHANNELS)).transpose(2, 3)), plain(bias)

    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        """Whether it is 3×3 and keeps the size, and its channels fill whole vectors."""
        shape = layer.kernel_size, layer.stride, layer.padding
        return shape == ((3, 3), (1, 1), (1, 1)) and not (
            layer.in_channels % _CHANNELS or layer.out_channels % _CHANNELS
        )

    def forward(self, x: Tensor) -> Tensor:
        direct = self.direct
        if not takes(x) or x.shape[1] != direct.in_channels:
            return direct(x)
        out = x.new_empty(len(x), *x.shape[2:], direct.out_channels)
        call("winograd", plain(x.permute(0, 2, 3, 1)), out, *self._tables, *x.shape, direct.out_channels)
        return out.permute(0, 3, 1, 2)
