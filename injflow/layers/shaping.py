"""Layers that move entries without changing them, and the lifting of a layer on vectors to images."""

import math

from torch import Tensor
from torch.nn.functional import pad, pixel_shuffle, pixel_unshuffle

from injflow.core.arrays import Shape
from injflow.core.errors import InputError, dimensions
from injflow.layers.base import Layer, require_growth, require_image


class _Isometry(Layer):
    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self(x), x.new_zeros(len(x))


class ZeroPad(_Isometry):
    """R1: zeros are appended to the flattened input. Between images of one size, they are new channels."""

    def __init__(self, shape_in: Shape, shape_out: Shape) -> None:
        super().__init__(shape_in, shape_out)
        self.inputs, self.outputs = require_growth(shape_in, shape_out)

    def forward(self, x: Tensor) -> Tensor:
        return pad(x.flatten(1), (0, self.outputs - self.inputs)).reshape(-1, *self.shape_out)

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        return y.flatten(1)[:, : self.inputs].reshape(-1, *self.shape_in)


class Reshape(ZeroPad):
    """The same entries in another shape, in row-major order."""

    def __init__(self, shape_in: Shape, shape_out: Shape) -> None:
        if math.prod(shape_in) != math.prod(shape_out):
            raise InputError(f"{dimensions(shape_in)} cannot be reshaped to {dimensions(shape_out)}.")
        super().__init__(shape_in, shape_out)


class Squeeze(_Isometry):
    """From (4C, H, W) to (C, 2H, 2W). As in Glow, it is the inverse that squeezes."""

    def __init__(self, shape: Shape) -> None:
        channels, height, width = require_image(shape)
        if channels % 4:
            raise InputError(f"it turns four channels into one, but its input is {dimensions(shape)}.")
        super().__init__(shape, (channels // 4, 2 * height, 2 * width))

    def forward(self, x: Tensor) -> Tensor:
        return pixel_shuffle(x, 2)

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        return pixel_unshuffle(y, 2)


class PerPixel(Layer):
    """A layer on vectors, applied to the channels of every pixel: a matrix becomes a 1×1 convolution."""

    def __init__(self, layer: Layer, sides: Shape) -> None:
        super().__init__((*layer.shape_in, *sides), (*layer.shape_out, *sides))
        self.layer, self.sides = layer, tuple(sides)

    def forward(self, x: Tensor) -> Tensor:
        return self._images(self.layer(rows(x)))

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y, log_volume = self.layer.push(rows(x))
        return self._images(y), log_volume.reshape(len(x), -1).sum(1)

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        return self._images(self.layer.pseudo_inverse(rows(y)))

    def initialise(self, y: Tensor) -> None:
        self.layer.initialise(rows(y))

    def _images(self, vectors: Tensor) -> Tensor:
        return vectors.reshape(-1, *self.sides, vectors.shape[1]).movedim(-1, 1)


def rows(x: Tensor) -> Tensor:
    """The vectors along axis 1, as the rows of a matrix."""
    return x.movedim(1, -1).reshape(-1, x.shape[1])
