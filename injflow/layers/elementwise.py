"""The monotone maps of one number that couplings and autoregressive layers apply."""

from torch import Tensor
from torch.distributions import AffineTransform, Transform

MAX_LOG_SCALE = 2.0


def bounded_affine(shift: Tensor, raw_scale: Tensor) -> Transform:
    """x ↦ x·exp(2 tanh s) + t. The bound on the scale keeps the projection tame far from the manifold."""
    return AffineTransform(shift, (MAX_LOG_SCALE * raw_scale.tanh()).exp())
