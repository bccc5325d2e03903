"""Cheap statistics for what a spike, a delay or motion leaves in one scan's k-space.

Samples are complex, with the coils on the third axis from the end. An `axis` is 0 or 1, for the last two.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from injflow.core.tensors import flat
from injflow.physics.instrument.base import Residuals

CENTRE = 6
"""The distance from the centre of k-space, in cycles, within which no spike is looked for. Not tuned."""
_NEIGHBOURHOODS = (9, 31)
"""The sides of the blocks that a sample is compared with. Not tuned."""
_LEAST_NEIGHBOURS, _CLIP = 8, 10
_LEAST_SHARE = 0.006
"""The share of a line's residual that its error must explain, since even a still head gives a small one. Nine in ten
simulated single-coil scans that motion cost 3 dB or more gave more than this."""
_LAGS_PER_PIXEL = 4
_RIDGE = 0.03


def power(samples: Tensor) -> Tensor:
    """The mean of |s|² over the coils."""
    return (samples.real.square() + samples.imag.square()).mean(-3)


def background(powers: Tensor, mask: Tensor, noise: Tensor) -> Tensor:
    """For `powers` (n, H, W), that of each sample's neighbours, and at least the noise's. With too few, it is infinite.

    It is the largest of their means over two blocks, and along the row and the column, where straight edges put their
    power. Spikes must not hide each other, so those two means are geometric, and the blocks' are of clipped powers.
    """
    own, present = powers.maximum(noise.square()), mask.to(noise)[None]

    def mean(values: Tensor, sides: tuple[int, int]) -> Tensor:
        terms = torch.cat([present, values * present])
        counts, sums = (_block_sums(terms, sides) - terms).tensor_split([1])
        return (sums / counts).where(counts > 0, -torch.inf)

    small, large = _NEIGHBOURHOODS
    typical, *lines = (mean(own.log(), sides).exp() for sides in ((small, small), (1, small), (small, 1)))
    clipped = own.minimum(_CLIP * typical.maximum(noise.square()))
    blocks = [mean(clipped, (side, side)) for side in _NEIGHBOURHOODS]
    most = torch.stack([*blocks, *lines]).amax(0)
    return most.where(_block_sums(present, (large, large)) > _LEAST_NEIGHBOURS, torch.inf)


def changes(residuals: Residuals, moves: Tensor) -> Tensor:
    """To first order, how A x changes (n, K, …) if the samples' points make each of n `moves` (n, …, 2).

    ∂(F v)/∂k = F(−2πi r v/N), along each axis.
    """
    operator, image = residuals.model.operator, residuals.image
    rows, columns = ((torch.arange(side).to(moves) - side // 2) * (-2j * math.pi / side) for side in image.shape[2:])
    down, across = operator.forward(torch.stack([image * rows[:, None], image * columns]))
    return down * moves[:, None, ..., 0] + across * moves[:, None, ..., 1]


def least_squares(residuals: Residuals, changes: Tensor) -> tuple[Tensor, Tensor]:
    """How much of each of n `changes` to A x the residual holds, and the standard errors (n,).

    Only the part of a change that no other image could give counts, such as shots that disagree where they cross.
    """
    model = residuals.model
    absorbed = [model.forward(model.solve(model.adjoint(change[None]), _RIDGE)) for change in changes]
    rows, errors = flat(changes - torch.cat(absorbed)), flat(residuals.errors)[0]
    inverse = torch.linalg.pinv(rows @ rows.T, hermitian=True)
    return inverse @ (rows @ errors), (inverse.diagonal() * errors.square().sum() / model.counts).sqrt()


def line_scores(residuals: Residuals, changes: Tensor, axis: int) -> Tensor:
    """For each of n `changes` to A x and each line along `axis`, a t statistic for it in the residual: (n, lines)."""
    # Strong samples are weighted down, so that the middle of a line does not decide alone.
    weights = (power(changes) + 9 * residuals.noise.square() * _gain(changes, residuals)).rsqrt()[:, None]
    products = changes.conj() * residuals.errors * weights
    variances = power(products).sum(axis + 1) * products.shape[1] / 2
    return products.real.sum((1, axis + 2)) / variances.sqrt().clamp(min=1e-30)


def jitters(residuals: Residuals, changes: Tensor, mask: Tensor, axis: int) -> list[float]:
    """For each change, the root mean square of the measured lines' `line_scores`. Noise alone scores about 1."""
    return line_scores(residuals, changes, axis)[:, mask.any(axis)].square().mean(1).sqrt().tolist()


def slight_jitter(residuals: Residuals, axis: int) -> float:
    """That of errors which are too small to matter."""
    shape = residuals.model.data.shape
    return math.sqrt(_LEAST_SHARE * 2 * shape[1] * shape[axis + 2])


def line_shift(residuals: Residuals, axis: int) -> float:
    """The evidence that a held-back line matches its prediction better after a shift or a change of phase.

    It is the peak of their cross-correlation, which counts only if its power is twice that of the line as it is.
    Noise alone scores more than x with a probability of about exp(−x).
    """
    if residuals.held is None or residuals.predicted is None:
        return 0.0
    data, predicted = residuals.model.data[0], residuals.predicted[0]
    held = residuals.held[0].any(0).expand(data.shape[1:])
    data_power, predicted_power = (len(data) * power(part) + residuals.noise.square() for part in (data, predicted))
    weights = held / (data_power * predicted_power) ** 0.25
    cross_spectra = ((predicted.conj() * data).sum(0) * weights).movedim(axis, 1)
    length = cross_spectra.shape[1]
    at_each_lag = torch.fft.fft(cross_spectra, _LAGS_PER_PIXEL * length).abs().square()
    unmoved = cross_spectra.real.sum(1, keepdim=True).clamp(min=0).square()
    by_chance = cross_spectra.abs().square().sum(1, keepdim=True)
    scores = (at_each_lag - unmoved) * (at_each_lag > 2 * unmoved) / by_chance.clamp(min=1e-30)
    # Bonferroni's correction: a change of phase is one test for each line, and a shift about two for each sample.
    best = max(float(scores[:, 0].max()), float(scores.max()) - math.log(2 * length))
    return best - math.log(max(1, int(held.any(axis).sum())))


def _gain(changes: Tensor, residuals: Residuals) -> Tensor:
    """How much more power each change (n, 1, 1) has than A x, at a typical sample."""
    fitted = power(residuals.fitted)[0]
    seen = fitted > 0
    if not seen.any():
        return fitted.new_ones(())
    return (power(changes)[:, seen] / fitted[seen]).median(1).values.clamp(min=1e-12)[:, None, None]


def _block_sums(values: Tensor, sides: tuple[int, int]) -> Tensor:
    """Over the block of these odd `sides` about each of the values (n, H, W). Sums of whole rows are the quickest."""
    for side in sides:
        values = pad(values, (0, 0, side // 2, side // 2)).unfold(1, side, 1).sum(3).mT.contiguous()
    return values
