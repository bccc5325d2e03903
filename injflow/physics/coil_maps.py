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
from injflow.physics.cubic import keys_kernel
from injflow.physics.eigenmaps import eigenmaps, finer, on_coarse_grid
from injflow.physics.linear_model import LinearModel
from injflow.physics.operators.sense import Sense, Sensitivities

# `_PHASE_WIDTH`, `_FADE_START`, `_SMOOTHNESS` and `_STEPS` were chosen on simulated scans of validation brains, where
# other values scored within 0.1 dB. The rest are round numbers.
_LEAST_LENGTH, _CENTRE = 12, 32
"""The fewest and the most samples that ESPIRiT is given along the centre's longer side. With fewer, as from a few
spokes, the low-resolution coil images make better maps."""
_PHASE_WIDTH = 12
"""The width of the centre of k-space, in samples, whose phase goes into the maps."""
_FADE_START, _OVERLAP_EIGENVALUE = 0.6, 0.9
"""The second map fades in as its eigenvalue rises from one to the other."""
_LEAST_OVERLAP = 0.002
"""A second map is used above this share of ambiguous power, as where a head wraps round or has ghosts.

It is the lowest share at which two sets were seen to beat one, on simulated scans of validation brains with and without
ghosts (`benchmarks/map_sets.py`). They won on all 24 above it, by 0.3 dB or more, and tied on those with none."""
_LEAST_AGREEMENT = 0.95
"""A series shares its maps only if they explain this share of what each scan's own do."""
_SMOOTHNESS, _RIDGE, _STEPS = 8.0, 0.03, 5
"""A correction to the maps is damped beyond this many cycles across the field of view, with this ridge."""
_CYCLES = 16
"""The highest frequency in a correction. The damping passes 4% there, and is applied twice."""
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
    maps = kspace.new_ones(count, 1, kspace.shape[1], *sides)
    sets = np.ones(count, int)
    if kspace.shape[1] == 1:
        return maps, sets
    centres = [full_centre(mask, _CENTRE) for mask in masks] * (count // len(masks))
    for widths, rows in grouped(centres).items():
        group = taken(kspace, rows)
        index = torch.tensor(rows, device=device)
        if not _suits_espirit(widths):
            maps[:, 0].index_copy_(0, index, espirit.unit(espirit.blurred_views(group, widths, sides)))
            continue
        projector = espirit.projector(central(group, widths), taken(noise_std, rows))
        found, sets[rows] = _espirit_maps(projector, group, widths, sides, most_sets)
        if found.shape[1] > maps.shape[1]:
            maps = torch.cat([maps, torch.zeros_like(maps)], 1)
        maps[:, : found.shape[1]].index_copy_(0, index, found)
    return maps, sets


def shared_maps(kspace: Tensor, masks: np.ndarray, noise_std: Tensor, own: Tensor, most_sets: int = 2) -> Tensor | None:
    """Maps (1, P, K, H, W) for all the scans of a series, from what `first_maps` takes and their `own` maps.

    They are the eigenvectors of the mean of the scans' projectors, weighted by 1/noise², in the phase of the least
    noisy scan. It is None where no scan has a centre, or where a scan's own maps show that it had other coils.
    """
    sides, masks = own.shape[3:], np.broadcast_to(masks, (len(kspace), *masks.shape[1:]))
    rows = np.flatnonzero([_suits_espirit(full_centre(mask, _CENTRE)) for mask in masks])
    widths = full_centre(np.asarray(masks[rows].all(0)), _CENTRE)
    if kspace.shape[1] == 1 or not len(rows) or not _suits_espirit(widths):
        return None
    kspace, own, noise_std = (taken(part, rows) for part in (kspace, own, noise_std))
    weights = (-2 * noise_std.clamp(min=1e-9).log()).softmax(0)
    projectors = espirit.projector(central(kspace, widths), noise_std)
    projector = (per_scan(weights, projectors) * projectors).sum(0, keepdim=True)
    maps, _ = _espirit_maps(projector, kspace[weights.argmax()][None], widths, sides, most_sets)
    power = espirit.root_sum_of_squares(espirit.blurred_views(kspace, widths, sides)).square()
    explained = (maps.conj() * own[:, :1]).sum(2).abs().square().sum(1)
    return maps if ((power * explained).sum((1, 2)) >= _LEAST_AGREEMENT * power.sum((1, 2))).all() else None


def _suits_espirit(centre: tuple[int, int]) -> bool:
    return min(centre) >= LEAST_CENTRE and max(centre) >= _LEAST_LENGTH


def _espirit_maps(
    projector: Tensor, kspace: Tensor, centre: tuple[int, int], sides: tuple[int, ...], most_sets: int
) -> tuple[Tensor, np.ndarray]:
    """What `first_maps` gives, for scans with one size of `centre`."""
    values, vectors = eigenmaps(projector, tuple(min(side, _COARSE) for side in sides))
    leading, overlap = _one_set(values, vectors, kspace, centre, sides)
    if most_sets == 1 or not (wraps := overlap.cpu().numpy()).any():
        return leading[:, None], np.ones(len(kspace), int)
    rows = np.flatnonzero(wraps)
    both = _two_sets(*(taken(part, rows) for part in (projector, values, vectors, kspace)), sides=sides)
    maps = torch.stack([leading, torch.zeros_like(leading)], 1)
    return maps.index_copy_(0, torch.tensor(rows, device=maps.device), both), 1 + wraps


def _one_set(
    eigenvalues: Tensor, maps: Tensor, kspace: Tensor, centre: tuple[int, int], sides: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """The leading maps (B, K, H, W) from a coarse grid's `eigenmaps`, and whether each scan needs a second set."""
    widths = _PHASE_WIDTH, _PHASE_WIDTH
    coarse = maps.shape[3:]
    image = espirit.root_sum_of_squares(espirit.blurred_views(kspace, centre, coarse))
    overlap = _overlap(image, eigenvalues[:, 1] > _OVERLAP_EIGENVALUE) > _LEAST_OVERLAP
    # An eigenvector's phase is arbitrary, so it is made smooth before the maps are interpolated.
    smooth = espirit.in_phase(maps[:, 0], espirit.blurred_views(kspace, widths, coarse))
    fine = espirit.unit(interpolated(smooth, sides))
    return espirit.in_phase(fine, espirit.blurred_views(kspace, widths, sides)), overlap


def _overlap(image: Tensor, ambiguous: Tensor) -> Tensor:
    """The share (B,) of each blurred image's power (B, h, w) that lies where its maps are `ambiguous`."""
    power = image.square()
    return (power * ambiguous).sum((1, 2)) / power.sum((1, 2))


def _two_sets(projector: Tensor, values: Tensor, vectors: Tensor, kspace: Tensor, *, sides: tuple[int, ...]) -> Tensor:
    """Maps (B, 2, K, H, W) from a coarse grid's `eigenmaps`, which turn too abruptly to be interpolated."""
    eigenvalues, maps = finer(projector, values, vectors, sides)
    maps = espirit.in_phase(maps, espirit.blurred_views(kspace, (_PHASE_WIDTH, _PHASE_WIDTH), sides)[:, None])
    rise = ((eigenvalues[:, 1:] - _FADE_START) / (_OVERLAP_EIGENVALUE - _FADE_START)).clamp(0, 1)
    return torch.stack([maps[:, 0], maps[:, 1] * rise.square() * (3 - 2 * rise)], 1)


def interpolated(maps: Tensor, sides: tuple[int, ...]) -> Tensor:
    """Maps (…, h, w) on a grid of these sides, over the same field of view."""
    rows, columns = (_interpolation(*pair, maps) for pair in zip(sides, maps.shape[-2:], strict=True))
    return rows @ maps @ columns.T


def _interpolation(fine: int, coarse: int, like: Tensor) -> Tensor:
    """Keys's cubic interpolation between two grids on one periodic field of view, as a matrix."""
    distances = on_coarse_grid(fine, coarse, like)[:, None] - torch.arange(coarse, device=like.device)
    periodic_distances = (distances + coarse / 2) % coarse - coarse / 2
    return keys_kernel(periodic_distances).to(like)


def refined(model: LinearModel, image: Tensor) -> tuple[LinearModel, Tensor]:
    """Add to the maps S the smooth correction that best explains the residual of the `image` x.

    It is W u, for the u that minimises ‖y − F((S + W u) x)‖² + ridge ‖u‖², where F is the sampling and W damps high
    frequencies. The first map is then scaled to unit length, and the image that is returned is scaled to match.
    Alternating this with the image's own steps is JSENSE (Ying and Sheng, 2007). Scans that share their maps share u.
    """
    assert isinstance(model.operator, Sense)
    sampling, coils = model.operator.outer, model.operator.inner
    x = image[:, :, None]
    # The ridge is for samples of weight 1, and an image whose peak is 1.
    scale = per_scan((model.weights.amax((1, 2, 3)) * peak_of(image)) ** -2, x)
    (row_cycles, rows), (column_cycles, columns) = (_hartley_basis(side, x.real) for side in x.shape[-2:])
    damping = (1 + (row_cycles[:, None].square() + column_cycles.square()) / _SMOOTHNESS**2) ** -2
    is_shared = len(coils.maps) < len(image)
    x_conjugate = (x.conj() * scale).resolve_conj()
    columns = columns.to(x)

    def correction(u: Tensor) -> Tensor:
        return _by_real(rows, (u * damping) @ columns.T)

    def adjoint(coil_images: Tensor) -> Tensor:
        products = x_conjugate * coil_images[:, None]
        products = products.mean(0, keepdim=True) if is_shared else products
        return _by_real(rows.T, products) @ columns * damping

    def gram(u: Tensor) -> Tensor:
        by_set = correction(u) * x if is_shared else correction(u).mul_(x)
        return adjoint(sampling.gram(by_set[:, 0] if by_set.shape[1] == 1 else by_set.sum(1)))

    rhs = adjoint(sampling.adjoint(model.data) - sampling.gram(coils.forward(image)))
    maps = coils.maps + correction(solve_with_ridge(gram, rhs, _RIDGE, _STEPS, 0.0).value)
    length = torch.ones_like(image.real[: len(maps)])
    length[:, 0] = espirit.root_sum_of_squares(maps[:, 0]).clamp(min=1e-6)
    operator = Sense(sampling, Sensitivities(maps * (1 / length[:, :, None])))
    return replace(model, operator=operator), image * length


def refined_by_least_squares(model: LinearModel) -> LinearModel:
    """JSENSE with no prior: alternate least-squares steps for the image with `refined`. One coil's map is kept."""
    image = torch.zeros_like(model.backprojection)
    for _ in range(_ROUNDS if model.data.shape[1] > 1 else 0):
        rhs = model.backprojection - model.gram(image) - _IMAGE_RIDGE * image
        model, image = refined(model, image + model.solve(rhs, _IMAGE_RIDGE, _IMAGE_STEPS))
    return model


def _by_real(matrix: Tensor, values: Tensor) -> Tensor:
    """A real `matrix` times complex `values`, in half the multiplications of a complex product."""
    parts = torch.view_as_real(values).flatten(-2)
    product = matrix.expand(*parts.shape[:-2], -1, -1) @ parts
    return torch.view_as_complex(product.unflatten(-1, (-1, 2)))


def _hartley_basis(side: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest frequencies (n,), in cycles across the side, and real orthonormal waves (side, n) that span them."""
    highest = min(_CYCLES, (side - 1) // 2)
    cycles = torch.arange(-highest, highest + 1, device=like.device).to(like)
    positions = torch.arange(side, device=like.device).to(like)
    angles = 2 * torch.pi / side * (positions[:, None] * cycles % side)
    return cycles, (angles.cos() + angles.sin()) / side**0.5
