"""Patches to train on: cut from an image as it is, or augmented to look like another scan of similar anatomy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample, interpolate, pad

from injflow.core.tensors import peak_of
from injflow.training.grid.chance import Sides, field, frequencies, happens, log_uniform, one_of, texture, uniform

_EMPTY, _TRIES = 0.06, 5
"""A patch whose mean magnitude is below this is cut again, up to this many times."""


@dataclass(frozen=True)
class Example:
    """One real or complex `image` (H, W), in any units.

    `varied` magnifies it by a random factor around `zoom`, and gives the share `adorned` of its patches new tissue.
    """

    image: Tensor
    zoom: float = 1.0
    adorned: float = 0.7

    @cached_property
    def peak(self) -> float:
        largest = float(self.image.abs().max()) or 1.0
        return largest * float(peak_of(self.image[None, None] / largest))

    def scaled(self, real: bool) -> Tensor:
        """The image over its peak. A complex image's magnitude stands in where a `real` one is wanted."""
        return (self.image.abs() if real and self.image.is_complex() else self.image) / self.peak


def cut(example: Example, sides: Sides, real: bool, any_pose: bool) -> Tensor:
    """A complex patch of the image at its own scale. A real image gets a phase, unless a `real` patch is wanted."""
    image = example.scaled(real)
    if any_pose:
        image = (image.T if happens(0.5) else image).flip(one_of([(), (0,)]))
    rows, columns = (max(0, side - length) for side, length in zip(sides, image.shape, strict=True))
    image = pad(image, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))

    def random_patch() -> Tensor:
        top, left = (one_of(range(length - side + 1)) for side, length in zip(sides, image.shape, strict=True))
        return image[top : top + sides[0], left : left + sides[1]]

    patch = _not_empty(random_patch, lambda x: x.abs().mean())
    if not (real or patch.is_complex()):
        patch = with_phase(patch, patch.abs(), 1)
    return patch.to(torch.cfloat) * uniform(0.9, 1.1)


def varied(example: Example, sides: Sides, real: bool) -> Tensor:
    """A complex patch in another pose and scale, with a phase, and at times with other contrast and tissue.

    It is made at twice the resolution. Cutting its spectrum then gives the ringing that MRI has at a sharp edge.
    """
    tissue = _resampled(example.scaled(True), example.zoom * log_uniform(0.62, 1.6), sides)
    x = _adorned(tissue, real) if happens(example.adorned) else tissue
    if not real or happens(0.4):
        x = x * (field((2 * sides[0], 2 * sides[1]), uniform(60, 200)) * uniform(0, 0.35)).exp()
    if not real:
        x = with_phase(x, tissue, 2)
    elif happens(0.05):
        x = x - uniform(0, 0.6) * x.max()
    x = _band_limited(x, sides) if happens(0.2 if real else 0.85) else x.view(sides[0], 2, sides[1], 2).mean((1, 3))
    x = (x.real if real else x).to(torch.cfloat)
    return x / peak_of(x[None, None]) * uniform(0.4, 1.25)


def _adorned(tissue: Tensor, real: bool) -> Tensor:
    """The tissue in another contrast, with texture, and at times with fat and vessels."""
    fine = tissue.shape[0], tissue.shape[1]
    x = torch.lerp(tissue, _contrast_curve(tissue, 0), uniform(0.4, 1)) if happens(0.7) else tissue
    if happens(0.35):
        bright = _blobs(fine, uniform(30, 90), 0.5, 4) * torch.sigmoid((tissue - uniform(0.4, 0.8)) * 12)
        x = x * (1 + uniform(0.3, 2.5) * bright)
    x = x * (1 + texture(fine) * log_uniform(0.01, 0.12))
    if happens(0.6):
        x = _with_fat(x, tissue, real)
    if happens(0.4):
        vessels = torch.sigmoid((field(fine, uniform(2, 6)) + field(fine, uniform(8, 30)) / 2 - uniform(2, 3)) * 8)
        x = x * (1 + vessels * (uniform(-1, 1.2) if real else complex(uniform(-1.6, 1.2), uniform(-1, 1))))
    return x


def with_lesions(x: Tensor) -> Tensor:
    """A complex patch with a few sharp discs, ellipses and rings added to its magnitude, on the object.

    They teach the prior to keep features that it has not seen, and the spread to be wide on them.
    """
    magnitude = x.abs()
    rows, columns = torch.meshgrid(*map(torch.arange, x.shape), indexing="ij")
    for _ in range(one_of(range(1, 5))):
        pixel = torch.multinomial((magnitude.flatten() > 0.2) + 1e-6, 1)
        row, column = pixel // x.shape[1], pixel % x.shape[1]
        radius = log_uniform(1, 9)
        stretch = log_uniform(1, 2)
        angle = uniform(0, math.pi)
        offset = torch.complex((rows - row).float(), (columns - column).float())
        offset = offset * complex(math.cos(angle), math.sin(angle))
        distance = torch.hypot(offset.real, offset.imag * stretch)
        inner_radius = radius * one_of([-1, -1, -1, 0.5])
        inside = (radius - distance).minimum(distance - inner_radius)
        contrast = one_of([-1, 1]) * uniform(0.05, 0.4)
        magnitude = (magnitude + contrast * torch.sigmoid(inside * log_uniform(3, 50))).clamp(min=0)
    return torch.where(x == 0, magnitude, x.sgn() * magnitude)


