"""The sensitivity maps of a raw scan: first from the centre of k-space, and then from all of it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from injflow.inference.grid.iteration import State
from injflow.inference.grid.prepared import grouped, taken
from injflow.inference.linear.conjugate_gradients import SmallResidual, conjugate_gradients
from injflow.physics import espirit
from injflow.physics.adapters import flat
from injflow.physics.centre import central, full_centre
from injflow.physics.linear_model import per_scan
from injflow.physics.sense import Sense

# The phase width, the fading, the smoothness and the steps were tried on simulated scans of validation brains, where
# other values scored within 0.1 dB. The rest are round numbers.
_LEAST_CENTRE, _CENTRE = 6, 32
"""The fewest samples a side for which ESPIRiT has patches of two, and the most that it is given."""
_PHASE_WIDTH = 12
"""The samples a side whose phase goes into the maps."""
_FADING, _OVERLAPPING = 0.6, 0.9
"""The second map fades in as its eigenvalue rises from one to the other."""
_LEAST_OVERLAP = 0.01
"""The share of the image's power that must lie where parts overlap, for a second map to be used."""
_SMOOTHNESS, _RIDGE, _STEPS = 8.0, 0.03, 5
"""A correction to the maps is damped beyond this many cycles across the field of view, with this ridge."""
_CYCLES = 16
"""The most in a correction. The damping leaves 4% there, and acts twice."""
_COARSE = 64
"""One set of maps is smooth, so it is found on a grid of this side at most."""


def has_centre(mask: np.ndarray) -> bool:
    """Whether enough of the middle of the mask (H, W) is sampled in full to find the coils' maps from."""
    return min(full_centre(mask, _LEAST_CENTRE)) == _LEAST_CENTRE


