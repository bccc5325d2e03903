"""The scale between a scan in a scanner's units and the prior's images."""

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from injflow.core.batching import in_batches
from injflow.core.errors import InputError
from injflow.inference.fixed_size.synthetic import held_out_images
from injflow.model.prior import Prior
from injflow.physics.adapters import flat, naive_reconstruction, repeated

_IMAGES = 16
"""Held-out images whose median brightness is taken. A round number, with no recorded tuning."""


def brightness(physics: LinearPhysics, y: Tensor) -> Tensor:
    """Σx²/Σ|x| of each naive reconstruction: the object's usual intensity, however much of the field it fills.

    A likelihood would weigh fine detail most, and so take a sharper scan for a brighter one.
    """
    images = naive_reconstruction(physics, y).flatten(1).double()
    values = (images.square().sum(1) / images.abs().sum(1)).to(y.real.dtype)
    return values.nan_to_num(0)


def estimate_gains(prior: Prior, physics: LinearPhysics, y: Tensor, own: bool) -> Tensor:
    """The positive factors (B,) on A that give the scans the held-out images' median brightness. A blank scan gets 1.

    With `own`, `physics` has a row for each scan.
    """
    images, count = prior.flow.to_units(held_out_images(prior)[:_IMAGES]), len(y) if own else 1

    def seen(batch: Tensor) -> Tensor:
        each = repeated(physics, len(batch), count)
        return brightness(each, each.A(batch.repeat(count, 1, 1, 1))).view(count, -1).T

    usual = in_batches(seen, images, max(1, prior.batch_size // count)).median(0).values
    if not (usual > 0).all():
        raise InputError("the gain cannot be estimated, since the operator shows the prior's images as blank.")
    # Iterative pseudo-inverses stop at absolute tolerances, so they must not see the scanner's units.
    size = flat(y.abs()).amax(1)
    scaled = y / size.clamp(min=1e-30).view(-1, *[1] * (y.ndim - 1))
    return torch.where(size > 0, size * brightness(physics, scaled) / usual, 1)
