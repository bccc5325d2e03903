"""The corrections that a stored prior of format 3 needs to reconstruct as it did, and so for its calibrations to hold.

Its networks were trained on Cartesian MRI with white noise, and with a fixed ridge. Scaling a model by f leaves its
likelihood as it is, but makes that ridge count 1/f² times as much. The numbers come with the prior when it is read.
"""

from dataclasses import replace

import torch
from pyro.distributions import Normal
from torch import Tensor

from injflow.core.architecture import Corrections
from injflow.core.tensors import flat
from injflow.inference.grid.gaussian import LocalGaussian
from injflow.inference.grid.scales import Priors
from injflow.inference.prepared import PreparedScans
from injflow.model.grid.frame import blurred
from injflow.physics.linear_model import OTHER_STEPS, LinearModel
from injflow.physics.operators.base import unweighted


def damped(scans: PreparedScans, numbers: Corrections) -> LinearModel:
    """The model of scans that are not Cartesian, reweighted for their kind of sampling."""
    model = replace(scans.model, steps=OTHER_STEPS)
    if scans.groups.name == "views":
        return _for_views(model, numbers)
    if scans.groups.name == "shots":
        return _for_shots(model, numbers.density_power)
    return _for_uneven_noise(model)


def priors(numbers: Corrections) -> Priors:
    """For the scales' fit, which takes the held-back measurements to be typical."""
    return Priors(Normal(0.0, numbers.scale_spread), 0)


def widened(gaussian: LocalGaussian, numbers: Corrections) -> LocalGaussian:
    """With more variance on whole features, and less on single coefficients."""
    assert gaussian.share is not None
    scales = [numbers.scale_factor * band for band in gaussian.scales]
    return replace(gaussian, scales=scales, share=numbers.share_factor * gaussian.share)


def centred(gaussian: LocalGaussian, estimate: Tensor, numbers: Corrections) -> Tensor:
    """The estimate, with its broader features moved to the mean of the Gaussian given the data."""
    shift = blurred(gaussian.nearest(estimate) - estimate, numbers.shift_blur)
    return estimate + (shift.real if gaussian.model.real else shift)


def _for_shots(model: LinearModel, power: float) -> LinearModel:
    """Weight the samples by a power of the density compensation."""
    compensation = model.operator.precondition(model.weights.square())[:, :1]
    where_sparse = compensation.flatten(1).quantile(0.9, 1).view(-1, 1, 1, 1)
    relative = torch.where(compensation > 0, compensation / where_sparse, 1).clamp(max=1)
    return model.weighted(relative**power).normalised()


def _for_views(model: LinearModel, numbers: Corrections) -> LinearModel:
    """Strengthen the ridge for CT, unless the views are few, and bring the noise into the range of training."""
    factor = (numbers.least_noise / model.noise).clamp(min=numbers.view_factor)
    factor = factor.minimum(numbers.most_noise / model.noise)
    least_factor = model.shape[-1] / (numbers.pixels_per_sparse_view * model.data.shape[-1])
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
