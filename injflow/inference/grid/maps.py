"""The sensitivity maps of a raw scan: first from the centre of k-space, and then from all of it."""

from dataclasses import replace

import torch
from torch import Tensor

from injflow.inference.grid.iteration import State
from injflow.inference.linear.conjugate_gradients import SmallResidual, conjugate_gradients
from injflow.physics import espirit
from injflow.physics.adapters import flat
from injflow.physics.linear_model import Sense

# The phase width, the fading and the smoothness were tried on simulated scans of validation brains, where other
# values scored within 0.1 dB. The rest are round numbers.
_LEAST_CENTRE, _CENTRE = 6, 32
"""The fewest samples a side for which ESPIRiT has patches of two, and the most that it is given."""
_PHASE_WIDTH = 12
"""The samples a side whose phase goes into the maps."""
_FADING, _OVERLAPPING = 0.6, 0.9
"""The second map fades in as its eigenvalue rises from one to the other."""
_LEAST_OVERLAP = 0.01
"""The share of the image's power that must lie where parts overlap, for a second map to be used."""
_SMOOTHNESS, _RIDGE, _STEPS = 8.0, 0.03, 8
"""A correction to the maps is damped beyond this many cycles across the field of view, with this ridge."""


def has_centre(mask: Tensor) -> bool:
    """Whether enough of the middle of the mask (H, W) is sampled in full to find the coils' maps from."""
    return min(espirit.full_centre(mask, _LEAST_CENTRE)) == _LEAST_CENTRE


def first_maps(kspace: Tensor, mask: Tensor, noise_std: float) -> Tensor:
    """Maps (P, K, H, W) from centred k-space (K, H, W). P is 2 where the object wraps round the field of view."""
    if len(kspace) == 1:
        return torch.ones_like(kspace)[None]
    widths = espirit.full_centre(mask, _CENTRE)
    if not has_centre(mask) or not kspace.any():
        return espirit.unit(espirit.blurred_views(kspace, widths))[None]
    values, maps = espirit.espirit(espirit.central(kspace, widths), kspace.shape[1:], noise_std)
    views = espirit.blurred_views(kspace, (_PHASE_WIDTH, _PHASE_WIDTH))
    maps, power = espirit.in_phase(maps, views), espirit.root_sum_of_squares(views).square()
    if (power * (values[1] > _OVERLAPPING)).sum() < _LEAST_OVERLAP * power.sum():
        return maps[:1]
    rise = ((values[1] - _FADING) / (_OVERLAPPING - _FADING)).clamp(0, 1)
    return torch.stack([maps[0], maps[1] * rise.square() * (3 - 2 * rise)])


def refined(model: Sense, state: State) -> tuple[Sense, State]:
    """Add to the maps the smooth correction that best explains what the estimate leaves of every sample.

    It is W u, for the u that minimises ‖y − M F((S + W u) x)‖² + ridge ‖u‖², where W damps high frequencies. The
    first map is then made a unit vector again, and the estimate takes up its length.
    """
    x, gain = state.estimate[:, :, None], model.weights.max()
    rows, columns = (torch.fft.fftfreq(side, 1 / side, device=x.device) for side in x.shape[-2:])
    damping = (1 + (rows[:, None].square() + columns.square()) / _SMOOTHNESS**2) ** -2

    def correction(u: Tensor) -> Tensor:
        return torch.fft.ifft2(torch.view_as_complex(u.view(*model.maps.shape, 2)) * damping, norm="ortho")

    def adjoint(residual: Tensor) -> Tensor:
        views = torch.fft.ifft2(residual, norm="ortho")
        return flat(torch.fft.fft2(x.conj() * views[:, None], norm="ortho") * damping)

    def matrix(u: Tensor) -> Tensor:
        return adjoint(torch.fft.fft2((correction(u) * x).sum(1), norm="ortho") * model.measured) + _RIDGE * u

    rhs = adjoint((model.data - model.forward(state.estimate)) / gain)
    maps = model.maps + correction(conjugate_gradients(matrix, rhs, SmallResidual(0.0), _STEPS).value)
    length = torch.ones_like(state.estimate.real)
    length[:, 0] = espirit.root_sum_of_squares(maps[:, 0]).clamp(min=1e-6)
    return replace(model, maps=maps / length[:, :, None]), replace(state, estimate=state.estimate * length)
