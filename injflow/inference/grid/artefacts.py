"""Marks that a spike or motion leaves in Cartesian k-space.

Samples are centred, complex and (B, K, H, W), masks are (B or 1, H, W), and each score is (B,).
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from injflow.physics.centre import central

_NEIGHBOURHOODS, _CENTRE = (9, 31), 12
"""The sides of the blocks that a sample is compared with, and of the middle that is left out. Not tuned."""
_LEAST_NEIGHBOURS = 8
_LEAST_TURN = 0.01
"""The share of a line's residual that a turn must explain. Still heads jitter a little, and a clean scan shows it."""
_LAGS_A_PIXEL = 4


def spike(samples: Tensor, masks: Tensor, least: Tensor) -> Tensor:
    """The most power in one of the `samples`, over its neighbours' mean or over `least` (B,).

    The centre is left out, where the signal itself is peaked.
    """
    power, around = _power(samples) / samples.shape[1] * masks, least[:, None, None]
    for side in _NEIGHBOURHOODS:
        sums, counts = (_block_sums(values, side) for values in (power, masks.to(power)))
        around = around.maximum((sums - power) / (counts - 1).clamp(min=1))
    ratios = power / around * (counts > _LEAST_NEIGHBOURS)
    central(ratios, tuple(min(_CENTRE, side) for side in ratios.shape[1:])).zero_()
    return ratios.amax((1, 2))


def phase_jitter(data: Tensor, fitted: Tensor, masks: Tensor, axis: int, noise: Tensor) -> Tensor:
    """The root mean square over lines of a t statistic for "this line is turned in phase against the estimate".

    A shift across the lines, which run along `axis`, turns each line that it affects. Chance gives about 1, and a
    negligible turn 0.
    """
    # Strong samples are weighted down, so that the middle of a line does not decide alone.
    products = fitted.conj() * (data - fitted) * (_power(fitted) + (3 * noise[:, None, None]) ** 2).rsqrt()[:, None]
    turns, variances, lines = products.imag.sum((1, axis + 2)), _power(products).sum(axis + 1) / 2, masks.any(axis + 1)
    statistic = (turns.square() / variances.clamp(min=1e-30) * lines).sum(1) / lines.sum(1)
    return statistic.sqrt() * (statistic > _LEAST_TURN * 2 * data.shape[1] * masks.shape[axis + 1])


def line_shift(data: Tensor, predicted: Tensor, held: Tensor, axis: int, noise: Tensor) -> Tensor:
    """The evidence that some `held` line along `axis` matches its prediction better once it is shifted or turned.

    Chance gives more than x with a probability of about exp(−x). A change counts only if it doubles the line's match.
    """
    powers = [_power(part) + noise[:, None, None] ** 2 for part in (data, predicted)]
    lines = ((predicted.conj() * data).sum(1) * (held / (powers[0] * powers[1]) ** 0.25)).movedim(axis + 1, 2)
    matches = _power(torch.fft.fft(lines, _LAGS_A_PIXEL * lines.shape[2])[:, None])
    still, chance = lines.real.sum(2, keepdim=True).clamp(min=0).square(), _power(lines[:, None]).sum(2, keepdim=True)
    scores, count = (matches - still) * (matches > 2 * still) / chance.clamp(min=1e-30), held.any(axis + 1).sum(1)
    # A turn is one try for each line, and a shift about two for each of its samples.
    tries = count.clamp(min=1).log()
    return (scores[..., 0].amax(1) - tries).maximum(scores.amax((1, 2)) - tries - math.log(2 * lines.shape[2]))


def _power(samples: Tensor) -> Tensor:
    """Σ|s_k|² over the coils."""
    return (samples.real.square() + samples.imag.square()).sum(1)


def _block_sums(values: Tensor, side: int) -> Tensor:
    for kernel in ((side, 1), (1, side)):
        values = avg_pool2d(values, kernel, 1, (kernel[0] // 2, kernel[1] // 2), divisor_override=1)
    return values
