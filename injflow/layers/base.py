"""What every layer offers, and how layers are chained."""

import math
from collections.abc import Iterable, Iterator
from typing import cast

from torch import Tensor, nn

from injflow.core.arrays import Shape
from injflow.core.errors import InputError, dimensions


def require_image(shape: Shape) -> Shape:
    """The shape, if it is (C, H, W). Otherwise an `InputError`."""
    if len(shape) != 3:
        raise InputError(f"it needs an image C×H×W, but its input is {dimensions(shape)}. Put a reshape before it.")
    return shape


def require_growth(shape_in: Shape, shape_out: Shape) -> tuple[int, int]:
    """The two sizes, of which an injective map's second is never the smaller."""
    if math.prod(shape_out) < math.prod(shape_in):
        raise InputError(f"it would shrink {dimensions(shape_in)} to {dimensions(shape_out)}.")
    return math.prod(shape_in), math.prod(shape_out)


class Layer(nn.Module):
    """An injective map from (B, *shape_in) to (B, *shape_out).

    Its log-volume at x is ½ log det JᵀJ, with J the Jacobian there. For a bijection that is log |det J|.
    """

    def __init__(self, shape_in: Shape, shape_out: Shape) -> None:
        super().__init__()
        self.shape_in, self.shape_out = tuple(shape_in), tuple(shape_out)

    @property
    def expansive(self) -> bool:
        """Whether the output has more entries than the input."""
        return math.prod(self.shape_out) > math.prod(self.shape_in)

    def forward(self, x: Tensor) -> Tensor:
        return self.push(x)[0]

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """y = f(x) with shape (B, *shape_out), and the log-volume ½ log det JᵀJ at x with shape (B,), in nats."""
        raise NotImplementedError

    def pull(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """x = f†(y) with shape (B, *shape_in), and the forward map's log-volume at that x with shape (B,)."""
        x = self.pseudo_inverse(y)
        return x, self.push(x)[1]

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        """f†, from (B, *shape_out) to (B, *shape_in): a left inverse, f†(f(x)) = x, defined for every y."""
        raise NotImplementedError

    def initialise(self, y: Tensor) -> None:
        """Start the weights from a sample of the outputs that the layer should produce."""


class Chain(Layer):
    """Layers applied in order, f = fₖ∘…∘f₁, with f† = f₁†∘…∘fₖ†. Its log-volume is the layer-wise sum of Lemma 8."""

    def __init__(self, shape_in: Shape, layers: Iterable[Layer]) -> None:
        members = list(layers)
        super().__init__(shape_in, members[-1].shape_out if members else shape_in)
        self.layers = nn.ModuleList(members)

    def __iter__(self) -> Iterator[Layer]:
        return cast(Iterator[Layer], iter(self.layers))

    def blocks(self) -> list["Chain"]:
        """The blocks T∘R of Eq. 1, from the first. Each shares its layers with this chain."""
        groups: list[list[Layer]] = [[]]
        for layer in self:
            if layer.expansive and any(earlier.expansive for earlier in groups[-1]):
                groups.append([])
            groups[-1].append(layer)
        return [Chain(group[0].shape_in if group else self.shape_in, group) for group in groups]

    def forward(self, x: Tensor) -> Tensor:
        for layer in self:
            x = layer(x.reshape(len(x), *layer.shape_in))
        return x

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        total = x.new_zeros(len(x))
        for layer in self:
            x, log_volume = layer.push(x.reshape(len(x), *layer.shape_in))
            total = total + log_volume
        return x, total

    def pull(self, y: Tensor) -> tuple[Tensor, Tensor]:
        if self.expansive:
            # Off the range, the points met on the way down are not those that the forward map passes.
            return super().pull(y)
        total = y.new_zeros(len(y))
        for layer in reversed(list(self)):
            y, log_volume = layer.pull(y.reshape(len(y), *layer.shape_out))
            total = total + log_volume
        return y.reshape(len(y), *self.shape_in), total

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        for layer in reversed(list(self)):
            y = layer.pseudo_inverse(y.reshape(len(y), *layer.shape_out))
        return y.reshape(len(y), *self.shape_in)

    def initialise(self, y: Tensor) -> None:
        for layer in reversed(list(self)):
            y = y.reshape(len(y), *layer.shape_out)
            layer.initialise(y)
            y = layer.pseudo_inverse(y)
