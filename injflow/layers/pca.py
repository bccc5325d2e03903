"""Principal axes, from which the linear layers start."""

import math

import torch
from torch import Tensor


def principal_axes(centred: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` leading axes of the centred rows (N, d), by a randomised SVD.

    Returns them as orthonormal columns (d, count), and the standard deviation along each (count,).
    """
    samples, features = centred.shape
    # Rows of zeros change no axis, and make sure that there are `count` of them to return.
    padded = torch.nn.functional.pad(centred, (0, 0, 0, count - samples)) if samples < count else centred
    _, singular, axes = torch.svd_lowrank(padded, q=min(count + 32, len(padded), features), niter=4)
    return axes[:, :count], singular[:count] / math.sqrt(samples)
