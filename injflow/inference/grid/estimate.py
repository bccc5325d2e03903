"""The posterior's centre: the iteration, with what it reads from the scans as it goes."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.inference.grid.iteration import LEAST_NOISE, State, advance, first_image, pose_at, regularised_solve
from injflow.model.grid.prior import GridPrior
from injflow.physics.adapters import flat
from injflow.physics.linear_model import LinearModel

_STEPS_TO_FIND_THE_PEAK = 6
"""Under random sensing the first steps are much too dark. A round number, not tuned."""
CHAIN = 24
"""The longest run of steps. Training follows a scan for 28, and beyond that the iteration drifts."""
_REVISED_STEPS = 12
"""After these the model is compressed, and stays as it is, so that the steps which are averaged belong to one."""
_MOST_NOISE = 0.05
"""As a share of the peak: about the most that the networks are trained with. A noisier scan is shown to them darker.
On a noisy validation brain this did better than 0.03 and 0.1."""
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
    """Take `steps` steps from nothing, and average the last third.

    Steps beyond `CHAIN` go into whole further chains, in other poses, which are averaged.
    """
    length, iterates = min(steps, CHAIN), list[Tensor]()
    peak, least = peak_of(first_image(model)), model.noise / _MOST_NOISE
    compressed: LinearModel | None = None
    for chain in range(max(1, steps // CHAIN)):
        state, total = State.start(model), torch.zeros_like(model.backprojection)
        for step in range(length):
            if revise is not None and chain == 0 and step < _REVISED_STEPS:
                model, state = revise(model, state)
            if chain == 0 and step == _REVISED_STEPS:
                compressed = model.compressed(state.estimate)
            pose = pose_at(step + (CHAIN + 3) * chain, prior.architecture.any_pose)
            state = advance(prior, compressed or model, state, pose, peak.maximum(least))
            if chain == 0 and step < _STEPS_TO_FIND_THE_PEAK:
                peak = peak_of(state.estimate).maximum(peak / 2)
            if step >= 2 * length // 3:
                total += state.estimate
        iterates.append(total / (length - 2 * length // 3))
    return Estimate(model, torch.stack(iterates).mean(0), state.estimate - iterates[-1], peak.maximum(least))


def peak_of(images: Tensor) -> Tensor:
    """The 99.9th percentile of each image's magnitude (B,), or a quarter of its maximum where few pixels are bright."""
    magnitudes = images.abs().amax(1).flatten(1)
    percentile = magnitudes.kthvalue(max(1, round(0.999 * magnitudes.shape[1])), 1).values
    return percentile.maximum(magnitudes.amax(1) / 4).clamp(min=1e-6)


def with_noise_from_residual(model: LinearModel, state: State, most: Tensor, margin: float) -> LinearModel:
    """The model with its noise set to `margin` times what the estimate leaves of the data, and at most `most`."""
    return model.with_noise(most.minimum(margin * model.residual_std(state.estimate)))
