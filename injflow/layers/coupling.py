"""T1: half of the entries pass unchanged, and set a monotone map of each of the others."""

from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.distributions import Transform
from zuko.nn import MLP

from injflow.layers.base import Layer, Shape
from injflow.layers.elementwise import bounded_affine
from injflow.layers.masks import half

M = TypeVar("M", bound=nn.Module)


def zeroed(module: M) -> M:
    """A network that ends in this module starts at zero, and its layer at the identity."""
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    return module


class Coupling(Layer):
    """A coupling whose network is dense.

    zuko's own splits by advanced indexing, whose gradient makes a training step half as long again on a CPU.
    """

    order: Tensor
    restore: Tensor

    def __init__(self, shape: Shape, index: int, hidden: list[int]) -> None:
        super().__init__(shape, shape)
        changes = half(shape, index).flatten()
        self.sizes = [int((~changes).sum()), int(changes.sum())]
        self.register_buffer("order", changes.int().argsort(stable=True), persistent=False)
        self.register_buffer("restore", self.order.argsort(), persistent=False)
        self.network = MLP(self.sizes[0], 2 * self.sizes[1], hidden, activation=nn.SiLU)
        zeroed(self.network[-1])

    def forward(self, x: Tensor) -> Tensor:
        kept, changed, transform = self._split(x)
        return self._merge(kept, transform(changed))

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        kept, before, transform = self._split(x)
        after = transform(before)
        return self._merge(kept, after), transform.log_abs_det_jacobian(before, after).sum(1)

    def pull(self, y: Tensor) -> tuple[Tensor, Tensor]:
        kept, after, transform = self._split(y)
        before = transform.inv(after)
        return self._merge(kept, before), transform.log_abs_det_jacobian(before, after).sum(1)

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        kept, changed, transform = self._split(y)
        return self._merge(kept, transform.inv(changed))

    def _split(self, x: Tensor) -> tuple[Tensor, Tensor, Transform]:
        kept, changed = x.flatten(1).index_select(1, self.order).split(self.sizes, 1)
        return kept, changed, bounded_affine(*self.network(kept).chunk(2, 1))

    def _merge(self, kept: Tensor, changed: Tensor) -> Tensor:
        return torch.cat([kept, changed], 1).index_select(1, self.restore).reshape(-1, *self.shape_in)
