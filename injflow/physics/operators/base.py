"""The one interface to a forward operator, and the ways in which operators combine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import ClassVar, Literal, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Groups:
    """Which samples were acquired together. `labels` numbers the groups from 0, and broadcasts to the samples (B, …).

    `name` says what a group is: `lines` or `points` of Cartesian k-space, `shots` of a trajectory, or CT's `views`.
    It is None where the order of acquisition is unknown. Each sample is then a group, and they are numbered at random.
    """

    labels: Tensor
    name: Literal["lines", "points", "shots", "views"] | None = None

    @classmethod
    def of_views(cls, y: Tensor) -> Self:
        """For sinograms (B, C, detectors, angles)."""
        return cls(torch.arange(y.shape[-1], device=y.device).view(1, 1, 1, -1), "views")

    @property
    def cartesian(self) -> bool:
        return self.name in ("lines", "points")


@dataclass(frozen=True, eq=False)
class LinearOperator(ABC):
    """A, from images (…, B, C, H, W) to their samples (…, B, *), for B scans. Either may be real or complex.

    Axes before B hold several images of each scan, such as draws. An operator's parameters are its fields that hold
    tensors, so `dataclasses.replace` sets one, and gradients reach it through `forward`. Those that are `stacked` have
    a row for each scan, or one row that serves any number of scans.
    """

    stacked: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """A x."""

    @abstractmethod
    def adjoint(self, y: Tensor) -> Tensor:
        """Aᴴ y."""

    def gram(self, x: Tensor) -> Tensor:
        """AᴴA x."""
        return self.adjoint(self.forward(x))

    def perturbed_gram(self, x: Tensor, white: Tensor) -> Tensor:
        """A draw of Aᴴ(A x + e) for white noise e, made from the standard normal samples `white`."""
        return self.adjoint(self.forward(x) + white)

    def precondition(self, y: Tensor) -> Tensor:
        """D y, for a D that undoes the sampling density and any weights, so that AᴴD A is near a projection."""
        return y

    def naive(self, y: Tensor) -> Tensor:
        """The usual reconstruction with no prior: zero-filling, gridding, filtered back-projection or least squares."""
        return self.adjoint(self.precondition(y))

    def groups(self, y: Tensor) -> Groups:
        """Which of the samples y (B, …) were acquired together. Only the shape and the device of y are used."""
        return Groups(shuffled(tuple(y.shape[1:])).to(y.device)[None])

    def measured(self, response: Tensor) -> Tensor:
        """Which samples depend on the image, given their `response` (B, …) to a random one. It broadcasts to them."""
        return response != 0

    def weighted(self, weights: Tensor) -> LinearOperator:
        """diag(weights) A, for real weights that have every axis of the samples (B, …) and broadcast to them."""
        return Weighted(self, weights)

    def compressed(self, y: Tensor, images: Tensor) -> tuple[LinearOperator, Tensor]:
        """A cheaper operator and its samples, which lose almost nothing of y for objects like `images`."""
        return self, y

    def __matmul__(self, inner: LinearOperator) -> LinearOperator:
        return Composition(self, inner)

    @property
    def complex_images(self) -> bool:
        """Whether it takes complex images."""
        return False

    @property
    def least_batch(self) -> int:
        """The smallest efficient batch. It is above 1 where reading A from memory costs more than multiplying by it."""
        return max((part.least_batch for part in self._parts()), default=1)

    @property
    def scans(self) -> int:
        """B, or 1 if the operator serves any number of scans."""
        rows = [len(getattr(self, name)) for name in self.stacked]
        return max([1, *rows, *(part.scans for part in self._parts())])

    def __getitem__(self, rows: slice | Tensor) -> Self:
        """The operator of some of the scans."""
        if self.scans == 1:
            return self
        return self.mapped(lambda values: values if len(values) == 1 else values[rows])

    def mapped(self, change: Callable[..., Tensor], *others: Self) -> Self:
        """A copy with each `stacked` parameter p replaced by change(p, *the same parameter of the `others`)."""
        changes: dict[str, Tensor | LinearOperator] = {}
        for name in (field.name for field in fields(self)):
            value = getattr(self, name)
            counterparts = [getattr(other, name) for other in others]
            if isinstance(value, LinearOperator):
                changes[name] = value.mapped(change, *counterparts)
            elif name in self.stacked:
                changes[name] = change(value, *counterparts)
        return replace(self, **changes)

    def _parts(self) -> Iterator[LinearOperator]:
        return (value for field in fields(self) if isinstance(value := getattr(self, field.name), LinearOperator))


@dataclass(frozen=True, eq=False)
class Identity(LinearOperator):
    """Every pixel is measured. Weighted by a mask, it is inpainting."""

    def forward(self, x: Tensor) -> Tensor:
        return x

    def adjoint(self, y: Tensor) -> Tensor:
        return y


@dataclass(frozen=True, eq=False)
class Weighted(LinearOperator):
    """diag(`weights`) A, for an `operator` A that has no weights of its own."""

    operator: LinearOperator
    weights: Tensor
    stacked = ("weights",)

    def forward(self, x: Tensor) -> Tensor:
        return self.operator.forward(x) * self.weights

    def adjoint(self, y: Tensor) -> Tensor:
        return self.operator.adjoint(y * self.weights)

    def precondition(self, y: Tensor) -> Tensor:
        return unweighted(self.operator.precondition(unweighted(y, self.weights)), self.weights)

    def naive(self, y: Tensor) -> Tensor:
        return self.operator.naive(unweighted(y, self.weights))

    def groups(self, y: Tensor) -> Groups:
        return self.operator.groups(y)

    def measured(self, response: Tensor) -> Tensor:
        return self.operator.measured(response) & (self.weights != 0)

    def weighted(self, weights: Tensor) -> LinearOperator:
        return Weighted(self.operator, self.weights * weights)

    @property
    def complex_images(self) -> bool:
        return self.operator.complex_images


@dataclass(frozen=True, eq=False)
class Composition(LinearOperator):
    """`outer` @ `inner`. The samples are the outer operator's, and so are their weights and groups."""

    outer: LinearOperator
    inner: LinearOperator

    def forward(self, x: Tensor) -> Tensor:
        return self.outer.forward(self.inner.forward(x))

    def adjoint(self, y: Tensor) -> Tensor:
        return self.inner.adjoint(self.outer.adjoint(y))

    def gram(self, x: Tensor) -> Tensor:
        return self.inner.adjoint(self.outer.gram(self.inner.forward(x)))

    def perturbed_gram(self, x: Tensor, white: Tensor) -> Tensor:
        return self.inner.adjoint(self.outer.perturbed_gram(self.inner.forward(x), white))

    def precondition(self, y: Tensor) -> Tensor:
        return self.outer.precondition(y)

    def naive(self, y: Tensor) -> Tensor:
        return self.inner.naive(self.outer.naive(y))

    def groups(self, y: Tensor) -> Groups:
        return self.outer.groups(y)

    def measured(self, response: Tensor) -> Tensor:
        return self.outer.measured(response)

    def weighted(self, weights: Tensor) -> Self:
        return replace(self, outer=self.outer.weighted(weights))

    @property
    def complex_images(self) -> bool:
        return self.inner.complex_images


def stack(operators: Sequence[LinearOperator]) -> LinearOperator:
    """Join the operators of single scans, which must be of one kind and size. Equal parameters are kept once."""

    def joined(first: Tensor, *others: Tensor) -> Tensor:
        alike = all(other is first or torch.equal(other, first) for other in others)
        return first if alike else torch.cat(torch.broadcast_tensors(first, *others))

    return operators[0].mapped(joined, *operators[1:])


def unweighted(y: Tensor, weights: Tensor) -> Tensor:
    """y/weights, and 0 where there is no weight."""
    return y * torch.where(weights != 0, 1 / weights, 0)


@lru_cache(4)
def shuffled(shape: tuple[int, ...]) -> Tensor:
    """The numbers from 0 in a fixed random order, on the CPU."""
    order = torch.randperm(torch.Size(shape).numel(), generator=torch.Generator().manual_seed(0), device="cpu")
    return order.view(shape)
