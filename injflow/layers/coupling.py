"""T1: half of the entries pass unchanged, and set a monotone map of each of the others."""

import math
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.distributions import Transform
from zuko.nn import MLP

from injflow.core.arrays import Shape
from injflow.core.errors import InputError
from injflow.layers.base import Layer, require_image
from injflow.layers.elementwise import FAMILIES
from injflow.layers.masks import half

M = TypeVar("M", bound=nn.Module)


def zeroed(module: M) -> M:
    """Set the module's parameters to zero, so that a network that ends in it starts its layer at the identity."""
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    return module


class _Coupling(Layer):
    def __init__(self, shape: Shape, transform: str) -> None:
        super().__init__(shape, shape)
        if math.prod(shape) < 2:
            raise InputError("a coupling needs two or more entries.")
        self.family = FAMILIES[transform]

    def forward(self, x: Tensor) -> Tensor:
        kept, changed, transform = self._split(x)
        return self._merge(kept, transform(changed))

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        kept, before, transform = self._split(x)
        after = transform(before)
        return self._merge(kept, after), transform.log_abs_det_jacobian(before, after).flatten(1).sum(1)

    def pull(self, y: Tensor) -> tuple[Tensor, Tensor]:
        kept, after, transform = self._split(y)
        before = transform.inv(after)
        return self._merge(kept, before), transform.log_abs_det_jacobian(before, after).flatten(1).sum(1)

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        kept, changed, transform = self._split(y)
        return self._merge(kept, transform.inv(changed))

    def _split(self, x: Tensor) -> tuple[Tensor, Tensor, Transform]:
        """What is kept, what is changed, and the map that changes it."""
        raise NotImplementedError

    def _merge(self, kept: Tensor, changed: Tensor) -> Tensor:
        raise NotImplementedError


class Coupling(_Coupling):
    """y₁ = x₁ and y₂ = h(x₂; θ(x₁)), where θ is a dense network and h a monotone map of the family `transform`.

    The log-volume is Σ log ∂y₂/∂x₂. `index` chooses the half that changes, as in `masks.half`. zuko's own coupling
    splits by advanced indexing, whose gradient makes a training step half as long again on a CPU.
    """

    order: Tensor
    restore: Tensor

    def __init__(self, shape: Shape, index: int, hidden: list[int], transform: str = "affine") -> None:
        super().__init__(shape, transform)
        changes = half(shape, index).flatten()
        self.sizes = [int((~changes).sum()), int(changes.sum())]
        self.register_buffer("order", changes.int().argsort(stable=True), persistent=False)
        self.register_buffer("restore", self.order.argsort(), persistent=False)
        self.network = MLP(self.sizes[0], self.family.size * self.sizes[1], hidden, activation=nn.SiLU)
        zeroed(self.network[-1])

    def _split(self, x: Tensor) -> tuple[Tensor, Tensor, Transform]:
        kept, changed = x.flatten(1).index_select(1, self.order).split(self.sizes, 1)
        return kept, changed, self.family.from_channels(self.network(kept).unflatten(1, (self.family.size, -1)))

    def _merge(self, kept: Tensor, changed: Tensor) -> Tensor:
        return torch.cat([kept, changed], 1).index_select(1, self.restore).reshape(-1, *self.shape_in)


class ConvCoupling(_Coupling):
    """`Coupling` on images (B, C, H, W), where θ is a network of 3×3 convolutions with the widths `hidden`.

    It maps every entry, those that are kept by the identity.
    """

    changes: Tensor

    def __init__(self, shape: Shape, index: int, hidden: list[int], transform: str = "affine") -> None:
        super().__init__(require_image(shape), transform)
        self.register_buffer("changes", half(shape, index), persistent=False)
        widths = [shape[0], *hidden]
        body = [part for pair in pairwise(widths) for part in (nn.Conv2d(*pair, 3, padding=1), nn.SiLU())]
        self.network = nn.Sequential(*body, zeroed(nn.Conv2d(widths[-1], self.family.size * shape[0], 3, padding=1)))

    def _split(self, x: Tensor) -> tuple[Tensor, Tensor, Transform]:
        kept = x * ~self.changes
        parameters = self.network(kept).unflatten(1, (self.family.size, -1)) * self.changes
        return kept, x, self.family.from_channels(parameters)

    def _merge(self, kept: Tensor, changed: Tensor) -> Tensor:
        return torch.where(self.changes, changed, kept)
