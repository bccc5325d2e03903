"""Which entries a coupling reads, and which it changes."""

import torch
from torch import Tensor

from injflow.core.arrays import Shape


def half(shape: Shape, index: int) -> Tensor:
    """A mask of about half the entries. Masks 2k and 2k + 1 are each other's complement.

    Successive pairs alternate along all axes at once (a chequerboard), then along each axis in turn.
    Vectors alternate in runs of 1, 2, 4, …
    """
    turn = index // 2
    if len(shape) == 1:
        run = 2 ** (turn % max(1, (shape[0] - 1).bit_length()))
        stripes = torch.arange(shape[0]) // run
    else:
        grids = torch.meshgrid(*(torch.arange(size) for size in shape), indexing="ij")
        patterns = [torch.stack(grids).sum(0), *(grid for grid, size in zip(grids, shape, strict=True) if size > 1)]
        stripes = patterns[turn % len(patterns)]
    return (stripes + index) % 2 == 1
