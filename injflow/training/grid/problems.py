"""Simulated scans of patches, whose truth is known."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from injflow.core.tensors import compact, per_scan
from injflow.physics.conditioning import conditioned
from injflow.physics.linear_model import LinearModel
from injflow.physics.operators.base import LinearOperator
from injflow.physics.operators.channels import on_complex_images
from injflow.physics.operators.fourier import Fourier
from injflow.physics.operators.nufft import Nufft
from injflow.physics.operators.sense import Sense, Sensitivities
from injflow.physics.projection.geometry import diagonal
from injflow.training.grid import operators
from injflow.training.grid.chance import Sides, field, happens, log_uniform, one_of, uniform
from injflow.training.grid.scenes import Example, cut, varied, with_lesions, within
from injflow.training.grid.supply import drafted_ahead

_BATCH = 3
"""Few patches and many steps learn the most on a CPU."""
_BATCH_ON_ACCELERATORS = 64
"""A round number, not tuned."""
_MOST_OPERATORS = 16
"""The patches of a larger batch share these, since coil maps take as long to make as a patch, and far more memory."""
_PATCHES = ((48, 96), (48, 96), (64, 72), (40, 128))
"""Long in the direction that is undersampled, so that ghosts fall as far from their source as in a whole image."""
_COILS = (1, 1, 1, 3, 4, 4, 6, 8)
_SHOTS_SIDE, _COILS_WITH_SHOTS = 64, (1, 3, 4)
_CT_SIDES = (56, 64, 80)
_SHORT_DETECTORS, _DETECTOR_SPANS = 0.35, (1, 0.77)
"""The share of CT scans whose detector misses the image's corners, and its lengths over the side. The shorter stands
for an image that import has widened."""
_OTHER_KINDS = (operators.sensing, operators.sensing, operators.pixels, operators.blur)
_NOISE, _CT_NOISE = (0.001, 0.25), (0.003, 0.35)
"""The ranges of the noise's standard deviation, as a share of the image's peak."""
_NOISE_LEVEL_ERROR, _BADLY_WRONG = 0.25, 0.2
"""The standard deviation of the log of the noise level that the network is told, and the share of scans with twice
that."""
_DEEPEST = 5.0
"""The largest line integral in CT, at which one photon in 150 gets through."""


@dataclass(frozen=True)
class Problem:
    """A batch of true images (B, 1, H, W), with peaks near 1, and the `model` that holds their noisy measurements."""

    truth: Tensor
    model: LinearModel


Source = Callable[[], Problem]


class Draft(NamedTuple):
    """`tensors` on the CPU, and what makes a problem of them on any device. Both pass between processes."""

    measure: Callable[..., Problem]
    tensors: tuple[Tensor, ...]

    def on(self, device: torch.device) -> Problem:
        return self.measure(*(tensor.to(device, non_blocking=True) for tensor in self.tensors))


@dataclass(frozen=True)
class Mixture:
    """What training's patches are like.

    `varied`, `real` and `lesions` are the shares of patches that are augmented, that are real, and that get lesions.
    `ct` is the share of real patches that are measured by CT, and `mri` that of the others that are measured by MRI.
    Complex patches all are, the share `shots` of them off the Cartesian grid. `any_pose` is whether patches that are
    not augmented are still flipped and transposed at random.
    """

    varied: float
    real: float
    mri: float
    any_pose: bool
    lesions: float = 0.0
    ct: float = 0.25
    shots: float = 0.1


def patches_in_a_batch(device: torch.device) -> int:
    return _BATCH if device.type == "cpu" else _BATCH_ON_ACCELERATORS


def simulator(draft: Callable[[], Draft], device: torch.device) -> Source:
    """Problems on the device to train on, from such drafts as `random_draft` makes."""
    drafts = drafted_ahead(draft, device)
    return lambda: drafts().on(device)


def random_problem(examples: Sequence[Example], mixture: Mixture, device: torch.device) -> Problem:
    """A small batch, as for validation."""
    return random_draft(examples, mixture, _BATCH).on(device)


def random_draft(examples: Sequence[Example], mixture: Mixture, count: int) -> Draft:
    """A batch of `count` patches under random operators of one kind."""
    batch = _Batch(examples, mixture, count, happens(mixture.real))
    if not batch.real:
        return _non_cartesian(batch) if happens(mixture.shots) else _cartesian(batch, operators.mri, one_of(_COILS))
    if happens(mixture.ct):
        return _ct(batch)
    return _cartesian(batch, operators.mri if happens(mixture.mri) else one_of(_OTHER_KINDS))


def with_noise(model: LinearModel, levels: Tensor, noise: Tensor | None = None) -> LinearModel:
    """Add `noise`, which is white by default, times `levels` (B,) to the data. The model is told a rough level."""
    if noise is None:
        # Each part of torch's complex numbers has a variance of ½.
        noise = torch.randn_like(model.data) * (2**0.5 if model.data.is_complex() else 1) * model.measured
    error = _NOISE_LEVEL_ERROR * torch.randn_like(levels) * (1 + (torch.rand_like(levels) < _BADLY_WRONG))
    return replace(model, data=model.data + noise * per_scan(levels, noise), noise=levels * error.exp())


@dataclass(frozen=True)
class _Batch:
    """What the `count` scans of one problem share."""

    examples: Sequence[Example]
    mixture: Mixture
    count: int
    real: bool

    def sides(self, patch: Sides) -> Sides:
        """The patch's, or less for small images."""
        largest = max(16, *one_of(self.examples).image.shape)
        return min(patch[0], largest), min(patch[1], largest)

    def patches(self, sides: Sides) -> Tensor:
        """(B, 1, H, W), of a real type if they are `real`."""
        patches = [_patch(one_of(self.examples), sides, self.real, self.mixture) for _ in range(self.count)]
        stack = torch.stack(patches)[:, None]
        return stack.real.contiguous() if self.real else stack

    @property
    def operators(self) -> range:
        return range(min(self.count, _MOST_OPERATORS))


