"""Cross-validation within one scan: predict some of its measurements from the others, and compare."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core import progress
from injflow.core.posterior import student_quantile
from injflow.core.tensors import flat, per_scan
from injflow.inference.grid.coupling import Coupling
from injflow.inference.grid.estimate import Estimate, plug_and_play
from injflow.inference.grid.gaussian import LocalGaussian
from injflow.inference.prepared import PreparedScans
from injflow.model.grid.prior import GridPrior

# Round numbers, not tuned.
_ONE_IN = 8
"""One line, view or sample in this many is held back."""
STEPS, DRAWS = 12, 4


@dataclass(frozen=True)
class HeldBack:
    """The errors in predicting the held-back measurements, and their expected size.

    `entries` marks those measurements in the data, and `prediction` has the data's shape. Each energy (B, 4) is that
    of the back-projected errors in the four bands of the posterior's basis: `observed` is expected to be `of_posterior`
    + `of_noise`. `ratios` (B, M) holds each error over the root mean square of `DRAWS` simulated ones, and NaN at
    other entries. A scan with too few measurements to spare any has NaN throughout.
    """

    entries: Tensor
    prediction: Tensor
    observed: Tensor
    of_posterior: Tensor
    of_noise: Tensor
    ratios: Tensor

    def __getitem__(self, rows: slice) -> "HeldBack":
        return HeldBack(**{name: part if len(part) == 1 else part[rows] for name, part in vars(self).items()})

    @property
    def error(self) -> Tensor:
        """The errors as a multiple of their expected size, (B,): the geometric mean over the three detail bands."""
        return (self.observed / (self.of_posterior + self.of_noise))[:, :-1].log().mean(1).div(2).exp()

    def coverage(self, level: float) -> Tensor:
        """The share of each scan's errors within the central interval of that level.

        A ratio that is as expected follows Student's t.
        """
        sizes = self.ratios.abs()
        return (sizes <= student_quantile(level, DRAWS)).to(sizes).sum(1) / (sizes >= 0).to(sizes).sum(1)


def check(
    prior: GridPrior, scans: PreparedScans, full_estimate: Estimate, coupling: Coupling | None = None
) -> HeldBack | None:
    """Reconstruct again without some measurements, and predict them. It is None where no scan can spare any."""
    model = full_estimate.model
    held = choose(scans)
    has_others = (model.measured & ~held).flatten(1).any(1)
    held = held & per_scan(has_others, held)
    checked = held.flatten(1).any(1)
    if not checked.any():
        return None
    progress.stage("checking itself")
    held_model = model.weighted(held)

    estimate = _without(prior, full_estimate, held, coupling)
    posterior = LocalGaussian.about(prior, estimate, estimate.inferred())
    prediction = held_model.forward(estimate.image)
    errors = held_model.data - prediction

    seeds = torch.zeros_like(scans.seeds)
    draws = posterior.deviations(seeds, DRAWS)
    noise = held_model.white_noise(seeds - 1 - torch.arange(DRAWS, device=seeds.device)[:, None])
    noise.mul_(held_model.measured * per_scan(estimate.noise, held_model.data))

    def energies(images: Tensor) -> Tensor:
        bands = (band.square().sum((1, 2, 3)).view(len(images), len(seeds), -1) for band in posterior.bands(images))
        return (torch.stack([band.sum(2).mean(0) for band in bands], 1) + 1e-20).where(checked[:, None], torch.nan)

    observed = energies(held_model.adjoint(errors)[None])
    of_posterior = energies(held_model.gram(draws))
    of_noise = energies(held_model.adjoint(noise))
    simulated_errors = flat(held_model.forward(draws).add_(noise).flatten(0, 1))
    spread = simulated_errors.square_().unflatten(0, (DRAWS, -1)).mean(0).sqrt_()
    ratios = (flat(errors) / spread).where(spread > 0, torch.nan)
    return HeldBack(held, prediction, observed, of_posterior, of_noise, ratios)


def predicted_alone(prior: GridPrior, full_estimate: Estimate, held: Tensor) -> Tensor:
    """What `check` would predict of the `held` entries with no coupling."""
    return full_estimate.model.weighted(held).forward(_without(prior, full_estimate, held).image)


def _without(prior: GridPrior, full_estimate: Estimate, held: Tensor, coupling: Coupling | None = None) -> Estimate:
    kept_model = full_estimate.model.weighted(~held).compressed(full_estimate.image)
    return plug_and_play(prior, kept_model, STEPS, coupling=coupling)


def choose(scans: PreparedScans) -> Tensor:
    """A mask of the data's entries to hold back: whole lines, shots or views, where the scan has them."""
    return scans.model.measured & (scans.groups.labels % _ONE_IN == _ONE_IN // 2)
