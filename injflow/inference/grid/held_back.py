"""A scan's check on itself: predict some of its measurements from the others, and compare."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.posterior import student_quantile
from injflow.core.tensors import flat, per_scan
from injflow.inference.grid.estimate import Estimate, estimate
from injflow.inference.grid.gaussian import LocalGaussian
from injflow.inference.prepared import PreparedScans
from injflow.model.grid.prior import GridPrior

# Round numbers, not tuned.
_ONE_IN = 8
"""One line, view or sample in this many is held back."""
_STEPS, _DRAWS = 12, 4


@dataclass(frozen=True)
class HeldBack:
    """How far the held-back measurements lay from their predictions, and how far they were expected to.

    `entries` marks them in the data, and `prediction` is laid out as the data is. Each energy is that of the
    back-projected misses in one band of the flow's coordinates, (B, 4): `observed` is expected to be `of_posterior` +
    `of_noise`. `ratios` (B, M) holds each miss over the root mean square of its `_DRAWS` draws, and otherwise NaN.
    A scan with too few measurements to spare any has NaN throughout.
    """

    entries: Tensor
    prediction: Tensor
    observed: Tensor
    of_posterior: Tensor
    of_noise: Tensor
    ratios: Tensor

    @property
    def error(self) -> Tensor:
        """The misses as a multiple of what was expected: the geometric mean over the three bands of details."""
        return (self.observed / (self.of_posterior + self.of_noise))[:, :-1].log().mean(1).div(2).exp()

    def coverage(self, level: float) -> Tensor:
        """The share of each scan's misses within the central interval of that level.

        A ratio that is as expected follows Student's t.
        """
        sizes = self.ratios.abs()
        return (sizes <= student_quantile(level, _DRAWS)).to(sizes).sum(1) / (sizes >= 0).to(sizes).sum(1)


def check(prior: GridPrior, scans: PreparedScans, whole: Estimate) -> HeldBack | None:
    """Reconstruct without some of the measurements behind `whole`. It is None where no scan can spare any."""
    model, held = whole.model, choose(scans)
    held = held & per_scan((model.measured & ~held).flatten(1).any(1), held)
    if not (spared := held.flatten(1).any(1)).any():
        return None
    others, own = model.weighted(~held).compressed(whole.image), model.weighted(held)
    found = estimate(prior, others, _STEPS)
    posterior, seeds = LocalGaussian.about(prior, found, found.inferred()), torch.zeros_like(scans.seeds)
    prediction = own.forward(found.image)
    misses, draws = own.data - prediction, posterior.deviations(seeds, _DRAWS)
    white = own.white_noise(seeds - 1 - torch.arange(_DRAWS, device=seeds.device)[:, None])
    noise = white.mul_(own.measured * per_scan(found.noise, own.data))

    def energies(images: Tensor) -> Tensor:
        bands = (band.square().sum((1, 2, 3)).view(len(images), len(seeds), -1) for band in posterior.bands(images))
        return (torch.stack([band.sum(2).mean(0) for band in bands], 1) + 1e-20).where(spared[:, None], torch.nan)

    observed, of_posterior, of_noise = map(energies, (own.adjoint(misses)[None], own.gram(draws), own.adjoint(noise)))
    spread = flat(own.forward(draws).add_(noise).flatten(0, 1)).square_().unflatten(0, (_DRAWS, -1)).mean(0).sqrt_()
    ratios = (flat(misses) / spread).where(spread > 0, torch.nan)
    return HeldBack(held, prediction, observed, of_posterior, of_noise, ratios)


def choose(scans: PreparedScans) -> Tensor:
    """Which entries to hold back, laid out as the data. They go by the groups in which they were acquired."""
    return scans.model.measured & (scans.groups.labels % _ONE_IN == _ONE_IN // 2)
