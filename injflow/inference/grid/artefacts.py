"""Test statistics for the artefacts that a spike or motion leaves in Cartesian k-space.

Samples are centred, complex and (B, K, H, W), masks are (B or 1, H, W), and each score is (B,).
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from injflow.physics.centre import central

_NEIGHBOURHOODS, _CENTRE = (9, 31), 12
"""The sides of the blocks that a sample is compared with, and of the central block that is left out. Not tuned."""
_LEAST_NEIGHBOURS = 8
_LEAST_PHASE_ERROR = 0.01
"""The share of a line's residual that a phase error must explain. Even a still head gives a small one."""
_LAGS_PER_PIXEL = 4


def spike(samples: Tensor, masks: Tensor, least_power: Tensor) -> Tensor:
    """The largest ratio of a sample's power to its neighbours' mean power, taken as at least `least_power` (B,).

    The centre of k-space is left out, since the signal itself is peaked there.
    """
    power = _power(samples) / samples.shape[1] * masks
    background = least_power[:, None, None]
    for side in _NEIGHBOURHOODS:
        sums = _block_sums(power, side)
        counts = _block_sums(masks.to(power), side)
        background = background.maximum((sums - power) / (counts - 1).clamp(min=1))
    ratios = power / background * (counts > _LEAST_NEIGHBOURS)
    central(ratios, tuple(min(_CENTRE, side) for side in ratios.shape[1:])).zero_()
    return ratios.amax((1, 2))


def phase_jitter(data: Tensor, fitted: Tensor, masks: Tensor, axis: int, noise: Tensor) -> Tensor:
    """The root mean square, over the lines along `axis`, of a t statistic for a line's phase error against `fitted`.

    Motion across the lines adds a constant phase to each line that it affects. Noise alone scores about 1, and errors
    too small to matter score 0.
    """
    # Strong samples are weighted down, so that the middle of a line does not decide alone.
    weights = (_power(fitted) + (3 * noise[:, None, None]) ** 2).rsqrt()[:, None]
    products = fitted.conj() * (data - fitted) * weights
    phase_errors = products.imag.sum((1, axis + 2))
    variances = _power(products).sum(axis + 1) / 2
    measured = masks.any(axis + 1)
    statistic = (phase_errors.square() / variances.clamp(min=1e-30) * measured).sum(1) / measured.sum(1)
    return statistic.sqrt() * (statistic > _LEAST_PHASE_ERROR * 2 * data.shape[1] * masks.shape[axis + 1])


def line_shift(data: Tensor, predicted: Tensor, held: Tensor, axis: int, noise: Tensor) -> Tensor:
    """The evidence that a `held` line along `axis` matches its prediction better after a shift or a change of phase.

    It is the peak of their cross-correlation, which counts only if its power is twice that of the line as it is.
    Noise alone scores more than x with a probability of about exp(−x).
    """
    data_power, predicted_power = (_power(part) + noise[:, None, None] ** 2 for part in (data, predicted))
    weights = held / (data_power * predicted_power) ** 0.25
    cross_spectra = ((predicted.conj() * data).sum(1) * weights).movedim(axis + 1, 2)
    length = cross_spectra.shape[2]
    at_each_lag = _power(torch.fft.fft(cross_spectra, _LAGS_PER_PIXEL * length)[:, None])
    unmoved = cross_spectra.real.sum(2, keepdim=True).clamp(min=0).square()
    by_chance = _power(cross_spectra[:, None]).sum(2, keepdim=True)
    scores = (at_each_lag - unmoved) * (at_each_lag > 2 * unmoved) / by_chance.clamp(min=1e-30)
    # Bonferroni's correction: a change of phase is one test for each line, and a shift about two for each sample.
    log_lines = held.any(axis + 1).sum(1).clamp(min=1).log()
    phase_score = scores[..., 0].amax(1) - log_lines
    shift_score = scores.amax((1, 2)) - log_lines - math.log(2 * length)
    return phase_score.maximum(shift_score)


def _power(samples: Tensor) -> Tensor:
    """Σ|s_k|² over the coils."""
    return (samples.real.square() + samples.imag.square()).sum(1)


def _block_sums(values: Tensor, side: int) -> Tensor:
    for kernel in ((side, 1), (1, side)):
        values = avg_pool2d(values, kernel, 1, (kernel[0] // 2, kernel[1] // 2), divisor_override=1)
    return values
