"""Simulated scans of patches, whose truth is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from injflow.inference.grid.prepared import MRI_STEPS, OTHER_STEPS
from injflow.physics.linear_model import LinearModel, Sense
from injflow.training.grid import operators
from injflow.training.grid.chance import Sides, field, happens, log_uniform, one_of
from injflow.training.grid.scenes import Example, cut, varied, with_lesions

_BATCH = 3
"""Few patches and many steps learn the most on a CPU."""
_PATCHES = ((48, 96), (48, 96), (64, 72), (40, 128))
"""Long in the direction that is undersampled, so that ghosts fall as far from their source as in a whole image."""
_COILS = (1, 1, 1, 3, 4, 4, 5, 6)
_OTHER_KINDS: list[list[operators.Draw]] = [
    [operators.ct],
    [operators.ct, operators.blur],
    [operators.sensing],
    [operators.sensing, operators.pixels],
]
"""For real images. The operators in one list take as many steps to solve, so they can share a batch."""
_NOISE = 0.002, 0.04
_NOISE_DOUBT = 0.3
"""The standard deviation of the logarithm of the error in the noise level that the network is told."""


@dataclass(frozen=True)
class Problem:
    """`truth` is (B, 1, H, W), with a peak near 1."""

    truth: Tensor
    model: LinearModel


Source = Callable[[], Problem]


@dataclass(frozen=True)
class Mixture:
    """The shares of patches that are `varied`, that are `real`, and of the real ones that are measured by `mri`.

    `any_pose` is whether patches that are not varied are turned every way. A share of all get `lesions`.
    """

    varied: float
    real: float
    mri: float
    any_pose: bool
    lesions: float = 0.0


def random_problem(examples: Sequence[Example], mixture: Mixture, device: torch.device) -> Problem:
    """A batch of patches under random operators of one kind."""
    real, patch, largest = happens(mixture.real), one_of(_PATCHES), max(one_of(examples).image.shape)
    sides = min(patch[0], max(16, largest)), min(patch[1], max(16, largest))
    # A prior that is never turned must meet lines in both directions.
    across = not mixture.any_pose and happens(0.25)
    kinds: list[operators.Draw] = [partial(operators.mri, coils=one_of(_COILS))]
    if real:
        kinds = [operators.mri] if happens(mixture.mri) else one_of(_OTHER_KINDS)
    maps, weights = (torch.stack(parts) for parts in zip(*(one_of(kinds)(sides) for _ in range(_BATCH)), strict=True))
    if across:
        maps, weights, sides = maps.mT.contiguous(), weights.mT.contiguous(), (sides[1], sides[0])
    truth = torch.stack([_patch(one_of(examples), sides, real, mixture) for _ in range(_BATCH)])[:, None]
    actual = maps if maps.shape[1] == 1 else torch.stack([_inexact(own, sides) for own in maps])
    weights = weights[:, None].to(device)
    model = Sense(
        data=torch.fft.fft2((actual * truth).to(device), norm="ortho") * weights,
        noise=torch.ones(_BATCH, device=device),
        real=real,
        steps=OTHER_STEPS if operators.ct in kinds else MRI_STEPS,
        maps=maps[:, None].to(device),
        weights=weights,
    )
    if maps.shape[1] > 1:
        truth = truth * (maps.conj() * actual).sum(1, keepdim=True)
    levels = torch.tensor([log_uniform(*_NOISE) for _ in range(_BATCH)], device=device)
    return Problem(truth.to(device), with_noise(model.normalised(), levels))


def with_noise(model: LinearModel, levels: Tensor) -> LinearModel:
    """The model with noise of these `levels` (B,) added to its data, and told of them roughly."""
    noise = model.random_noise(one_of(range(2**31)), len(levels), levels)
    return replace(
        model, data=model.data + noise, noise=levels * (_NOISE_DOUBT * torch.randn(len(levels))).exp().to(levels)
    )


def _patch(example: Example, sides: Sides, real: bool, mixture: Mixture) -> Tensor:
    x = varied(example, sides, real) if happens(mixture.varied) else cut(example, sides, real, mixture.any_pose)
    return with_lesions(x) if mixture.lesions and happens(mixture.lesions) else x


def _inexact(maps: Tensor, sides: Sides) -> Tensor:
    """The coils' true maps, which an estimate misses by up to a few percent."""
    width = log_uniform(6, 40)
    errors = torch.stack([torch.complex(field(sides, width), field(sides, width)) for _ in maps])
    return maps + log_uniform(0.002, 0.025) * errors / len(maps) ** 0.5
