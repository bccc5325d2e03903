"""Linear layers."""

import math

import torch
from torch import Tensor, nn

from injflow.errors import InputError, dimensions
from injflow.layers.base import Layer, Shape


def positions(shape: Shape) -> int:
    """How many times a map along axis 1 is applied to one input."""
    return math.prod(shape[1:])


def rows(x: Tensor) -> Tensor:
    """The vectors along axis 1, as the rows of a matrix."""
    return x.movedim(1, -1).reshape(-1, x.shape[1])


class ActNorm(Layer):
    """y = x·exp(s) + b, for each channel."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, shape)
        self.log_scale = nn.Parameter(torch.zeros(shape[0], *[1] * (len(shape) - 1)))
        self.shift = nn.Parameter(torch.zeros_like(self.log_scale))

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        log_volume = self.log_scale.sum() * positions(self.shape_in)
        return x * self.log_scale.exp() + self.shift, log_volume.expand(len(x))

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        return (y - self.shift) * (-self.log_scale).exp()

    def initialise(self, y: Tensor) -> None:
        std, mean = torch.std_mean(rows(y), 0, correction=0)
        self.shift.copy_(mean.view_as(self.shift))
        self.log_scale.copy_(std.clamp(min=1e-3).log().view_as(self.log_scale))


class Linear(Layer):
    """R2: y = Q diag(exp s) x + b, where Q has orthonormal columns.

    Q is set to the data's principal axes and then stays fixed, so the rank is always full and least squares
    is one product with Qᵀ.
    """

    basis: Tensor

    def __init__(self, shape_in: Shape, shape_out: Shape) -> None:
        super().__init__(shape_in, shape_out)
        inputs, outputs = math.prod(shape_in), math.prod(shape_out)
        if outputs < inputs:
            raise InputError(f"it would shrink {dimensions(shape_in)} to {dimensions(shape_out)}.")
        self.register_buffer("basis", torch.eye(outputs, inputs))
        self.log_scale = nn.Parameter(torch.zeros(inputs))
        self.shift = nn.Parameter(torch.zeros(outputs))

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y = (x.flatten(1) * self.log_scale.exp()) @ self.basis.T + self.shift
        return y.reshape(-1, *self.shape_out), self.log_scale.sum().expand(len(x))

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        x = (y.flatten(1) - self.shift) @ self.basis * (-self.log_scale).exp()
        return x.reshape(-1, *self.shape_in)

    def initialise(self, y: Tensor) -> None:
        data = y.flatten(1)
        self.shift.copy_(data.mean(0))
        axes, spread = principal_axes(data - self.shift, len(self.log_scale))
        self.basis.copy_(axes)
        # Halfway to whitening: the layers below see inputs of order one, with the leading axes still largest.
        self.log_scale.copy_(spread.clamp(min=1e-2).log() / 2)


def principal_axes(centred: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The leading orthonormal axes of the rows, as columns, and the standard deviation along each."""
    samples, features = centred.shape
    # Rows of zeros change no axis, and make sure that there are `count` of them to return.
    padded = nn.functional.pad(centred, (0, 0, 0, count - samples)) if samples < count else centred
    _, singular, axes = torch.svd_lowrank(padded, q=min(count + 32, len(padded), features), niter=4)
    return axes[:, :count], singular[:count] / math.sqrt(samples)
