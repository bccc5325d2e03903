"""T0 on a grid: the density of the code, which is the image at an eighth of its resolution."""

import math
import threading

import torch
from torch import Tensor, nn

from injflow.core.arrays import Shape
from injflow.layers.base import Chain, Layer
from injflow.layers.coupling import ConvCoupling
from injflow.layers.shaping import Reshape

_COUPLINGS, _HIDDEN = 6, [16, 16]
"""Round numbers, not tuned. Six couplings use each of the three masks both ways."""
_CENTRE, _SPREAD = 2.0, 2.5
"""About the mean and standard deviation of a code, which is 8 times a block's mean, in images whose peak is 1."""
_BUILDING = threading.Lock()
"""Two threads that each saved and restored torch's random state could leave it changed."""


class _Units(Layer):
    """The fixed affine map from standardised values to those of a code."""

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        log_volume = x.new_full((len(x),), math.prod(self.shape_in) * math.log(_SPREAD))
        return _CENTRE + _SPREAD * x, log_volume

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        return (y - _CENTRE) / _SPREAD


class _EachChannel(Layer):
    """A bijection of one channel, applied to each of several, on flat rows."""

    def __init__(self, layer: Layer, channels: int) -> None:
        super().__init__((channels * layer.shape_in[0],), (channels * layer.shape_in[0],))
        self.layer = layer

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y, log_volume = self.layer.push(x.reshape(-1, *self.layer.shape_in))
        return y.reshape(x.shape), log_volume.view(len(x), -1).sum(1)

    def pull(self, y: Tensor) -> tuple[Tensor, Tensor]:
        x, log_volume = self.layer.pull(y.reshape(-1, *self.layer.shape_out))
        return x.reshape(y.shape), log_volume.view(len(y), -1).sum(1)

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        return self.layer.pseudo_inverse(y.reshape(-1, *self.layer.shape_out)).reshape(y.shape)


class CodeDensity(nn.ModuleList):
    """The networks of T0's affine couplings. They are convolutional, so they serve a grid of any size."""

    def __init__(self) -> None:
        super().__init__(ConvCoupling((1, 2, 2), index, _HIDDEN).network for index in range(_COUPLINGS))

    def sized(self, shape: Shape) -> Chain:
        """T0 for codes of `shape` (C, h, w), from flat latents to flat codes. It shares these weights."""
        grid = 1, *shape[1:]
        layers: list[Layer] = [Reshape((math.prod(grid),), grid)]
        # A coupling needs two entries. Its own random weights are replaced, and must not advance the random state.
        with _BUILDING, torch.random.fork_rng([]):
            for index, network in enumerate(self if math.prod(grid) > 1 else ()):
                coupling = ConvCoupling(grid, index, _HIDDEN)
                coupling.network = network  # type: ignore[assignment]
                layers.append(coupling)
        channel = Chain((math.prod(grid),), [*layers, _Units(grid, grid)])
        return Chain((math.prod(shape),), [_EachChannel(channel, shape[0])])
