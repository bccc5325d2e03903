"""Marks that a spike or motion leaves in Cartesian k-space. Every argument is centred, complex and (K, H, W)."""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from injflow.physics.espirit import central

_NEIGHBOURHOODS, _CENTRE = (9, 31), 12
"""The sides of the blocks that a sample is compared with, and of the middle that is left out. Not tuned."""
_LEAST_NEIGHBOURS = 8
_LEAST_TURN = 0.01
"""The share of a line's residual that a turn must explain. Still heads jitter a little, and a clean scan shows it."""
_LAGS_A_PIXEL = 4


def readout_axis(mask: Tensor) -> int | None:
    """The axis along which an undersampled mask (H, W) has whole lines, or None if it is another kind of pattern."""
    down, across = mask.any(1), mask.any(0)
    rows, columns = (line.float().mean() for line in (down, across))
    return None if rows == columns or (mask != down[:, None] & across).any() else int(columns > rows)


def spike(samples: Tensor, mask: Tensor, least: Tensor) -> float:
    """The most power in one of the `samples`, over its neighbours' mean or over `least`.

    The centre is left out, where the signal itself is peaked.
    """
    power, around = samples.abs().square().mean(0) * mask, least
    for side in _NEIGHBOURHOODS:
        sums, counts = avg_pool2d(torch.stack([power, mask.to(power)]), side, 1, side // 2, divisor_override=1)
        around = around.maximum((sums - power) / (counts - 1).clamp(min=1))
    ratios = power / around * (counts > _LEAST_NEIGHBOURS)
    central(ratios, tuple(min(_CENTRE, side) for side in ratios.shape)).zero_()
    return float(ratios.max())


def phase_jitter(data: Tensor, fitted: Tensor, mask: Tensor, noise: Tensor) -> float:
    """The root mean square over lines of a t statistic for "this line is turned in phase against the estimate".

    A shift across the lines turns each line that it affects. Chance gives about 1, and a negligible turn 0.
    """
    if (axis := readout_axis(mask)) is None:
        return 0.0
    # Strong samples are weighted down, so that the middle of a line does not decide alone.
    products = fitted.conj() * (data - fitted) / (fitted.abs().square().sum(0) + (3 * noise) ** 2).sqrt()
    turns, variances = products.imag.sum((0, axis + 1)), products.abs().square().sum((0, axis + 1)) / 2
    statistic = float((turns.square() / variances.clamp(min=1e-30))[mask.any(axis)].mean())
    return statistic**0.5 if statistic > _LEAST_TURN * 2 * len(data) * mask.shape[axis] else 0.0


def line_shift(data: Tensor, predicted: Tensor, held: Tensor, noise: Tensor) -> float:
    """The evidence that some `held` line matches its prediction better once it is shifted or turned.

    Chance gives more than x with a probability of about exp(−x). A change counts only if it doubles the line's match.
    """
    if (axis := readout_axis(held)) is None:
        return 0.0
    powers = [part.abs().square().sum(0) + noise**2 for part in (data, predicted)]
    lines = ((predicted.conj() * data).sum(0) / (powers[0] * powers[1]) ** 0.25).movedim(axis, 1)[held.any(axis)]
    matches = torch.fft.fft(lines, _LAGS_A_PIXEL * lines.shape[1]).abs().square()
    still, chance = (part[:, None] for part in (lines.sum(1).real.clamp(min=0).square(), lines.abs().square().sum(1)))
    scores = (matches - still) * (matches > 2 * still) / chance.clamp(min=1e-30)
    # A turn is one try for each line, and a shift about two for each of its samples.
    return max(float(scores[:, 0].max()) - math.log(len(lines)), float(scores.max()) - math.log(2 * lines.numel()))
