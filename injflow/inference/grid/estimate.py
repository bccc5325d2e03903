"""The posterior's centre for one scan: the iteration, with what it reads from the scan as it goes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from injflow.inference.grid.iteration import LEAST_NOISE, State, advance, pose_at, regularised_solve
from injflow.model.grid.prior import GridPrior
from injflow.physics.adapters import flat
from injflow.physics.linear_model import LinearModel

_STEPS_TO_FIND_THE_PEAK = 6
"""Under random sensing the first steps are much too dark. A round number, not tuned."""
_SETTLING_STEPS = 12
"""Later steps are averaged. By then the error that the network is told of has fallen to the noise."""
_INFERRED_STEPS = 12
"""Conjugate-gradient steps that split an estimate into its measured and inferred parts. Not tuned."""

Revise = Callable[[LinearModel, State], tuple[LinearModel, State]]
"""Called before each step, to improve the model from the estimate so far."""


@dataclass(frozen=True)
class Estimate:
    """`image` (B, P, H, W) for `model`. `wobble` is the last step's difference from it, and `peak` (B,) its scale."""

    model: LinearModel
    image: Tensor
    wobble: Tensor
    peak: Tensor

    @property
    def noise(self) -> Tensor:
        """The noise that inference assumes, (B,)."""
        return self.model.noise.maximum(LEAST_NOISE * self.peak)

    def inferred(self) -> Tensor:
        """The part of the image that the measurements do not fix: ρ (AᴴA + ρ)⁻¹ x, with ρ = noise²/mean x².

        The rest is what a prior that knows only the image's power would recover from them.
        """
        ridge = self.noise[:, None].square() / flat(self.image).square().mean(1, keepdim=True).clamp(min=1e-12)
        return self.image - regularised_solve(self.model, self.model.normal(self.image), ridge, _INFERRED_STEPS)


def estimate(prior: GridPrior, model: LinearModel, steps: int, revise: Revise | None = None) -> Estimate:
    """Run `steps` steps from nothing, and average the later ones. More steps only lengthen that average."""
    state, peak = State.start(model), peak_of(regularised_solve(model, model.backprojection, 0.05, model.steps))
    first = min(_SETTLING_STEPS, 2 * steps // 3)
    total = torch.zeros_like(state.estimate)
    for step in range(steps):
        if revise is not None and step < _SETTLING_STEPS:
            model, state = revise(model, state)
        state = advance(prior, model, state, pose_at(step, prior.architecture.any_pose), peak)
        if step < _STEPS_TO_FIND_THE_PEAK:
            peak = peak_of(state.estimate).maximum(peak / 2)
        if step >= first:
            total += state.estimate
    image = total / (steps - first)
    return Estimate(model, image, state.estimate - image, peak)


def peak_of(images: Tensor) -> Tensor:
    """The 99.9th percentile of each image's magnitude (B,), or a quarter of its maximum where few pixels are bright."""
    magnitudes = images.abs().amax(1).flatten(1)
    percentile = magnitudes.kthvalue(max(1, round(0.999 * magnitudes.shape[1])), 1).values
    return percentile.maximum(magnitudes.amax(1) / 4).clamp(min=1e-6)


def with_noise_from_residual(model: LinearModel, state: State, most: Tensor, margin: float) -> LinearModel:
    """The model with its noise set to `margin` times what the estimate leaves of the data, and at most `most`."""
    return replace(model, noise=most.minimum(margin * model.residual_std(state.estimate)))
