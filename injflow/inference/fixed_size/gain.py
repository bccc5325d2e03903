"""The scale between a scan in a scanner's units and the prior's images."""

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from injflow.core.errors import InputError
from injflow.inference.fixed_size.synthetic import held_out_images
from injflow.model.prior import Prior
from injflow.physics.adapters import naive_reconstruction

_IMAGES = 16
"""Held-out images whose median brightness is taken. A round number, with no recorded tuning."""


def usual_brightness(prior: Prior, physics: LinearPhysics) -> Tensor:
    """The median brightness of the held-out images, as this operator shows them."""
    images = prior.flow.to_units(held_out_images(prior)[:_IMAGES])
    return torch.cat([brightness(physics, physics.A(batch)) for batch in images.split(prior.batch_size)]).median()


def brightness(physics: LinearPhysics, y: Tensor) -> Tensor:
    """Σx²/Σ|x| of each naive reconstruction: the object's usual intensity, however much of the field it fills.

    A likelihood would weigh fine detail most, and so take a sharper scan for a brighter one.
    """
    images = naive_reconstruction(physics, y).flatten(1).double()
    values = (images.square().sum(1) / images.abs().sum(1)).to(y.real.dtype)
    return values.nan_to_num(0)


def estimate_gain(physics: LinearPhysics, y: Tensor, usual: Tensor) -> Tensor:
    """The positive factor on A that gives one scan (1, …) the usual brightness. A blank scan gets 1."""
    if not usual > 0:
        raise InputError("the gain cannot be estimated, since the operator shows the prior's images as blank.")
    # Iterative pseudo-inverses stop at absolute tolerances, so they must not see the scanner's units.
    size = y.abs().max()
    return torch.where(size > 0, size * brightness(physics, y / size.clamp(min=1e-30))[0] / usual, 1)
