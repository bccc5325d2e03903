"""The posterior's centre, by plug-and-play iteration (Venkatakrishnan, Bouman and Wohlberg, 2013).

`iteration` holds one step. This file runs the steps, and revises the image's peak, the coil maps and the noise level
on the way.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from injflow.core import progress
from injflow.core.tensors import flat, peak_of
from injflow.inference.grid.coupling import Coupling
from injflow.inference.grid.iteration import LEAST_NOISE, State, advance, first_image, pose_at
from injflow.inference.prepared import Display
from injflow.model.grid.prior import GridPrior
from injflow.physics.coil_maps import refined
from injflow.physics.linear_model import LinearModel

_STEPS_TO_FIND_THE_PEAK = 6
"""Under random sensing the first iterates are much too dark. A round number, not tuned."""
CHAIN = 24
"""The longest run of steps. Training follows few scans for over 28, and beyond that the iteration drifts."""
_REVISED_STEPS = 12
"""After these the model is compressed and then fixed, so that the iterates which are averaged share one model."""
_INFERRED_STEPS = 12
"""Conjugate-gradient steps that split an estimate into its measured and inferred parts. Not tuned."""
_REFINING_STEPS = (5, 8, 11)
"""The steps before which estimated maps are fitted to the image. Earlier, its aliasing would get into them."""
_UNSETTLED = 0.05
"""The oscillation, as a share of the peak, beyond which an iteration has not converged."""
_NOISE_MARGIN = 1.1
"""The noise level over an estimate's residual. The residual corrects import's level, which is too high where the edge
of k-space holds signal."""


@dataclass(frozen=True)
class Estimate:
    """The estimated `image` (B, P, H, W) under `model`, and its `peak` (B,).

    `oscillation` is the last iterate minus the average that it is part of, which is small once the iteration settles.
    """

    model: LinearModel
    image: Tensor
    oscillation: Tensor
    peak: Tensor

    def __getitem__(self, rows: slice) -> "Estimate":
        return Estimate(self.model[rows], self.image[rows], self.oscillation[rows], self.peak[rows])

    @property
    def noise(self) -> Tensor:
        """The noise level that inference assumes, (B,)."""
        return self.model.noise.maximum(LEAST_NOISE * self.peak)

    def settled(self, display: Display) -> Tensor:
        """Whether the iteration has converged (B,), by what its oscillation adds to the reported image."""
        return display.change(self.oscillation).square().mean((1, 2, 3)).sqrt() < _UNSETTLED * self.peak

    def inferred(self) -> Tensor:
        """The part of the image that the measurements do not fix: ρ (AᴴA + ρ)⁻¹ x, with ρ = noise²/mean x².

        The rest is what a Wiener filter for a white image of the same power would recover from A x.
        """
        power = flat(self.image).square().mean(1, keepdim=True).clamp(min=1e-12)
        ridge = self.noise[:, None].square() / power
        return self.image - self.model.solve(self.model.gram(self.image), ridge, _INFERRED_STEPS)


def plug_and_play(
    prior: GridPrior, model: LinearModel, steps: int, raw: bool = False, coupling: Coupling | None = None
) -> Estimate:
    """Take `steps` steps from a zero image, and average the last third of the iterates.

    Steps beyond `CHAIN` go into whole further chains, in other poses, which are averaged. The coil maps and the noise
    level of a `raw` scan are only first estimates, and the returned model holds the revised ones. With a
    `coupling` the images are cleaned together.
    """
    length = min(steps, CHAIN)
    burn_in = 2 * length // 3
    peak = peak_of(first_image(model))
    least_peak = model.noise / prior.architecture.constants.most_noise
    stated_noise = model.noise
    compressed: LinearModel | None = None
    averages = []
    for chain in range(max(1, steps // CHAIN)):
        state = State.start(model)
        total = torch.zeros_like(model.backprojection)
        for step in range(length):
            if raw and chain == 0 and step < _REVISED_STEPS:
                model, state = _revised(model, state, stated_noise)
            if chain == 0 and step == _REVISED_STEPS:
                compressed = model.compressed(state.estimate)
            pose = pose_at(step + (CHAIN + 3) * chain, prior.architecture.any_pose)
            state = advance(prior, compressed or model, state, pose, peak.maximum(least_peak), coupling)
            if chain == 0 and step < _STEPS_TO_FIND_THE_PEAK:
                peak = peak_of(state.estimate).maximum(peak / 2)
            if step >= burn_in:
                total += state.estimate
            progress.step(len(peak))
        averages.append(total / (length - burn_in))
    return Estimate(model, torch.stack(averages).mean(0), state.estimate - averages[-1], peak.maximum(least_peak))


def _revised(model: LinearModel, state: State, stated_noise: Tensor) -> tuple[LinearModel, State]:
    """Refine the coil maps at `_REFINING_STEPS`, and lower the noise level to what the residual supports."""
    if state.step in _REFINING_STEPS and model.data.shape[1] > 1:
        model, image = refined(model, state.estimate)
        state = replace(state, estimate=image)
    if state.step > 1:
        model = model.with_noise(stated_noise.minimum(_NOISE_MARGIN * model.residual_std(state.estimate)))
    return model, state
