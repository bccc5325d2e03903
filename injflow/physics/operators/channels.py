"""Between complex numbers and the real channels in which files, deepinv and fixed-size priors hold them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from injflow.core.tensors import compact
from injflow.physics.operators.base import LinearOperator


@dataclass(frozen=True, eq=False)
class FromChannels(LinearOperator):
    """Real channels to complex planes. If `paired`, the first half are real parts and the rest imaginary."""

    paired: bool

    def forward(self, x: Tensor) -> Tensor:
        return torch.complex(*x.chunk(2, -3)) if self.paired else x.to(x.dtype.to_complex())

    def adjoint(self, y: Tensor) -> Tensor:
        return torch.cat([y.real, y.imag], -3) if self.paired else y.real.contiguous()

    def naive(self, y: Tensor) -> Tensor:
        """A real image that was measured as a complex one is estimated by the magnitude."""
        return self.adjoint(y) if self.paired else y.abs()


@dataclass(frozen=True, eq=False)
class ToChannels(LinearOperator):
    """The adjoint of `FromChannels`."""

    paired: bool

    def forward(self, x: Tensor) -> Tensor:
        return FromChannels(self.paired).adjoint(x)

    def adjoint(self, y: Tensor) -> Tensor:
        return FromChannels(self.paired).forward(y)

    @property
    def complex_images(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class InPairs(LinearOperator):
    """An `operator` with its complex samples as real ones of `shape` for each scan, whose `axis` is the two parts.

    The axis counts from the end.
    """

    operator: LinearOperator
    shape: tuple[int, ...]
    axis: int
    complex_shape: tuple[int, ...]

    def forward(self, x: Tensor) -> Tensor:
        y = self.operator.forward(x)
        y = y.reshape(*y.shape[: -len(self.complex_shape)], *self.shape[: self.axis], *self.shape[self.axis :][1:])
        return torch.stack([y.real, y.imag], self.axis)

    def adjoint(self, y: Tensor) -> Tensor:
        return self.operator.adjoint(self.joined(y))

    def gram(self, x: Tensor) -> Tensor:
        return self.operator.gram(x)

    def naive(self, y: Tensor) -> Tensor:
        return self.operator.naive(self.joined(y))

    def weighted(self, weights: Tensor) -> LinearOperator:
        """Where both parts have one weight, the operator takes it, and keeps its quick `gram`."""
        weights = compact(weights)
        if weights.shape[self.axis] > 1:
            return super().weighted(weights)
        weights = weights.squeeze(self.axis)
        weights = weights[:, None] if weights.ndim == len(self.complex_shape) else weights
        return replace(self, operator=self.operator.weighted(weights))

    def joined(self, y: Tensor) -> Tensor:
        """The complex samples."""
        return torch.complex(*y.unbind(self.axis)).reshape(*y.shape[: -len(self.shape)], *self.complex_shape)


def on_channels(operator: LinearOperator, channels: int) -> LinearOperator:
    """The operator for real images of so many channels. Two stand for a complex image, where it takes one."""
    return operator @ FromChannels(channels == 2) if operator.complex_images else operator


def on_complex_images(operator: LinearOperator, paired: bool) -> LinearOperator:
    """The operator for complex images. One that takes real channels sees their real part or, if `paired`, both."""
    return operator if operator.complex_images else operator @ ToChannels(paired)