def _cartesian(batch: _Batch, draw: Callable[..., tuple[Tensor, Tensor]], coils: int = 1) -> Draft:
    sides = batch.sides(one_of(_PATCHES))
    drawn = [draw(sides, coils) if coils > 1 else draw(sides) for _ in batch.operators]
    maps, weights = map(torch.stack, zip(*drawn, strict=True))
    # If patches keep their pose, the operator is transposed at times, so that both axes get undersampled.
    if not batch.mixture.any_pose and happens(0.25):
        maps, weights, sides = maps.mT.contiguous(), weights.mT.contiguous(), (sides[1], sides[0])
    weights = torch.fft.fftshift(compact(weights[:, None]), (2, 3))
    return Draft(_on_a_grid, (batch.patches(sides), maps, _true_maps(maps), weights))


def _non_cartesian(batch: _Batch) -> Draft:
    sides = batch.sides((_SHOTS_SIDE, _SHOTS_SIDE))
    coils = one_of(_COILS_WITH_SHOTS)
    maps = torch.stack([operators.coil_maps(coils, sides) for _ in batch.operators])
    return Draft(_on_shots, (batch.patches(sides), maps, _true_maps(maps), operators.trajectory(sides[0])))


def _ct(batch: _Batch) -> Draft:
    side = one_of(_CT_SIDES)
    side, _ = sides = batch.sides((side, side))
    patches, detectors = batch.patches(sides), diagonal(side)
    if happens(_SHORT_DETECTORS):
        detectors = round(side * one_of(_DETECTOR_SPANS))
        patches = torch.stack([within(patch, detectors / 2 * uniform(0.85, 1.15)) for patch in patches[:, 0]])[:, None]
    return Draft(partial(_by_ct, detectors), (patches,))


def _on_a_grid(truth: Tensor, maps: Tensor, true_maps: Tensor, weights: Tensor) -> Problem:
    truth, model = _through_coils(truth, maps, true_maps, Fourier(_for_each(truth, weights), truth.shape[2:]))
    return Problem(truth, with_noise(model.normalised(), _levels(truth, *_NOISE)))


