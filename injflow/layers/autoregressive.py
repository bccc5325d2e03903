"""T2, from zuko: each entry is mapped given those before it."""

import math

import torch
from torch import Tensor, nn
from zuko.flows import MaskedAutoregressiveTransform

from injflow.core.arrays import Shape
from injflow.layers.base import Layer
from injflow.layers.coupling import zeroed
from injflow.layers.elementwise import FAMILIES


class Autoregressive(Layer):
    """xᵢ = h(yᵢ; θ(y₁, …, yᵢ₋₁)) on the flattened entries, for a monotone map h of the family `transform`.

    The log-volume is −Σ log ∂xᵢ/∂yᵢ. An odd `index` reverses the order. The inverse, and so the density, costs one pass
    of the network. The forward map costs `passes`, or one for each entry if that is None.
    """

    def __init__(
        self, shape: Shape, index: int, hidden: list[int], passes: int | None, transform: str = "affine"
    ) -> None:
        super().__init__(shape, shape)
        order = torch.arange(math.prod(shape))
        self.inverse = MaskedAutoregressiveTransform(
            len(order),
            order=order.flip(0) if index % 2 else order,
            passes=passes,
            univariate=FAMILIES[transform].build,
            shapes=FAMILIES[transform].shapes,
            hidden_features=hidden,
            activation=nn.SiLU,
        )
        # For a single entry zuko keeps the map's parameters themselves, and no network.
        zeroed(self.inverse.hyper[-1] if len(order) > 1 else self.inverse)

    def forward(self, x: Tensor) -> Tensor:
        return self.inverse().inv(x.flatten(1)).reshape_as(x)

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y = self(x)
        return y, self.pull(y)[1]

    def pull(self, y: Tensor) -> tuple[Tensor, Tensor]:
        x, log_determinant = self.inverse().call_and_ladj(y.flatten(1))
        return x.reshape_as(y), -log_determinant

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        return self.inverse()(y.flatten(1)).reshape_as(y)
