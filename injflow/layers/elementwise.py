"""The monotone maps of one number that couplings and autoregressive layers apply.

Each is the identity where its parameters are zero.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import AffineTransform, Transform, constraints
from torch.nn.functional import logsigmoid
from zuko.transforms import MonotonicRQSTransform
from zuko.utils import bisection

MAX_LOG_SCALE = 2.0
"""A scale lies between e⁻² and e², which keeps the projection tame far from the manifold. A round number, with no
recorded tuning."""
_BINS = 8
"""Of a rational-quadratic spline. It is zuko's default."""
_SIGMOIDS = 4
"""Terms of Eq. 5's mixture. A round number, with no recorded tuning."""


def _bounded_scale(raw: Tensor) -> Tensor:
    """The bound keeps the projection tame far from the manifold."""
    return (MAX_LOG_SCALE * raw.tanh()).exp()


def _affine(shift: Tensor, raw_scale: Tensor) -> Transform:
    return AffineTransform(shift, _bounded_scale(raw_scale))


class _Sigmoidal(Transform):
    """y = logit Σ wₖ sigmoid(aₖx + bₖ), with a > 0 and w on the simplex (Eq. 5).

    zuko's monotone networks use ELUs, and invert only within a fixed interval.
    """

    domain = codomain = constraints.real
    bijective = True

    def __init__(self, raw_slopes: Tensor, raw_offsets: Tensor, logits: Tensor) -> None:
        super().__init__()
        # Sigmoids that start alike would get the same gradient, and stay alike.
        unlike = torch.linspace(-2, 2, _SIGMOIDS, dtype=logits.dtype, device=logits.device)
        self.slopes, self.offsets = _bounded_scale(raw_slopes), raw_offsets * unlike
        self.log_weights = logits.log_softmax(-1)

    def call_and_ladj(self, x: Tensor) -> tuple[Tensor, Tensor]:
        inner = self.slopes * x[..., None] + self.offsets
        up, down = logsigmoid(inner), logsigmoid(-inner)
        log_sum, log_rest = ((self.log_weights + side).logsumexp(-1) for side in (up, down))
        log_slope = (self.log_weights + self.slopes.log() + up + down).logsumexp(-1)
        return log_sum - log_rest, log_slope - log_sum - log_rest

    def _call(self, x: Tensor) -> Tensor:
        return self.call_and_ladj(x)[0]

    def _inverse(self, y: Tensor) -> Tensor:
        with torch.no_grad():
            # The mixture's root lies between those of its sigmoids.
            low, high = ((y[..., None] - self.offsets) / self.slopes).aminmax(dim=-1)
            x = bisection(self._call, y, low, high, n=24)
        # Newton's steps bring the last digits, and the gradient.
        for _ in range(2):
            value, log_slope = self.call_and_ladj(x)
            x = x - (value - y) * (-log_slope).exp()
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.call_and_ladj(x)[1]


@dataclass(frozen=True)
class Family:
    """`build` takes one tensor for each of `shapes`, which are their trailing axes."""

    build: Callable[..., Transform]
    shapes: tuple[tuple[int, ...], ...]

    @property
    def size(self) -> int:
        """The number of parameters for each entry."""
        return sum(shape[0] if shape else 1 for shape in self.shapes)

    def from_channels(self, parameters: Tensor) -> Transform:
        """The map whose parameters lie along axis 1 of (B, size, …)."""
        parts = parameters.split([shape[0] if shape else 1 for shape in self.shapes], 1)
        return self.build(*(p.movedim(1, -1) if s else p.squeeze(1) for p, s in zip(parts, self.shapes, strict=True)))


FAMILIES = {
    "affine": Family(_affine, ((), ())),
    "spline": Family(MonotonicRQSTransform, ((_BINS,), (_BINS,), (_BINS - 1,))),
    "sigmoidal": Family(_Sigmoidal, ((_SIGMOIDS,),) * 3),
}
