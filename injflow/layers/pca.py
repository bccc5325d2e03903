"""Principal axes, from which the linear layers start."""

import math

import torch
from torch import Tensor


def principal_axes(centred: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The leading orthonormal axes of the rows, as columns, and the standard deviation along each."""
    samples, features = centred.shape
    # Rows of zeros change no axis, and make sure that there are `count` of them to return.
    padded = torch.nn.functional.pad(centred, (0, 0, 0, count - samples)) if samples < count else centred
    _, singular, axes = torch.svd_lowrank(padded, q=min(count + 32, len(padded), features), niter=4)
    return axes[:, :count], singular[:count] / math.sqrt(samples)
