"""Random operators to train with.

Cartesian MRI, masks, blur and random sensing share one form, w·F(S x), for maps S (K, H, W) and weights w (H, W) on
the plain FFT. CT and other trajectories use the operators that reconstruct users' scans.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from injflow.physics.espirit import unit
from injflow.physics.operators.radon import Radon
from injflow.physics.projection.geometry import Geometry
from injflow.training.grid.chance import Sides, field, frequencies, happens, log_uniform, one_of, uniform

_VIEWS_PER_PIXEL = (0.08, 0.11, 0.15, 0.2, 0.28, 0.4, 0.7, 1.2)
"""A few choices, so that each projector is built once."""
_GOLDEN = (math.sqrt(5) - 1) / 2


def mri(sides: Sides, coils: int = 1) -> tuple[Tensor, Tensor]:
    """Random or even columns, or a two-dimensional pattern, at times with partial Fourier or without the corners."""
    down, across = frequencies(sides)
    radius = torch.hypot(down, across)
    if happens(0.65):
        mask = _columns(sides[1], coils > 1).expand(sides)
    else:
        density = (1 + radius * uniform(5, 30)) ** -uniform(0, 2.5)
        centre = uniform(0.025, 0.06)
        mask = torch.rand(sides) < density / density.mean() / log_uniform(2.5, 12)
        mask |= down.abs().maximum(across.abs()) < centre
    if happens(0.15):
        mask = mask & (one_of([down, across, across, -across]) > -uniform(0.1, 0.3))
    if happens(0.08):
        mask = mask & (radius < uniform(0.35, 0.5))
    return coil_maps(coils, sides), mask.float()


def sensing(sides: Sides) -> tuple[Tensor, Tensor]:
    """Random signs and then random frequencies, which acts as a Gaussian matrix does."""
    return _unit_map(sides) * torch.randn(sides).sign(), (torch.rand(sides) < log_uniform(0.04, 0.3)).float()


def pixels(sides: Sides) -> tuple[Tensor, Tensor]:
    """Pixels missing at random, or in holes, or both."""
    kept = torch.rand(sides) < uniform(0.15, 0.9)
    if happens(0.5):
        holes = field(sides, uniform(6, 20))
        kept = (kept | happens(0.7)) & (holes <= holes.median().clamp(min=uniform(0.6, 1.5)))
    return _unit_map(sides) * kept, torch.ones(sides)


def blur(sides: Sides) -> tuple[Tensor, Tensor]:
    """A Gaussian blur, with a standard deviation of up to 2 pixels along each axis."""
    down, across = (frequency * uniform(0, 2) for frequency in frequencies(sides))
    return _unit_map(sides), torch.exp(-2 * math.pi**2 * (down.square() + across.square()))


def radon(side: int, detectors: int, device: torch.device) -> Radon:
    """A parallel beam, with few or many views, at times on a short arc."""
    views = max(3, round(side * one_of(_VIEWS_PER_PIXEL)))
    return _radon(side, detectors, views, 180 if views > side / 2 or happens(0.85) else 125, device)


@lru_cache(256)
def _radon(side: int, detectors: int, views: int, arc: int, device: torch.device) -> Radon:
    geometry = Geometry(side, np.arange(views) * arc / views, detectors, 1, 0, (side - 1) / 2)
    return Radon.of(geometry, torch.zeros((), device=device))


def trajectory(side: int) -> Tensor:
    """Even or golden-angle spokes, or spirals, as (shots, samples, 2) in cycles per field of view."""
    if happens(0.7):
        shots = max(3, round(side * log_uniform(0.1, 0.8)))
        radii = torch.arange(-side / 2, side / 2, one_of([0.5, 1]))
        angles = torch.arange(shots)[:, None] * math.pi * one_of([1 / shots, _GOLDEN])
    else:
        shots = one_of([3, 4, 6, 8])
        along = torch.linspace(0, 1, 4 * side).sqrt()
        radii = side / 2 * along ** uniform(1.3, 2.2)
        turns = side / 2 / shots / log_uniform(1.5, 4)
        angles = 2 * math.pi * (turns * along + torch.arange(shots)[:, None] / shots)
    angles = angles + uniform(0, math.pi)
    return torch.stack([radii * angles.cos(), radii * angles.sin()], -1)


def coil_maps(count: int, sides: Sides) -> Tensor:
    """The maps (K, H, W) of one coil that sees all, or of a ring of several."""
    return _coils(count, sides) if count > 1 else _unit_map(sides)


def _unit_map(sides: Sides) -> Tensor:
    return torch.ones(1, *sides, dtype=torch.cfloat)


def _columns(count: int, parallel: bool) -> Tensor:
    """Which columns are measured: the centre, and equispaced or random others. `parallel` is for several coils."""
    acceleration = log_uniform(2, 7 if parallel else 6)
    frequency = torch.fft.fftfreq(count).abs()
    edge = uniform(0.25, 0.45) / acceleration / 2
    centre = frequency <= edge
    if happens(0.38 if parallel else 0.12):
        indices = torch.arange(count).roll(count // 2) + one_of(range(8))
        spacing = max(2, round(0.9 * acceleration))
        return centre | (indices % spacing == 0)
    density = (1 + 20 * frequency) ** -(uniform(0, 1.5) * happens(1 / 3)) * ~centre + 1e-9
    others = max(1, round(count / acceleration) - (2 * int(edge * count) + 1))
    return centre.index_fill(0, torch.multinomial(density, others), True)


def _coils(count: int, sides: Sides) -> Tensor:
    """A ring of coils of uneven strength, whose fields fall off with distance and turn in phase."""
    rows, columns = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in sides), indexing="ij")
    radius = uniform(1.15, 2.2)
    first_angle = uniform(0, 2 * math.pi)
    falloff = uniform(1, 3)
    maps = []
    for index in range(count):
        angle = first_angle + 2 * math.pi * (index + uniform(-0.3, 0.3)) / count
        inwards = radius - torch.complex(columns, rows) * complex(math.cos(angle), -math.sin(angle))
        phase = -inwards.angle() * uniform(0.5, 1.5) + 0.3 * field(sides, max(sides)) + uniform(0, 2 * math.pi)
        magnitude = (inwards.abs().square() + 0.15) ** (-falloff / 2) * log_uniform(0.6, 1.6)
        maps.append(torch.polar(magnitude, phase))
    return unit(torch.stack(maps))
