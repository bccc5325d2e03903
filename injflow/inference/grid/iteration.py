"""One plug-and-play step: momentum, data consistency, and the prior as the denoiser. Training runs the same step.

v = x + momentum·(the last move)
r = argmin ‖A r − y‖² + ρ ‖r − v‖², with a ridge ρ that grows with the noise
x ← the soft projection of r
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from injflow.core.conjugate_gradients import dot
from injflow.core.tensors import flat, peak_of
from injflow.inference.grid.coupling import Coupling
from injflow.model.grid.frame import Pose
from injflow.model.grid.prior import GridPrior
from injflow.physics.linear_model import LinearModel

_FIRST_RIDGE = 0.05
"""For `first_image`, where the noise's share of the peak is not yet known. A round number, not tuned."""
_DIMMEST = 0.15
"""A plane is brightened no further. From 0 to 0.33, this made no difference on validation images."""
LEAST_NOISE = 0.003
"""As a share of the peak. No real scan fits its model more closely than this."""


@dataclass(frozen=True)
class State:
    """The `estimate` (B, P, H, W) after `step` steps, and the last `move` that it made."""

    estimate: Tensor
    move: Tensor
    step: int = 0

    @classmethod
    def start(cls, model: LinearModel) -> "State":
        zeros = torch.zeros_like(model.backprojection)
        return cls(zeros, zeros)

    def detached(self) -> "State":
        return State(self.estimate.detach(), self.move.detach(), self.step)


def advance(
    prior: GridPrior, model: LinearModel, state: State, pose: Pose, peak: Tensor, coupling: Coupling | None = None
) -> State:
    """One step, with the denoiser applied in `pose`. Images are divided by `peak` (B,) for the network.

    With a `coupling` they are cleaned together.
    """
    constants = prior.architecture.constants
    noise = (model.noise / peak).clamp(min=LEAST_NOISE)
    extrapolated = state.estimate + constants.momentum * state.move
    correction = _DataConsistency.apply(extrapolated, prior.ridge(noise)[:, None], model)

    def denoise(inputs: Tensor | Sequence[Tensor], noise: Tensor, peak: Tensor) -> Tensor:
        noise = (noise / peak).clamp(min=LEAST_NOISE)[:, None]
        level = (noise.square() + (constants.first_level * constants.decay**state.step) ** 2).sqrt()
        shares = torch.ones_like(inputs[0].real[:, :, 0, 0])
        if shares.shape[1] > 1 and not model.real and prior.architecture.corrections is None:
            shares = _shares(inputs[0].detach(), noise / constants.most_noise)
        unit = (peak[:, None] * shares)[..., None, None]
        image, *hints = ((x / unit).flatten(0, 1) for x in inputs)
        level, noise = (level / shares).flatten(), (noise / shares).flatten()
        return prior.soft_project(image, hints, level, noise, model.real, pose).reshape(inputs[0].shape) * unit

    inputs = extrapolated + correction, correction, state.move
    if coupling is None:
        estimate = denoise(inputs, model.noise, peak)
    else:
        estimate = coupling.cleaned(denoise, torch.stack(inputs), noise * peak, peak, state.step)
    # The first step starts from zero, so its move is no direction for momentum.
    move = estimate - state.estimate if state.step else state.move
    return State(estimate, move, state.step + 1)


def _shares(images: Tensor, least: Tensor) -> Tensor:
    """Each plane's peak (B, P), as a share of the brightest plane's, and no less than `least` (B, 1).

    The image of a second set of maps is dim. Shown so, the network takes it for aliasing in the air and erases it. Its
    signal then goes into the first image as a false texture, which cost a validation scan 4.5 dB.
    """
    peaks = peak_of(images.flatten(0, 1)[:, None]).view(images.shape[:2])
    return (peaks / peaks.amax(1, keepdim=True)).maximum(least).clamp(_DIMMEST, 1)


def first_image(model: LinearModel) -> Tensor:
    """The data-consistency step from a zero image. For Cartesian MRI it is nearly the zero-filled image."""
    return model.solve(model.backprojection, _FIRST_RIDGE)


class _DataConsistency(torch.autograd.Function):
    """r − v = (AᴴA + ρ)⁻¹ Aᴴ(y − A v). It is affine in v with a symmetric matrix, so its gradient is one more solve."""

    @staticmethod
    def forward(context: Any, start: Tensor, ridge: Tensor, model: LinearModel) -> Tensor:
        correction = model.solve(model.backprojection - model.gram(start), ridge)
        context.model = model
        context.save_for_backward(ridge, correction)
        return correction

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        model, (ridge, correction) = context.model, context.saved_tensors
        gradient = gradients[0].resolve_conj()
        measured = model.solve(model.gram(gradient), ridge)
        # ∂(r − v)/∂ρ = −(AᴴA + ρ)⁻¹(r − v), and ρ (AᴴA + ρ)⁻¹ g is g less its measured part.
        return -measured, -dot(flat(gradient - measured), flat(correction)) / ridge, None


def pose_at(step: int, any_pose: bool) -> Pose:
    """Cycle spinning (Coifman and Donoho, 1995): each step takes another shift against the wavelet's 8×8 grid.

    With `any_pose` the image is also transposed and flipped, and otherwise it is at most mirrored.
    """
    shift = (3 * step + step // 8) % 8 - 3, (5 * step + step // 2) % 8 - 3
    flips = [(), (-2, -1), (-1,), (-2,)][step // 2 % 4] if any_pose else (-1,) * (step % 2)
    return Pose(shift, any_pose and step % 2 == 1, flips)