def first_maps(kspace: Tensor, masks: np.ndarray, noise_std: Tensor) -> tuple[Tensor, np.ndarray]:
    """Maps (B, P, K, H, W) from centred k-space (B, K, H, W), and how many of the P sets each scan has.

    That is 2 where the object wraps round the field of view. Scans with centres of one size are taken together.
    """
    count, device = len(kspace), kspace.device
    maps, sets = torch.ones_like(kspace)[:, None], np.ones(count, int)
    if kspace.shape[1] == 1:
        return maps, sets
    centres = [(full_centre(mask, _CENTRE), has_centre(mask)) for mask in masks] * (count // len(masks))
    for (widths, enough), places in grouped(centres).items():
        own, index = taken(kspace, places), torch.tensor(places, device=device)
        if not enough:
            maps[:, 0].index_copy_(0, index, espirit.unit(espirit.blurred_views(own, widths)))
            continue
        projector = espirit.projector(central(own, widths), taken(noise_std, places))
        first, overlap = _one_set(projector, own)
        maps[:, 0].index_copy_(0, index, first)
        if len(wrapping := np.flatnonzero(overlap.cpu().numpy())):
            maps = torch.cat([maps, torch.zeros_like(maps)], 1) if maps.shape[1] == 1 else maps
            maps.index_copy_(0, taken(index, wrapping), _two_sets(taken(projector, wrapping), taken(own, wrapping)))
            sets[places[wrapping]] = 2
    return maps, sets


def _one_set(projector: Tensor, kspace: Tensor) -> tuple[Tensor, Tensor]:
    """The leading maps (B, K, H, W), and whether each object overlaps itself."""
    sides, widths = kspace.shape[2:], (_PHASE_WIDTH, _PHASE_WIDTH)
    coarse = central(kspace, tuple(min(side, _COARSE) for side in sides))
    (values, maps), views = espirit.eigenmaps(projector, coarse.shape[2:]), espirit.blurred_views(coarse, widths)
    power = espirit.root_sum_of_squares(views).square()
    overlap = (power * (values[:, 1] > _OVERLAPPING)).sum((1, 2)) > _LEAST_OVERLAP * power.sum((1, 2))
    rows, columns = (_interpolation(*pair, kspace) for pair in zip(sides, coarse.shape[2:], strict=True))
    fine = espirit.unit(rows @ espirit.in_phase(maps[:, 0], views) @ columns.T)
    return espirit.in_phase(fine, espirit.blurred_views(kspace, widths)), overlap


def _two_sets(projector: Tensor, kspace: Tensor) -> Tensor:
    """(B, 2, K, H, W). Where two eigenvalues meet, their vectors turn abruptly, so these are found at every pixel."""
    values, maps = espirit.eigenmaps(projector, kspace.shape[2:])
    maps = espirit.in_phase(maps, espirit.blurred_views(kspace, (_PHASE_WIDTH, _PHASE_WIDTH))[:, None])
    rise = ((values[:, 1:] - _FADING) / (_OVERLAPPING - _FADING)).clamp(0, 1)
    return torch.stack([maps[:, 0], maps[:, 1] * rise.square() * (3 - 2 * rise)], 1)


def _interpolation(fine: int, coarse: int, like: Tensor) -> Tensor:
    """Keys's cubic interpolation between two grids on one periodic field of view, as a matrix."""
    places = (torch.arange(fine, device=like.device) - fine // 2) * coarse / fine + coarse // 2
    t = ((places[:, None] - torch.arange(coarse, device=like.device) + coarse / 2) % coarse - coarse / 2).abs()
    return torch.where(t <= 1, (1.5 * t - 2.5) * t**2 + 1, (t < 2) * (((2.5 - 0.5 * t) * t - 4) * t + 2)).to(like)


def refined(model: Sense, state: State) -> tuple[Sense, State]:
    """Add to the maps the smooth correction that best explains what the estimate leaves of every sample.

    It is W u, for the u that minimises ‖y − M F((S + W u) x)‖² + ridge ‖u‖², where W damps high frequencies. The
    first map is then made a unit vector again, and the estimate takes up its length.
    """
    x, power = state.estimate[:, :, None], per_scan(model.weights.amax((1, 2, 3)) ** -2, model.data)
    (down, rows), (across, columns) = (_waves(side, x) for side in x.shape[-2:])
    damping = (1 + (down[:, None].square() + across.square()) / _SMOOTHNESS**2) ** -2
    conjugates, back = (x.conj() * power[:, None]).resolve_conj(), (rows.mH.resolve_conj(), columns.conj_physical())

    def correction(u: Tensor) -> Tensor:
        return rows @ (torch.view_as_complex(u.view(*model.maps.shape[:3], *damping.shape, 2)) * damping) @ columns.T

    def adjoint(views: Tensor) -> Tensor:
        return flat(back[0] @ ((conjugates * views[:, None]) @ back[1]) * damping)

    def matrix(u: Tensor) -> Tensor:
        views = correction(u).mul_(x)
        return adjoint(model.filtered(views[:, 0] if views.shape[1] == 1 else views.sum(1))) + _RIDGE * u

    rhs = adjoint(
        torch.fft.ifft2(model.data * model.weights, norm="ortho") - model.filtered(model.views(state.estimate))
    )
    maps = model.maps + correction(conjugate_gradients(matrix, rhs, SmallResidual(0.0), _STEPS).value)
    length = torch.ones_like(state.estimate.real)
    length[:, 0] = espirit.root_sum_of_squares(maps[:, 0]).clamp(min=1e-6)
    return replace(model, maps=maps * (1 / length[:, :, None])), replace(state, estimate=state.estimate * length)


def _waves(side: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest frequencies (n,), in cycles across the side, and their orthonormal waves (side, n)."""
    most = min(_CYCLES, (side - 1) // 2)
    cycles, places = (torch.arange(*ends, device=like.device).to(like.real) for ends in ((-most, most + 1), (side,)))
    return cycles, torch.exp(2j * torch.pi / side * (places[:, None] * cycles % side)) / side**0.5
