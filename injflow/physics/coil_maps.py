"""The coil maps of an MRI scan on any trajectory: first from the centre of k-space, and then from all of it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from injflow.core.batching import grouped, taken
from injflow.core.conjugate_gradients import solve_with_ridge
from injflow.core.tensors import peak_of, per_scan
from injflow.physics import espirit
from injflow.physics.centre import LEAST_CENTRE, central, full_centre
from injflow.physics.linear_model import LinearModel
from injflow.physics.operators.sense import Sense, Sensitivities

# The phase width, the fading, the smoothness and the steps were tried on simulated scans of validation brains, where
# other values scored within 0.1 dB. The rest are round numbers.
_LEAST_LENGTH, _CENTRE = 12, 32
"""The fewest and the most samples that ESPIRiT is given along the centre's longer side. With fewer, as from a few
spokes, the coils' blurred views serve better."""
_PHASE_WIDTH = 12
"""The samples a side whose phase goes into the maps."""
_FADING, _OVERLAPPING = 0.6, 0.9
"""The second map fades in as its eigenvalue rises from one to the other."""
_LEAST_SEAM = 0.05
"""The mean brightness along an edge, over the peak, of an object that crosses it. Simulated wraps had 0.08 or more."""
_WRAPPED_SHARE, _GHOSTED_SHARE = 0.01, 0.05
"""The share of the power that must be ambiguous for a second map, if the object crosses an edge and if not. Real heads
above the second share had ghosts, and lost 0.4 to 0.7 dB with one map."""
_SMOOTHNESS, _RIDGE, _STEPS = 8.0, 0.03, 5
"""A correction to the maps is damped beyond this many cycles across the field of view, with this ridge."""
_CYCLES = 16
"""The most in a correction. The damping leaves 4% there, and acts twice."""
_COARSE = 64
"""One set of maps is smooth, so it is found on a grid of this side at most."""
_ROUNDS, _IMAGE_RIDGE, _IMAGE_STEPS = 3, 0.003, 12
"""Without a prior, the maps and a least-squares image are fitted in turn."""


