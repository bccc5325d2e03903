"""The posterior's centre: the iteration, with what it reads from the scans as it goes."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from injflow.core.tensors import flat, peak_of
from injflow.inference.grid.iteration import LEAST_NOISE, State, advance, first_image, pose_at
from injflow.model.grid.prior import GridPrior
from injflow.physics.coil_maps import refined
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
_REFINING_STEPS = (5, 8, 11)
"""The steps before which estimated maps are fitted to the image. Earlier, its aliasing would get into them."""
_NOISE_MARGIN = 1.1
"""An estimate leaves about 0.9 of the noise. Import's level is too high where the edge of k-space holds signal, and
following the residual down gained up to 0.7 dB on such simulated scans."""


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
        return self.image - self.model.solve(self.model.gram(self.image), ridge, _INFERRED_STEPS)


def estimate(prior: GridPrior, model: LinearModel, steps: int, raw: bool = False) -> Estimate:
    """Take `steps` steps from nothing, and average the last third.

    Steps beyond `CHAIN` go into whole further chains, in other poses, which are averaged. The coil maps and the noise
    level of a `raw` scan are first estimates, and are revised on the way.
    """
    length, iterates = min(steps, CHAIN), list[Tensor]()
    peak, least = peak_of(first_image(model)), model.noise / _MOST_NOISE
    stated_noise = model.noise
    compressed: LinearModel | None = None
    for chain in range(max(1, steps // CHAIN)):
        state, total = State.start(model), torch.zeros_like(model.backprojection)
        for step in range(length):
            if raw and chain == 0 and step < _REVISED_STEPS:
                model, state = _revised(model, state, stated_noise)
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


def _revised(model: LinearModel, state: State, most_noise: Tensor) -> tuple[LinearModel, State]:
    """With the maps fitted to the estimate, at some steps, and the noise lowered to what that leaves of the data."""
    if state.step in _REFINING_STEPS and model.data.shape[1] > 1:
        model, image = refined(model, state.estimate)
        state = replace(state, estimate=image)
    if state.step > 1:
        model = model.with_noise(most_noise.minimum(_NOISE_MARGIN * model.residual_std(state.estimate)))
    return model, state
