"""Fitting a scan's model to the iteration, whose networks were trained on Cartesian MRI with white noise.

Scaling a model by f leaves its likelihood as it is, but makes the iteration's ridge count 1/f² times as much.
"""

from dataclasses import replace

import torch

from injflow.core.tensors import flat
from injflow.inference.prepared import PreparedScans
from injflow.physics.linear_model import OTHER_STEPS, LinearModel
from injflow.physics.operators.base import unweighted

# Chosen on validation brains and a hand, at 8 to 90 views and from 100 photons a ray.
_FACTOR = 0.1
_LEAST_NOISE, _MOST_NOISE = 0.004, 0.012
"""What the factor may bring the noise to, where the image's peak is near 1."""
_SPARSE = 12
"""With one view for this many pixels of the side, or fewer, a scan needs every step to reach its data."""


def conditioned(scans: PreparedScans) -> LinearModel:
    """The scans' model, as the iteration takes it."""
    if scans.groups.cartesian:
        return scans.model
    model = replace(scans.model, steps=OTHER_STEPS)
    if scans.groups.name == "views":
        return _for_views(model, model.data.shape[-1])
    return _for_shots(model) if scans.groups.name == "shots" else _for_uneven_noise(model)


def _for_shots(model: LinearModel) -> LinearModel:
    """Where samples crowd, as at the centre of radial spokes, they would leave the few steps no time for the rest.

    Half of the density compensation scored between none and all on simulated brains, where each lost over 1 dB once.
    """
    density = model.operator.precondition(model.weights.square())[:, :1]
    sparse = density.flatten(1).quantile(0.9, 1).view(-1, 1, 1, 1)
    return model.weighted(torch.where(density > 0, density / sparse, 1).clamp(max=1) ** 0.25).normalised()


def _for_views(model: LinearModel, views: int) -> LinearModel:
    """Many noisy views fix every frequency, though poorly, and the usual ridge lets all of that noise in.

    At 100 photons a ray this gained 7 and 17 dB.
    """
    factor = (_LEAST_NOISE / model.noise).clamp(min=_FACTOR).minimum(_MOST_NOISE / model.noise)
    return model.scaled(factor.clamp(min=model.shape[-1] / (_SPARSE * views)).clamp(max=1))


def _for_uneven_noise(model: LinearModel) -> LinearModel:
    """With the noise of the bright entries, where photon counts would give it that of the darkest.

    This gained 2.5 dB on a validation brain at 20 photons a pixel.
    """
    size = flat(unweighted(model.data, model.weights).abs()).double()
    power = flat(model.weights.expand(model.data.shape)).double().square()
    bright = (size / power.where(power > 0, 1)).sum(1) / size.sum(1)
    return model.scaled((bright * power.square().sum(1) / power.sum(1)).sqrt().nan_to_num(1).to(model.noise))
