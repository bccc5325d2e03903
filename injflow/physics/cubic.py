"""Cubic convolution, by which coil maps and CT's rays are interpolated."""

import torch
from torch import Tensor


def keys_kernel(distance: Tensor) -> Tensor:
    """Keys's kernel with a = −½: the weight of a sample at this `distance`, in steps of the grid."""
    t = distance.abs()
    near = (1.5 * t - 2.5) * t**2 + 1
    far = ((2.5 - 0.5 * t) * t - 4) * t + 2
    return torch.where(t <= 1, near, torch.where(t < 2, far, 0))
