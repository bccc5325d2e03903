"""R3 and R4: injective ReLU layers and networks."""

import math

import torch
from torch import Tensor, nn

from injflow.core.arrays import Shape
from injflow.layers.base import Chain, Layer, require_image
from injflow.layers.expansion import LearnedLinear
from injflow.layers.linear import ConvExponential, Mix
from injflow.layers.shaping import PerPixel

_ACTIVE_MARGIN = 2.0
"""In standard deviations: about 98% of Gaussian codes start on the linear side of each unit. A round number, not
tuned."""


class Fold(Layer):
    """y = ReLU([h; −D h; M h]) on vectors, with D positive and diagonal.

    The pseudo-inverse is Theorem 2, corrected. With p and q the ReLU of y's first two parts, h ≥ 0 leaves the error q²
    and h < 0 leaves p², so the larger of them decides. It ignores the rows M, and is then only a left inverse.
    """

    def __init__(self, size: int, extra_rows: int = 0) -> None:
        super().__init__((size,), (2 * size + extra_rows,))
        self.log_diagonal = nn.Parameter(torch.zeros(size))
        self.extra = nn.Parameter(torch.randn(extra_rows, size) / size**0.5) if extra_rows else None

    def forward(self, h: Tensor) -> Tensor:
        # The projection can land on the kink. There the derivative is that of the positive side, not ReLU's zero.
        positive = h >= 0
        parts = [h * positive, -self.log_diagonal.exp() * h * ~positive]
        return torch.cat(parts if self.extra is None else [*parts, (h @ self.extra.T).relu()], 1)

    def push(self, h: Tensor) -> tuple[Tensor, Tensor]:
        log_slopes = self.log_diagonal * (h < 0)
        if self.extra is None:
            return self(h), log_slopes.sum(1)
        active = self.extra * (h @ self.extra.T > 0)[..., None]
        return self(h), (torch.diag_embed((2 * log_slopes).exp()) + active.mT @ active).logdet() / 2

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        p, q = y[:, : 2 * self.shape_in[0]].relu().chunk(2, 1)
        return torch.where(p >= q, p, -q * (-self.log_diagonal).exp())


class InjectiveReLU(Chain):
    """R3: ReLU([B; −DB; M] x), from (B, n) to (B, 2n + extra_rows), with B invertible.

    Without extra rows, `pseudo_inverse(y)` is the x whose image is nearest to y. With `bias`, B x + b stands for B x.
    """

    def __init__(self, n: int, extra_rows: int = 0, bias: bool = False) -> None:
        super().__init__((n,), [Mix(n, bias), Fold(n, extra_rows)])


class InjectiveReLUConv(Chain):
    """R3 on images: B is an invertible convolution, and the channels double."""

    def __init__(self, shape: Shape, kernel: int = 1, extra_rows: int = 0, bias: bool = False) -> None:
        channels, sides = require_image(shape)[0], shape[1:]
        spatial = [ConvExponential(shape, kernel)] if kernel > 1 else []
        super().__init__(shape, [*spatial, PerPixel(InjectiveReLU(channels, extra_rows, bias), sides)])


class InjectiveReLUNetwork(Chain):
    """R4: `depth` R3 layers with biases, each twice as wide as the last, and then R2."""

    def __init__(self, shape_in: Shape, shape_out: Shape, depth: int) -> None:
        n = math.prod(shape_in)
        hidden = [InjectiveReLU(n * 2**level, bias=True) for level in range(depth)]
        super().__init__(shape_in, [*hidden, LearnedLinear((n * 2**depth,), shape_out)])

    def initialise(self, y: Tensor) -> None:
        """Start near PCA, by moving the leading n axes to where the first n units of every layer are active."""
        *_, last = self
        assert isinstance(last, LearnedLinear)
        last.initialise(y)
        n = math.prod(self.shape_in)
        margin = _ACTIVE_MARGIN * last.pseudo_inverse(y)[:, :n].std(0, correction=0)
        last.shift.sub_(last.basis[:, :n] @ (margin * last.log_scale[:n].exp()))
        self.get_parameter("layers.0.layers.0.shift").copy_(margin)
