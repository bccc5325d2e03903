"""Making any scan's model as easy to solve as Cartesian MRI's, whose AᴴA is nearly a projection.

CT and radial spokes crowd the centre of the spectrum, by a factor that grows with the image's side, and photon counts
give some samples far more weight than others. A few conjugate-gradient steps would be spent on those alone.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from injflow.core.noise_table import normal_rows
from injflow.core.tensors import flat, per_scan
from injflow.physics.linear_model import OTHER_STEPS, LinearModel
from injflow.physics.operators.base import unweighted

_MOST_WEIGHT = 3.0
"""Over that of a typical sample of the object. A sample with more, such as a ray through air, is taken to be noisier
than it is, which can only widen the posterior. A round number, not tuned."""


def conditioned(model: LinearModel) -> LinearModel:
    """The model with a circulant preconditioner, scaled so that AᴴA's typical eigenvalue on the object is 1.

    Its `noise` is then about that which a measured frequency brings into the image, whatever the image's size.
    """
    if model.weights.shape[1:].numel() == 1:
        rings, eigenvalue = _spectrum(model)
        on_object = eigenvalue
    else:
        relative = unweighted(_typical_weight(model), model.weights)
        on_object = _spectrum(model.weighted(relative))[1]
        model = model.weighted((_MOST_WEIGHT * relative).clamp(max=1))
        rings, eigenvalue = _spectrum(model)
    # Undoing all the crowding would amplify the projector's moiré. On chest CT, its square root converged soonest.
    crowding = (rings / per_scan(eigenvalue, rings)).clamp(min=1)
    spectrum = crowding.sqrt() * per_scan(eigenvalue / on_object, rings)
    return replace(model.scaled(on_object.rsqrt()), steps=OTHER_STEPS, spectrum=spectrum)


def _typical_weight(model: LinearModel) -> Tensor:
    """The geometric mean of each scan's weights, in which a sample counts by its magnitude. It broadcasts to them."""
    magnitude = (unweighted(model.data, model.weights).abs() + 1e-12) * model.measured
    log_weights = model.weights.where(model.measured, 1).log()
    return per_scan(flat(magnitude * log_weights).sum(1) / flat(magnitude).sum(1), magnitude).exp()


def _spectrum(model: LinearModel) -> tuple[Tensor, Tensor]:
    """The mean of G = AᴴA's diagonal on each ring of frequencies, as (B, 1, H, W), and G's typical eigenvalue (B,).

    Both come from the response to one probe with a flat spectrum (Hutchinson's estimate). The eigenvalue is
    tr GMG/tr MG, where M undoes the crowding so that the few central frequencies do not rule it.
    """
    like = model.noise
    white = normal_rows(like.new_zeros(1, dtype=torch.long), math.prod(model.shape), like)
    probe = torch.fft.fft2(white.view(1, *model.shape)).sgn()
    image = torch.fft.ifft2(probe).real.to(probe.dtype)
    response = torch.fft.fft2(model.gram(image.expand(len(like), -1, -1, -1)))
    diagonal = (response * probe.conj()).real.mean(1).flatten(1)
    power = response.abs().square().mean(1).flatten(1)

    sides = model.shape[1:]
    down, across = (torch.fft.fftfreq(side, device=like.device) for side in sides)
    ring = (torch.hypot(down[:, None], across) * min(sides)).round().long().flatten()
    totals = like.new_zeros(len(like) + 1, math.ceil(min(sides) * 0.71) + 1)
    totals.index_add_(1, ring, torch.cat([diagonal, torch.ones_like(diagonal[:1])]))
    # Crowding only grows towards the centre, where rings are small and their means are noisy.
    means = (totals[:-1] / totals[-1].clamp(min=1)).flip(1).cummax(1).values.flip(1)
    rings = means.index_select(1, ring).maximum(diagonal.mean(1, keepdim=True))
    return rings.view(-1, 1, *sides), (power / rings).sum(1) / (diagonal / rings).sum(1)
