"""Random numbers and fields from torch's global generator on the CPU, which the training loop seeds at each step."""

import math
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import interpolate

T = TypeVar("T")
Sides = tuple[int, int]


def uniform(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def log_uniform(low: float, high: float) -> float:
    return math.exp(uniform(math.log(low), math.log(high)))


def happens(probability: float) -> bool:
    return uniform(0, 1) < probability


def one_of(choices: Sequence[T]) -> T:
    return choices[int(torch.randint(len(choices), ()))]


def field(sides: Sides, width: float) -> Tensor:
    """A smooth field of about unit variance, whose features are `width` pixels across."""
    knots = torch.randn(1, 1, *(max(2, round(side / width) + 2) for side in sides))
    return interpolate(knots, sides, mode="bicubic", align_corners=True)[0, 0]


def texture(sides: Sides) -> Tensor:
    """A field of unit variance, whose spectrum falls as a random power of the frequency."""
    spectrum = torch.hypot(*frequencies(sides)).clamp(min=0.03) ** -uniform(0.3, 1.6)
    values = torch.fft.ifft2(torch.randn(sides, dtype=torch.cfloat) * spectrum).real
    return values / values.std()


def frequencies(sides: Sides) -> tuple[Tensor, Tensor]:
    """The frequencies of the uncentred FFT, in cycles per pixel: a column (H, 1) and a row (1, W)."""
    return torch.fft.fftfreq(sides[0])[:, None], torch.fft.fftfreq(sides[1])[None]