def _on_shots(truth: Tensor, maps: Tensor, true_maps: Tensor, trajectory: Tensor) -> Problem:
    sampling = Nufft(trajectory[None], trajectory.new_ones(1, 1, 1, 1), truth.shape[2:])
    truth, model = _through_coils(truth, maps, true_maps, sampling)
    return Problem(truth, with_noise(conditioned(model), _levels(truth, *_NOISE)))


def _through_coils(
    truth: Tensor, maps: Tensor, true_maps: Tensor, sampling: Fourier | Nufft
) -> tuple[Tensor, LinearModel]:
    """The patches as the estimated `maps` see them, and their scans without noise."""
    maps, true_maps = _for_each(truth, maps), _for_each(truth, true_maps)
    operator = Sense(sampling, Sensitivities(maps[:, None]))
    model = _model(truth, operator, sampling.forward(true_maps * truth), sampling.weights)
    truth = truth.to(torch.cfloat)
    return truth * (maps.conj() * true_maps).sum(1, keepdim=True) if maps.shape[1] > 1 else truth, model


def _by_ct(detectors: int, patches: Tensor) -> Problem:
    """Line integrals, with the noise of photon counts. The model's weights may understate how that varies."""
    operator = on_complex_images(operators.radon(patches.shape[2], detectors, patches.device), paired=False)
    truth = patches.to(torch.cfloat)
    integrals, lengths = operator.forward(torch.stack([truth, torch.ones_like(truth)]))
    depth = integrals / integrals.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-6)
    attenuation = depth.clamp(min=0) * per_scan(torch.rand(len(truth), device=truth.device), depth) * _DEEPEST
    true_std = (attenuation / 2).exp()
    weights = (lengths > 0) / true_std ** one_of([1, 1, 1, 0.5, 0])
    model = conditioned(_model(patches, operator.weighted(weights), integrals * weights, weights))

    # A scintillator spreads each photon over neighbouring detectors.
    spread = uniform(0, 0.6) * happens(0.3)
    white = torch.randn_like(integrals)
    noise = (white + spread * (white.roll(1, -2) + white.roll(-1, -2))) * true_std * model.weights
    brightness = depth.abs() + 1e-6
    power = (noise.square() * brightness).sum((1, 2, 3), keepdim=True) / brightness.sum((1, 2, 3), keepdim=True)
    return Problem(truth, with_noise(model, _levels(truth, *_CT_NOISE), noise * power.rsqrt()))


def _model(patches: Tensor, operator: LinearOperator, data: Tensor, weights: Tensor) -> LinearModel:
    noise, shape, real = weights.new_ones(len(patches)), tuple(patches.shape[1:]), not patches.is_complex()
    return LinearModel(operator=operator, data=data, weights=weights, noise=noise, shape=shape, real=real)


def _for_each(patches: Tensor, parts: Tensor) -> Tensor:
    """The operators' parts, in turn."""
    return parts.index_select(0, torch.arange(len(patches), device=parts.device) % len(parts))


def _levels(patches: Tensor, least: float, most: float) -> Tensor:
    """Noise levels (B,), whose logarithm has a triangular distribution."""
    logs = torch.empty(2, len(patches), device=patches.device).uniform_(math.log(least), math.log(most))
    return logs.mean(0).exp()


def _patch(example: Example, sides: Sides, real: bool, mixture: Mixture) -> Tensor:
    x = varied(example, sides, real) if happens(mixture.varied) else cut(example, sides, real, mixture.any_pose)
    return with_lesions(x) if mixture.lesions and happens(mixture.lesions) else x


def _true_maps(maps: Tensor) -> Tensor:
    """Those that the data come from, of which the model has these `maps` (B, K, H, W) as an estimate."""
    _, coils, height, width = maps.shape
    return maps + torch.stack([_errors_of_maps(coils, (height, width)) for _ in maps]) if coils > 1 else maps


def _errors_of_maps(coils: int, sides: Sides) -> Tensor:
    """What an estimate of the coils' maps misses, which is up to a few percent."""
    width = log_uniform(6, 40)
    errors = torch.stack([torch.complex(field(sides, width), field(sides, width)) for _ in range(coils)])
    return log_uniform(0.002, 0.025) * errors / coils**0.5
