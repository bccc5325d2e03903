"""Simulated scans of patches, whose truth is known."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from injflow.core.tensors import compact, per_scan
from injflow.physics.linear_model import CARTESIAN_STEPS, OTHER_STEPS, LinearModel
from injflow.physics.operators.fourier import Fourier
from injflow.physics.operators.sense import Sense, Sensitivities
from injflow.training.grid import operators
from injflow.training.grid.chance import Sides, field, happens, log_uniform, one_of
from injflow.training.grid.pool import Pool
from injflow.training.grid.scenes import Example, cut, kept_on, varied, with_lesions

_BATCH = 3
"""Few patches and many steps learn the most on a CPU."""
_BATCH_ON_ACCELERATORS = 64
"""A round number, not tuned."""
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
"""The range of the noise's standard deviation, as a share of the image's peak."""
_NOISE_LEVEL_ERROR = 0.3
"""The standard deviation of the logarithm of the error in the noise level that the network is told."""


@dataclass(frozen=True)
class Problem:
    """A batch of true images (B, 1, H, W), with peaks near 1, and the `model` that holds their noisy measurements."""

    truth: Tensor
    model: LinearModel


Source = Callable[[], Problem]


@dataclass(frozen=True)
class Mixture:
    """What training's patches are like.

    `varied`, `real` and `lesions` are the shares of patches that are augmented, that are real, and that get lesions.
    `mri` is the share of real patches that are measured by MRI; complex ones all are. `any_pose` is whether patches
    that are not augmented are still flipped and transposed at random.
    """

    varied: float
    real: float
    mri: float
    any_pose: bool
    lesions: float = 0.0


def patches_in_a_batch(device: torch.device) -> int:
    return _BATCH if device.type == "cpu" else _BATCH_ON_ACCELERATORS


def simulator(examples: Sequence[Example], mixture: Mixture, device: torch.device, count: int) -> Source:
    """Problems of `count` patches to train on. The examples move to the device, and all is simulated there."""
    return partial(random_problem, kept_on(device, examples), mixture, device, count, Pool(device))


def random_problem(
    examples: Sequence[Example], mixture: Mixture, device: torch.device, count: int = _BATCH, pool: Pool | None = None
) -> Problem:
    """A batch of patches under random operators of one kind. Without a `pool`, both are made on the CPU."""
    pool = pool or Pool(torch.device("cpu"))
    real = happens(mixture.real)
    patch = one_of(_PATCHES)
    largest = max(one_of(examples).image.shape)
    sides = min(patch[0], max(16, largest)), min(patch[1], max(16, largest))
    # If patches keep their pose, the operator is transposed at times, so that both axes get undersampled.
    transposed = not mixture.any_pose and happens(0.25)
    coils = one_of(_COILS)
    kinds: list[operators.Draw] = [partial(operators.mri, coils=coils)]
    if real:
        kinds = [operators.mri] if happens(mixture.mri) else one_of(_OTHER_KINDS)
    kind = tuple(kinds) if real else coils
    maps, weights = pool.batch(("operators", sides, kind), lambda: one_of(kinds)(sides), count)
    if transposed:
        maps, weights, sides = maps.mT.contiguous(), weights.mT.contiguous(), (sides[1], sides[0])
    (truth,) = pool.batch(
        ("patches", sides, real), lambda: [_patch(one_of(examples).to(pool.device), sides, real, mixture)[None]], count
    )
    # The data come from the true maps, and the model has only an estimate of them.
    true_maps = maps
    if maps.shape[1] > 1:
        true_maps = maps + pool.batch(("errors", sides, coils), lambda: [_errors_of_maps(coils, sides)], count)[0]
    weights = weights[:, None].to(device)
    # `compact` stores a mask of whole lines as one line. Its test for that would make an accelerator wait.
    weights = torch.fft.fftshift(compact(weights) if weights.is_cpu else weights, (2, 3))
    sampling = Fourier(weights, sides)
    model = LinearModel(
        operator=Sense(sampling, Sensitivities(maps[:, None].to(device))),
        data=sampling.forward((true_maps * truth).to(device)),
        weights=weights,
        noise=torch.ones(count, device=device),
        shape=(1, *sides),
        real=real,
        steps=OTHER_STEPS if operators.ct in kinds else CARTESIAN_STEPS,
    )
    if maps.shape[1] > 1:
        truth = truth * (maps.conj() * true_maps).sum(1, keepdim=True)
    levels = torch.empty(count, device=device).uniform_(*map(math.log, _NOISE)).exp()
    return Problem(truth.to(device), with_noise(model.normalised(), levels))


def with_noise(model: LinearModel, levels: Tensor) -> LinearModel:
    """Add noise of standard deviation `levels` (B,) to the model's data. Its `noise` is set to a rough estimate."""
    # Each part of torch's complex numbers has a variance of ½.
    white = torch.randn_like(model.data) * (2**0.5 if model.data.is_complex() else 1)
    noise = white * model.measured * per_scan(levels, white)
    return replace(model, data=model.data + noise, noise=levels * (_NOISE_LEVEL_ERROR * torch.randn_like(levels)).exp())


def _patch(example: Example, sides: Sides, real: bool, mixture: Mixture) -> Tensor:
    x = varied(example, sides, real) if happens(mixture.varied) else cut(example, sides, real, mixture.any_pose)
    return with_lesions(x) if mixture.lesions and happens(mixture.lesions) else x


def _errors_of_maps(coils: int, sides: Sides) -> Tensor:
    """What an estimate of the coils' maps misses, which is up to a few percent."""
    width = log_uniform(6, 40)
    errors = torch.stack([torch.complex(field(sides, width), field(sides, width)) for _ in range(coils)])
    return log_uniform(0.002, 0.025) * errors / coils**0.5
