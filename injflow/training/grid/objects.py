"""Generated images to train on, which belong to no anatomy."""

import math

import torch
from torch import Tensor

from injflow.training.grid.chance import field, happens, log_uniform, one_of, texture, uniform


def dead_leaves(side: int) -> Tensor:
    """An image (side, side) of warped discs, bars and rings that cover each other, at every scale.

    Such images have the edges and the spectrum of natural ones, and belong to no anatomy.
    """
    sides = side, side
    warp = uniform(12, 60)
    places = torch.stack(torch.meshgrid(*[torch.arange(float(side))] * 2, indexing="ij"))
    places += torch.stack([field(sides, warp), field(sides, warp)]) * warp * uniform(0, 0.25)
    image = torch.full(sides, uniform(0, 0.5))
    grain = texture(sides)
    shading = field(sides, 40)
    for _ in range(int(log_uniform(30, 900))):
        radius = min(3 / uniform(1e-6, 1) ** 0.8, side / 3)
        angle = uniform(0, 2 * math.pi)
        centre = one_of(range(side)), one_of(range(side))
        reach = int(radius + 16)
        near = tuple(slice(max(0, middle - reach), middle + reach) for middle in centre)
        y, x = ((axis[near] - middle) / radius for axis, middle in zip(places, centre, strict=True))
        u = y * math.cos(angle) + x * math.sin(angle)
        v = (x * math.cos(angle) - y * math.sin(angle)) * log_uniform(1, 8)
        distance = torch.hypot(u, v) if happens(0.8) else u.abs().maximum(v.abs())
        hole = 1 - uniform(1.5, 6) / radius if happens(0.25) else -1
        surface = 1 + uniform(-0.2, 0.2) * shading[near] + 0.2 * uniform(0, 1) ** 3 * grain[near]
        leaf = (hole < distance) & (distance < 1)
        image[near] = torch.where(leaf, uniform(0, 1) * happens(0.85) * surface, image[near])
    if happens(0.6):
        image *= torch.hypot(*(places - side / 2)) < side * uniform(0.3, 0.5)
    return image.clamp(0, 1.2)


def man_made(side: int) -> Tensor:
    """An image (side, side) of a plain disc or block, which may have a wall, inserts, rows of rods, pores or cracks.

    Every part is flat. Such images teach the prior that noise on a plain object is not anatomy.
    """
    sides = side, side
    rows, columns = torch.meshgrid(*[torch.arange(side) - side / 2] * 2, indexing="ij")
    places = torch.complex(columns, rows)
    size = side * uniform(0.18, 0.48)
    outline = _distance(places, uniform(1, 1.4) if happens(0.4) else 1) / size
    image = torch.full(sides, uniform(0.15, 0.8))
    if happens(0.4):
        wall = 1 - log_uniform(2, 25) / size
        image = torch.where(outline > wall, uniform(0.1, 1), image)
        image = image * ((outline - wall).abs() > uniform(-4, 3) / size)
    for _ in range(one_of([0, 0, 1, 3, 6, 12, 25])):
        centre = complex(uniform(-size, size), uniform(-size, size))
        insert = _distance(places - centre, log_uniform(1, 12) if happens(0.4) else 1) < log_uniform(2, size / 2)
        image = torch.where(insert, image * uniform(0.8, 1.2) if happens(0.4) else uniform(0, 1) * happens(0.7), image)
    if happens(0.3):
        pitch = log_uniform(6, 36)
        cells = torch.view_as_real(places * _turn()).remainder(pitch) - pitch / 2
        distance = cells.norm(dim=-1) if happens(0.6) else cells[..., 0].abs()
        rods = (distance < pitch * uniform(0.12, 0.35)) & (field(sides, 2 * size) > uniform(-0.5, 0.8))
        image = torch.where(rods, uniform(0, 1) * happens(0.6), image)
    if happens(0.25):
        image = torch.where(field(sides, log_uniform(4, 24)) > uniform(0, 2.2), uniform(0, 1) * happens(0.4), image)
    if happens(0.25):
        width = uniform(30, 90)
        cracks = (field(sides, width) + 0.06 * field(sides, 7)).abs() < uniform(0.7, 3) / width
        image = image * ~(cracks & (field(sides, width) > 0))
    return image * (outline < 1)


def _turn() -> complex:
    angle = uniform(0, 2 * math.pi)
    return complex(math.cos(angle), math.sin(angle))


def _distance(places: Tensor, stretch: float) -> Tensor:
    """A norm of complex `places` whose circles are ellipses or rectangles, turned at random."""
    turned = places * _turn()
    along, across = turned.real.abs(), turned.imag.abs() * stretch
    return torch.hypot(along, across) if happens(0.7) else along.maximum(across)
