"""How well a posterior's draws describe an estimate's true error."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from injflow.core.tensors import gradient
from injflow.inference.grid.estimate import Estimate

_BLOCKS = (2, 4, 8, 16)
"""The sides of the squares whose means are scored."""
_TINY = 1e-5


def crps(draw: Tensor, error: Tensor) -> Tensor:
    """An unbiased estimate of each entry's continuous ranked probability score, from one draw of a centred Gaussian.

    The score is E|e − error| − ½ E|e − e′| (Gneiting and Raftery, 2007). With e's mirror image, the first term is the
    larger of |e| and |error|. The second is E|e|/√2.
    """
    return draw.abs().maximum(error.abs()) - draw.abs() / math.sqrt(2)


def draw_score(draw: Tensor, error: Tensor, estimate: Estimate) -> Tensor:
    """The mean log `crps` of what users read from draws (B, P, H, W): pixels, their differences and regions' means.

    Of a complex image they read the magnitude. Its phase counts once, so that the draws still predict measurements.
    """
    pair = torch.stack([draw, error])
    if not estimate.model.real:
        pair = pair * (estimate.image + _TINY).sgn().conj()
    along = pair.real
    parts = [along, along, gradient(along).movedim(0, 2), *([] if estimate.model.real else [pair.imag])]
    for side in (side for side in _BLOCKS if side <= min(draw.shape[2:])):
        parts.append(avg_pool2d(along.flatten(0, 1), side, side // 2).unflatten(0, (2, -1)))
    return torch.stack([(crps(*part).flatten(1).mean(1) + _TINY).log() for part in parts]).mean()
