"""Scaling a linear model by f leaves its likelihood as it is, but makes the iteration's ridge count 1/f² times as much.

These choose f for scans whose noise is unlike any in training.
"""

from dataclasses import replace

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
    noise = float(model.noise)
    factor = min(max(_FACTOR, _LEAST_NOISE / noise), _MOST_NOISE / noise)
    return _scaled(model, min(1.0, max(factor, model.shape[-1] / (_SPARSE * views))))


def for_uneven_noise(model: LinearModel, weight: Tensor, y: Tensor) -> LinearModel:
    """With the noise of the bright entries, where photon counts would give it that of the darkest.

    `weight` is 1/σ for each entry. This gained 2.5 dB on a validation brain at 20 photons a pixel.
    """
    weight, size = weight[weight > 0].double(), flat(y)[0, weight > 0].abs().double()
    if weight.min() == weight.max() or not size.any():
        return model
    return _scaled(model, float((size / weight**2).sum() / size.sum() * (weight**4).sum() / (weight**2).sum()) ** 0.5)


def _scaled(model: LinearModel, factor: float) -> LinearModel:
    if factor == 1:
        return model
    return replace(model.weighted(model.noise.new_full((1, 1), factor)), noise=model.noise * factor)
