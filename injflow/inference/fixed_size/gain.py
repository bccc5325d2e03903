"""The scale between a scan in a scanner's units and the prior's images."""

import torch
from torch import Tensor

from injflow.core.batching import in_batches
from injflow.core.errors import InputError
from injflow.core.tensors import flat, per_scan
from injflow.inference.fixed_size.synthetic import held_out_images
from injflow.model.prior import Prior
from injflow.physics.operators.base import LinearOperator

_IMAGES = 16
"""Held-out images whose median brightness is taken. A round number, with no recorded tuning."""


def brightness(physics: LinearOperator, y: Tensor) -> Tensor:
    """Σx²/Σ|x| of each naive reconstruction: the object's usual intensity, however much of the field it fills.

    A likelihood would weigh fine detail most, and so take a sharper scan for a brighter one.
    """
    images = physics.naive(y).flatten(1).double()
    values = (images.square().sum(1) / images.abs().sum(1)).to(y.real.dtype)
    return values.nan_to_num(0)


def estimate_gains(prior: Prior, physics: LinearOperator, y: Tensor) -> Tensor:
    """The positive factors (B,) on A that give the scans the held-out images' median brightness. A blank one gets 1."""
    images = prior.flow.to_units(held_out_images(prior)[:_IMAGES])
    if physics.scans == 1:
        usual = in_batches(lambda batch: brightness(physics, physics.forward(batch)), images, prior.batch_size).median()
    else:
        usual = torch.stack([brightness(physics, physics.forward(image)) for image in images.split(1)]).median(0).values
    if not (usual > 0).all():
        raise InputError("the gain cannot be estimated, since the operator shows the prior's images as blank.")
    # Iterative pseudo-inverses stop at absolute tolerances, so they must not see the scanner's units.
    peak = flat(y.abs()).amax(1)
    scaled = y / per_scan(peak.clamp(min=1e-30), y)
    return torch.where(peak > 0, peak * brightness(physics, scaled) / usual, 1)