def first_maps(
    kspace: Tensor, masks: np.ndarray, noise_std: Tensor, sides: tuple[int, ...], most_sets: int = 2
) -> tuple[Tensor, np.ndarray]:
    """Maps (B, P, K, *sides) from a `CalibrationRegion`'s k-space and masks, and how many of the P sets each scan has.

    That is 2 where parts of the image overlap. Scans with centres of one size are taken together.
    """
    count, device = len(kspace), kspace.device
    maps, sets = kspace.new_ones(count, 1, kspace.shape[1], *sides), np.ones(count, int)
    if kspace.shape[1] == 1:
        return maps, sets
    for widths, places in grouped([full_centre(mask, _CENTRE) for mask in masks] * (count // len(masks))).items():
        own, index = taken(kspace, places), torch.tensor(places, device=device)
        if min(widths) < LEAST_CENTRE or max(widths) < _LEAST_LENGTH:
            maps[:, 0].index_copy_(0, index, espirit.unit(espirit.blurred_views(own, widths, sides)))
            continue
        projector = espirit.projector(central(own, widths), taken(noise_std, places))
        first, overlap = _one_set(projector, own, widths, sides)
        maps[:, 0].index_copy_(0, index, first)
        if most_sets > 1 and len(wrapping := np.flatnonzero(overlap.cpu().numpy())):
            maps = torch.cat([maps, torch.zeros_like(maps)], 1) if maps.shape[1] == 1 else maps
            maps.index_copy_(
                0, taken(index, wrapping), _two_sets(taken(projector, wrapping), taken(own, wrapping), sides)
            )
            sets[places[wrapping]] = 2
    return maps, sets


def _one_set(
    projector: Tensor, kspace: Tensor, centre: tuple[int, int], sides: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """The leading maps (B, K, H, W), and whether each scan needs a second set."""
    widths, coarse = (_PHASE_WIDTH, _PHASE_WIDTH), tuple(min(side, _COARSE) for side in sides)
    (values, maps), views = espirit.eigenmaps(projector, coarse), espirit.blurred_views(kspace, widths, coarse)
    image = espirit.root_sum_of_squares(espirit.blurred_views(kspace, centre, coarse))
    overlap = _overlaps(image, values[:, 1] > _OVERLAPPING)
    rows, columns = (interpolation(*pair, kspace) for pair in zip(sides, coarse, strict=True))
    fine = espirit.unit(rows @ espirit.in_phase(maps[:, 0], views) @ columns.T)
    return espirit.in_phase(fine, espirit.blurred_views(kspace, widths, sides)), overlap


def _overlaps(image: Tensor, ambiguous: Tensor) -> Tensor:
    """Whether each blurred image (B, h, w) wraps round or has ghosts, given where its maps are `ambiguous`.

    A narrow centre or few coils leave a little ambiguity too, but only an object that crosses an edge can wrap.
    """
    power, seen = image.square(), image * ambiguous
    share = (power * ambiguous).sum((1, 2)) / power.sum((1, 2))
    seam = seen[:, 0].minimum(seen[:, -1]).mean(1).maximum(seen[:, :, 0].minimum(seen[:, :, -1]).mean(1))
    crosses = seam > _LEAST_SEAM * image.flatten(1).quantile(0.99, 1)
    return share > torch.where(crosses, _WRAPPED_SHARE, _GHOSTED_SHARE)


def _two_sets(projector: Tensor, kspace: Tensor, sides: tuple[int, ...]) -> Tensor:
    """(B, 2, K, H, W). Where two eigenvalues meet, their vectors turn abruptly, so these are found at every pixel."""
    values, maps = espirit.eigenmaps(projector, sides)
    maps = espirit.in_phase(maps, espirit.blurred_views(kspace, (_PHASE_WIDTH, _PHASE_WIDTH), sides)[:, None])
    rise = ((values[:, 1:] - _FADING) / (_OVERLAPPING - _FADING)).clamp(0, 1)
    return torch.stack([maps[:, 0], maps[:, 1] * rise.square() * (3 - 2 * rise)], 1)


def interpolation(fine: int, coarse: int, like: Tensor) -> Tensor:
    """Keys's cubic interpolation between two grids on one periodic field of view, as a matrix."""
    places = (torch.arange(fine, device=like.device) - fine // 2) * coarse / fine + coarse // 2
    t = ((places[:, None] - torch.arange(coarse, device=like.device) + coarse / 2) % coarse - coarse / 2).abs()
    return torch.where(t <= 1, (1.5 * t - 2.5) * t**2 + 1, (t < 2) * (((2.5 - 0.5 * t) * t - 4) * t + 2)).to(like)


def refined(model: LinearModel, image: Tensor) -> tuple[LinearModel, Tensor]:
    """Add to the maps the smooth correction that best explains what the `image` x leaves of every sample.

    It is W u, for the u that minimises ‖y − F((S + W u) x)‖² + ridge ‖u‖², where F is the sampling and W damps high
    frequencies. The first map is then made a unit vector again, and the image that is returned takes up its length.
    Alternating this with the image's own steps is JSENSE (Ying and Sheng, 2007).
    """
    assert isinstance(model.operator, Sense)
    sampling, coils, x = model.operator.outer, model.operator.inner, image[:, :, None]
    # The ridge is for samples of weight 1, and an image whose peak is 1.
    scale = per_scan((model.weights.amax((1, 2, 3)) * peak_of(image)) ** -2, x)
    (down, rows), (across, columns) = (_waves(side, x) for side in x.shape[-2:])
    damping = (1 + (down[:, None].square() + across.square()) / _SMOOTHNESS**2) ** -2
    conjugates, back = (x.conj() * scale).resolve_conj(), (rows.mH.resolve_conj(), columns.conj_physical())

    def correction(u: Tensor) -> Tensor:
        return rows @ (u * damping) @ columns.T

    def adjoint(views: Tensor) -> Tensor:
        return back[0] @ ((conjugates * views[:, None]) @ back[1]) * damping

    def gram(u: Tensor) -> Tensor:
        views = correction(u).mul_(x)
        return adjoint(sampling.gram(views[:, 0] if views.shape[1] == 1 else views.sum(1)))

    rhs = adjoint(sampling.adjoint(model.data) - sampling.gram(coils.forward(image)))
    maps = coils.maps + correction(solve_with_ridge(gram, rhs, _RIDGE, _STEPS, 0.0).value)
    length = torch.ones_like(image.real)
    length[:, 0] = espirit.root_sum_of_squares(maps[:, 0]).clamp(min=1e-6)
    operator = Sense(sampling, Sensitivities(maps * (1 / length[:, :, None])))
    return replace(model, operator=operator), image * length


def refined_by_least_squares(model: LinearModel) -> LinearModel:
    """`refined`, where no prior gives an image to fit the maps to. One coil's map stays as it is."""
    image = torch.zeros_like(model.backprojection)
    for _ in range(_ROUNDS if model.data.shape[1] > 1 else 0):
        rhs = model.backprojection - model.gram(image) - _IMAGE_RIDGE * image
        model, image = refined(model, image + model.solve(rhs, _IMAGE_RIDGE, _IMAGE_STEPS))
    return model


def _waves(side: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest frequencies (n,), in cycles across the side, and their orthonormal waves (side, n)."""
    most = min(_CYCLES, (side - 1) // 2)
    cycles, places = (torch.arange(*ends, device=like.device).to(like.real) for ends in ((-most, most + 1), (side,)))
    return cycles, torch.exp(2j * torch.pi / side * (places[:, None] * cycles % side)) / side**0.5
