"""Scaling a linear model by f leaves its likelihood as it is, but makes the iteration's ridge count 1/f² times as much.

These choose f for scans whose noise is unlike any in training.
"""

from torch import Tensor

from injflow.physics.adapters import flat
from injflow.physics.linear_model import LinearModel

# Chosen on validation brains and a hand, at 8 to 90 views and from 100 photons a ray.
_FACTOR = 0.1
_LEAST_NOISE, _MOST_NOISE = 0.004, 0.012
"""What the factor may bring the noise to, where the image's peak is near 1."""
_SPARSE = 12
"""With one view for this many pixels of the side, or fewer, a scan needs every step to reach its data."""


def for_views(model: LinearModel, views: int) -> LinearModel:
    """Many noisy views fix every frequency, though poorly, and the usual ridge lets all of that noise in.

    At 100 photons a ray this gained 7 and 17 dB.
    """
    factor = (_LEAST_NOISE / model.noise).clamp(min=_FACTOR).minimum(_MOST_NOISE / model.noise)
    return _scaled(model, factor.clamp(min=model.shape[-1] / (_SPARSE * views)).clamp(max=1))


def for_uneven_noise(model: LinearModel, weight: Tensor, y: Tensor) -> LinearModel:
    """With the noise of the bright entries, where photon counts would give it that of the darkest.

    `weight` (B, M) is 1/σ for each entry. This gained 2.5 dB on a validation brain at 20 photons a pixel.
    """
    size, power = flat(y).abs().double() * (weight > 0), weight.double().square()
    bright = (size / power.where(weight > 0, 1)).sum(1) / size.sum(1)
    return _scaled(model, (bright * power.square().sum(1) / power.sum(1)).sqrt().nan_to_num(1).to(model.noise))


def _scaled(model: LinearModel, factor: Tensor) -> LinearModel:
    return model.weighted(factor[:, None]).with_noise(model.noise * factor)
