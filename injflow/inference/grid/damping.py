"""Reweighting a scan's model for the iteration, whose networks were trained on Cartesian MRI with white noise.

The ridge of the iteration's data-consistency step is fixed. Scaling a model by f leaves its likelihood as it is, but
makes that ridge count 1/f² times as much.
"""

from dataclasses import replace

import torch

from injflow.core.tensors import flat
from injflow.inference.prepared import PreparedScans
from injflow.physics.linear_model import OTHER_STEPS, LinearModel
from injflow.physics.operators.base import unweighted

# Chosen on validation brains and a hand, at 8 to 90 views and from 100 photons a ray.
_VIEW_FACTOR = 0.1
_LEAST_NOISE, _MOST_NOISE = 0.004, 0.012
"""The factor on a CT model moves so that the scaled noise lies between these, for an image whose peak is near 1."""
_PIXELS_PER_SPARSE_VIEW = 12
"""With at most one view for this many pixels of the side, a scan needs every step to reach its data: no damping."""


def conditioned(scans: PreparedScans) -> LinearModel:
    """The scans' model, reweighted for its kind of sampling. Cartesian MRI is left as it is."""
    if scans.groups.cartesian:
        return scans.model
    model = replace(scans.model, steps=OTHER_STEPS)
    if scans.groups.name == "views":
        return _for_views(model, model.data.shape[-1])
    if scans.groups.name == "shots":
        return _for_shots(model)
    return _for_uneven_noise(model)


def _for_shots(model: LinearModel) -> LinearModel:
    """Weight the squared residuals by the square root of the density compensation.

    With none, crowded samples, as at the centre of radial spokes, take up the few conjugate-gradient steps. On
    simulated brains both none and all of it lost over 1 dB in some case.
    """
    compensation = model.operator.precondition(model.weights.square())[:, :1]
    where_sparse = compensation.flatten(1).quantile(0.9, 1).view(-1, 1, 1, 1)
    relative = torch.where(compensation > 0, compensation / where_sparse, 1).clamp(max=1)
    return model.weighted(relative**0.25).normalised()


def _for_views(model: LinearModel, views: int) -> LinearModel:
    """Strengthen the ridge for CT. Many noisy views measure every frequency, and a weak ridge lets in all the noise."""
    factor = (_LEAST_NOISE / model.noise).clamp(min=_VIEW_FACTOR).minimum(_MOST_NOISE / model.noise)
    least_factor = model.shape[-1] / (_PIXELS_PER_SPARSE_VIEW * views)
    return model.scaled(factor.clamp(min=least_factor).clamp(max=1))


def _for_uneven_noise(model: LinearModel) -> LinearModel:
    """Scale the model so that its noise level is that of the bright entries.

    With photon counts the darkest entries have the largest weights, and would otherwise set it.
    """
    brightness = flat(unweighted(model.data, model.weights).abs()).double()
    precision = flat(model.weights.expand(model.data.shape)).double().square()
    bright_variance = (brightness / precision.where(precision > 0, 1)).sum(1) / brightness.sum(1)
    factor = (bright_variance * precision.square().sum(1) / precision.sum(1)).sqrt()
    return model.scaled(factor.nan_to_num(1).to(model.noise))
