"""One step of a reconstruction: data consistency, then the flow's soft projection. Training runs the same step.

v = x + ½ (the last move)
r = argmin ‖A r − y‖² + ρ ‖r − v‖²
x ← soft projection of r
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from injflow.core.tensors import per_scan
from injflow.model.grid.frame import Pose
from injflow.model.grid.prior import GridPrior
from injflow.physics.linear_model import LinearModel

# The networks are trained with these five, so a prior holds for them alone. They are round numbers, not tuned.
_RIDGE = 0.05
_MOMENTUM = 0.5
_FIRST_LEVEL, _DECAY = 0.15, 0.72
"""The error that the network is told to expect, as a share of the image's peak, and its factor for each step."""
LEAST_NOISE = 0.003
"""As a share of the peak. No real scan is closer than this to its model."""


@dataclass(frozen=True)
class State:
    """The `estimate` (B, P, H, W) after `step` steps, and the last `move` that it made."""

    estimate: Tensor
    move: Tensor
    step: int = 0

    @classmethod
    def start(cls, model: LinearModel) -> "State":
        blank = torch.zeros_like(model.backprojection)
        return cls(blank, blank)

    def detached(self) -> "State":
        return State(self.estimate.detach(), self.move.detach(), self.step)


def advance(prior: GridPrior, model: LinearModel, state: State, pose: Pose, peak: Tensor) -> State:
    """The next state. `peak` (B,) is the brightness that the network is to see as 1."""
    ahead = state.estimate + _MOMENTUM * state.move
    correction = _DataConsistency.apply(ahead, model)
    unit = per_scan(peak, ahead)
    image, *hints = ((x / unit).flatten(0, 1) for x in (ahead + correction, correction, state.move))
    noise = (model.noise / peak).clamp(min=LEAST_NOISE).repeat_interleave(ahead.shape[1])
    level = (noise.square() + (_FIRST_LEVEL * _DECAY**state.step) ** 2).sqrt()
    estimate = prior.soft_project(image, hints, level, noise, model.real, pose).reshape(ahead.shape) * unit
    # The first step comes from nothing, and is no direction to go on in.
    return State(estimate, estimate - state.estimate if state.step else state.move, state.step + 1)


def first_image(model: LinearModel) -> Tensor:
    """What data consistency makes of an empty image: for MRI, nearly the zero-filled one."""
    return model.solve(model.backprojection, _RIDGE)


class _DataConsistency(torch.autograd.Function):
    """r − v = (AᴴA + ρ)⁻¹ Aᴴ(y − A v). It is affine in v with a symmetric matrix, so its gradient is one more solve."""

    @staticmethod
    def forward(context: Any, start: Tensor, model: LinearModel) -> Tensor:
        context.model = model
        return model.solve(model.backprojection - model.gram(start), _RIDGE)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        model = context.model
        return -model.solve(model.gram(gradients[0].resolve_conj()), _RIDGE), None


def pose_at(step: int, any_pose: bool) -> Pose:
    """A cycle of poses that covers the flow's grid evenly. Unless `any_pose`, an image is at most mirrored."""
    shift = (3 * step + step // 8) % 8 - 3, (5 * step + step // 2) % 8 - 3
    flips = [(), (-2, -1), (-1,), (-2,)][step // 2 % 4] if any_pose else (-1,) * (step % 2)
    return Pose(shift, any_pose and step % 2 == 1, flips)
