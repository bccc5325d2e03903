"""Random operators to train with. Each is w·F(S x), for maps S (K, H, W) and weights w (H, W) on the plain FFT.

That one form holds MRI, masks, blur, random sensing and, by the Fourier slice theorem, CT.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from injflow.physics.espirit import unit
from injflow.training.grid.chance import Sides, field, frequencies, happens, log_uniform, one_of, uniform

Draw = Callable[[Sides], tuple[Tensor, Tensor]]
"""Gives the maps S and the weights w of one random operator."""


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
    return _coils(coils, sides) if coils > 1 else _unit_map(sides), mask.float()


def ct(sides: Sides) -> tuple[Tensor, Tensor]:
    """A line through the spectrum for each view, over a half turn or less."""
    down, across = frequencies(sides)
    count = int(log_uniform(6, 50))
    arc = math.pi if happens(0.75) else uniform(1.5, 2.8)
    angles = torch.arange(count)[:, None, None] * arc / count + uniform(0, math.pi)
    cos, sin = angles.cos(), angles.sin()
    distance = (down * cos + across * sin).abs() / torch.hypot(cos / sides[0], sin / sides[1])
    return _unit_map(sides), (1 - distance).clamp(min=0).square().sum(0).sqrt()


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
