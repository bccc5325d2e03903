"""Between complex numbers and the real channels in which files, deepinv and fixed-size priors hold them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from injflow.core.tensors import compact
from injflow.physics.operators.base import Groups, LinearOperator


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
    """An `operator` whose complex samples are given as pairs of real numbers.

    One scan's samples have `complex_shape`, and their pairs have `shape`. `axis`, which counts from the end, holds the
    real and the imaginary part.
    """

    operator: LinearOperator
    shape: tuple[int, ...]
    axis: int
    complex_shape: tuple[int, ...]

    def forward(self, x: Tensor) -> Tensor:
        return self._split(self.operator.forward(x))

    def adjoint(self, y: Tensor) -> Tensor:
        return self.operator.adjoint(self.joined(y))

    def gram(self, x: Tensor) -> Tensor:
        return self.operator.gram(x)

    def precondition(self, y: Tensor) -> Tensor:
        return self._split(self.operator.precondition(self.joined(y)))

    def naive(self, y: Tensor) -> Tensor:
        return self.operator.naive(self.joined(y))

    def groups(self, y: Tensor) -> Groups:
        groups = self.operator.groups(self.joined(y))
        return replace(groups, labels=self._for_both_parts(groups.labels))

    def measured(self, response: Tensor) -> Tensor:
        return self._for_both_parts(self.operator.measured(self.joined(response)))

    def weighted(self, weights: Tensor) -> LinearOperator:
        """Weights that both parts share go to the complex operator, which keeps its fast `gram`."""
        weights = compact(weights)
        if weights.shape[self.axis] > 1:
            return super().weighted(weights)
        weights = weights.squeeze(self.axis)
        weights = weights[:, None] if weights.ndim == len(self.complex_shape) else weights
        return replace(self, operator=self.operator.weighted(weights))

    def joined(self, y: Tensor) -> Tensor:
        """The complex samples that the pairs y stand for."""
        return torch.complex(*y.unbind(self.axis)).reshape(*y.shape[: -len(self.shape)], *self.complex_shape)

    def _split(self, y: Tensor) -> Tensor:
        """The inverse of `joined`."""
        y = y.reshape(*y.shape[: -len(self.complex_shape)], *self._part_shape)
        return torch.stack([y.real, y.imag], self.axis)

    def _for_both_parts(self, values: Tensor) -> Tensor:
        """Values that broadcast to the complex samples (B, …), laid out to broadcast to their pairs."""
        return values.expand(-1, *self.complex_shape).reshape(-1, *self._part_shape).unsqueeze(self.axis)

    @property
    def _part_shape(self) -> tuple[int, ...]:
        """`shape` without `axis`."""
        return *self.shape[: self.axis], *self.shape[self.axis :][1:]


def on_channels(operator: LinearOperator, channels: int) -> LinearOperator:
    """The operator on real images of so many channels. If it takes complex images, two channels make one."""
    return operator @ FromChannels(channels == 2) if operator.complex_images else operator


def on_complex_images(operator: LinearOperator, paired: bool) -> LinearOperator:
    """The operator for complex images. One that takes real channels sees their real part or, if `paired`, both."""
    return operator if operator.complex_images else operator @ ToChannels(paired)