def within(x: Tensor, radius: float) -> Tensor:
    """The part of a square patch that lies in a central disc, with air about it."""
    places = torch.arange(len(x)) - (len(x) - 1) / 2
    return x * (radius - places.hypot(places[:, None])).clamp(0, 1)


def with_phase(x: Tensor, tissue: Tensor, samples: int) -> Tensor:
    """Multiply x by a random phase, with a smooth part, a rough part, and often a part that follows the `tissue`.

    `samples` is the number of x's entries across one pixel.
    """
    sides = x.shape[0], x.shape[1]
    phase = field(sides, samples * uniform(40, 125)) * log_uniform(0.1, 2) + uniform(0, 2 * math.pi)
    phase = phase + field(sides, samples * uniform(4, 20)) * log_uniform(0.003, 0.15)
    if happens(0.6):
        local = field(sides, samples * 30) if happens(0.5) else 1
        phase = phase + _contrast_curve(tissue, -1) * log_uniform(0.05, 1.5) * local
    if happens(0.15):
        # As beside the sinuses, where air distorts the field.
        phase = phase + field(sides, samples * uniform(5, 15)) * uniform(0.5, 2) * _blobs(sides, samples * 30, 1, 4)
    return x * torch.polar(torch.ones(sides), phase)


def _not_empty(make: Callable[[], Tensor], brightness: Callable[[Tensor], Tensor]) -> Tensor:
    """The first patch that is not empty, or else the last."""
    for _ in range(_TRIES):
        if brightness(patch := make()) > _EMPTY:
            break
    return patch


def _resampled(image: Tensor, zoom: float, sides: Sides) -> Tensor:
    """A turned, stretched and perhaps mirrored patch, on a grid twice as fine as `sides`."""
    height, width = image.shape

    def random_patch() -> Tensor:
        angle = uniform(0, 2 * math.pi) if happens(0.5) else one_of(range(4)) * math.pi / 2 + uniform(-0.1, 0.1)
        stretch = log_uniform(0.8, 1.25)
        cos, sin = math.cos(angle), math.sin(angle)
        down, across = sides[0] / zoom * stretch, sides[1] / zoom / stretch * one_of([-1, 1])
        rows = (
            (cos * across / width, -sin * down / width, uniform(-0.6, 0.6)),
            (sin * across / height, cos * down / height, uniform(-0.6, 0.6)),
        )
        grid = affine_grid(torch.tensor([rows]), [1, 1, 2 * sides[0], 2 * sides[1]], align_corners=False)
        return grid_sample(image[None, None], grid, "bicubic", align_corners=False)[0, 0]

    return _not_empty(random_patch, torch.mean).clamp(min=0)


def _contrast_curve(x: Tensor, lowest: float) -> Tensor:
    """x through a random piecewise-linear function that keeps 0 at 0. More often than not it is increasing."""
    pieces = one_of(range(3, 10))
    if happens(0.6):
        knots = pad(torch.rand(pieces).square().cumsum(0), (1, 0))
        knots = knots / knots[-1]
    else:
        knots = pad(lowest + (1 - lowest) * torch.rand(pieces), (1, 0))
    place = (x / 1.25).clamp(0, 1) * pieces
    piece = place.long().clamp(max=pieces - 1)
    return torch.lerp(knots[piece], knots[piece + 1], place - piece)


def _blobs(sides: Sides, width: float, threshold: float, sharpness: float) -> Tensor:
    return torch.sigmoid((field(sides, width) - threshold) * sharpness)


def _with_fat(x: Tensor, tissue: Tensor, real: bool) -> Tensor:
    """Bright tissue under the skin, or in blobs, becomes fat: another brightness and phase, and a chemical shift."""
    sides = x.shape[0], x.shape[1]
    if happens(0.65):
        reach = one_of([5, 7, 9])
        air = avg_pool2d((tissue < 0.04).float()[None, None], 4, ceil_mode=True)
        near_air = avg_pool2d(pad(air, [reach // 2] * 4, "replicate"), reach, 1)
        region = (interpolate(near_air, sides, mode="bilinear")[0, 0] * 12 - 0.7).clamp(0, 1)
    else:
        region = _blobs(sides, uniform(15, 60), uniform(0.3, 1), 6)
    mottled = tissue * (1 + texture(sides) * uniform(0, 0.4))
    fat = region * torch.sigmoid((mottled - uniform(0.2, 0.55)) * log_uniform(10, 60))
    gain = log_uniform(0.7, 2.5) * (texture(sides) * uniform(0, 0.35)).exp()
    if not real:
        gain = torch.polar(gain, torch.full((), uniform(-math.pi, math.pi) * one_of([0.15, 1, 1])))
    return x * (1 - fat) + (x * fat * gain).roll(one_of(range(4)), one_of([0, 1]))


def _band_limited(x: Tensor, sides: Sides) -> Tensor:
    """The middle of x's spectrum, often sharpened, since stored images are smoother than raw scans."""
    down, across = frequencies(sides)
    rows, columns = (down[:, 0] * sides[0]).round().long(), (across[0] * sides[1]).round().long()
    sharpening = 1 + max(0, uniform(-3, 4)) * (down.square() + across.square())
    return torch.fft.ifft2(torch.fft.fft2(x)[rows][:, columns] * sharpening)
