"""The posterior's centre, by plug-and-play iteration (Venkatakrishnan, Bouman and Wohlberg, 2013).

`iteration` holds one step. This file runs the steps, and revises the image's peak, the coil maps and the noise level
on the way.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from injflow.core import progress
from injflow.core.tensors import flat, peak_of
from injflow.inference.grid.coupling import Coupling
from injflow.inference.grid.iteration import LEAST_NOISE, State, advance, first_image, pose_at
from injflow.inference.prepared import Display
from injflow.model.grid.prior import GridPrior
from injflow.physics.coil_maps import refined, with_maps_of
from injflow.physics.linear_model import LinearModel

_STEPS_TO_FIND_THE_PEAK = 6
"""Under random sensing the first iterates are much too dark. A round number, not tuned."""
CHAIN = 24
"""The steps of one run. Training follows a scan for 28, and beyond that the iteration drifts."""
FIRST_STEPS = 12
"""After these the model is compressed and then fixed, so that the iterates which are averaged share one model."""
_LATER_STEPS = 14
"""Those that follow, if the first went without some measurements. Slow scans of validation images needed two more."""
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


class Iteration:
    """The steps from a zero image to an estimate. The first of them can be taken `without` some measurements.

    The coil maps and the noise level of a `raw` scan are only first estimates, and an estimate's model holds the
    revised ones. With a `coupling` the images are cleaned together.
    """

    def __init__(
        self, prior: GridPrior, model: LinearModel, raw: bool = False, coupling: Coupling | None = None
    ) -> None:
        self._prior, self._raw, self._coupling = prior, raw, coupling
        self.model = model
        """Of all the measurements, with what any steps `without` some of them have revised."""
        self._stated_noise = model.noise
        self._least_peak = model.noise / prior.architecture.constants.most_noise
        self._peak = self._least_peak
        self._state = State.start(model)
        self._compressed: LinearModel | None = None

    def without(self, held: Tensor) -> Estimate:
        """The estimate after `FIRST_STEPS`, to which the `held` entries of the data have given nothing.

        It must be asked for before any other. Little is lost by going on from it, since those steps are far from done.
        """
        estimate = self._run(self.model.weighted(~held), FIRST_STEPS)
        if self._raw:
            self.model = with_maps_of(self.model, estimate.model).with_noise(estimate.model.noise)
        return estimate

    def finished(self, steps: int) -> Estimate:
        """The estimate from all the measurements. Any steps `without` some stand in for nearly half of these `steps`.

        Steps beyond `CHAIN` go into whole further chains, in other poses, which are averaged.
        """
        estimates = [self._run(self.model, chain_length(steps, begun=self._state.step > 0))]
        for chain in range(1, steps // CHAIN):
            self._state = State.start(self.model)
            estimates.append(self._run(estimates[0].model, CHAIN, chain))
        return replace(estimates[-1], image=torch.stack([each.image for each in estimates]).mean(0))

    def _run(self, model: LinearModel, length: int, chain: int = 0) -> Estimate:
        """Go on until the chain has this `length`, and average the new iterates of its last third."""
        state = self._state
        if chain == 0 and state.step == 0:
            self._peak = peak_of(first_image(model))
        burn_in = max(state.step, 2 * length // 3)
        total = torch.zeros_like(state.estimate)
        for step in range(state.step, length):
            if chain == 0 and step < FIRST_STEPS and self._raw:
                model, state = _revised(model, state, self._stated_noise)
            if chain == 0 and step == FIRST_STEPS:
                self._compressed = model.compressed(state.estimate)
            pose = pose_at(step + (CHAIN + 3) * chain, self._prior.architecture.any_pose)
            peak = self._peak.maximum(self._least_peak)
            state = advance(self._prior, self._compressed or model, state, pose, peak, self._coupling)
            if chain == 0 and step < _STEPS_TO_FIND_THE_PEAK:
                self._peak = peak_of(state.estimate).maximum(self._peak / 2)
            if step >= burn_in:
                total += state.estimate
            progress.step(len(peak))
        self._state, image = state, total / (length - burn_in)
        return Estimate(model, image, state.estimate - image, self._peak.maximum(self._least_peak))


def chain_length(steps: int, begun: bool) -> int:
    """The steps of the first chain, which may have `begun` without some measurements."""
    length = min(steps, CHAIN)
    return FIRST_STEPS + math.ceil(_LATER_STEPS * length / CHAIN) if begun else length


def plug_and_play(prior: GridPrior, model: LinearModel, steps: int, raw: bool = False) -> Estimate:
    """The estimate of an `Iteration` that has all the measurements from its start."""
    return Iteration(prior, model, raw).finished(steps)


def _revised(model: LinearModel, state: State, stated_noise: Tensor) -> tuple[LinearModel, State]:
    """Refine the coil maps at `_REFINING_STEPS`, and lower the noise level to what the residual supports."""
    if state.step in _REFINING_STEPS and model.data.shape[1] > 1:
        model, image = refined(model, state.estimate)
        state = replace(state, estimate=image)
    if state.step > 1:
        model = model.with_noise(stated_noise.minimum(_NOISE_MARGIN * model.residual_std(state.estimate)))
    return model, state
