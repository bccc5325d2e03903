"""A scan's check on itself: predict some of its measurements from the others, and compare."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.posterior import student_quantile
from injflow.inference.grid.artefacts import readout_axis
from injflow.inference.grid.estimate import estimate
from injflow.inference.grid.gaussian import LocalGaussian
from injflow.inference.grid.prepared import PreparedScan
from injflow.model.grid.prior import GridPrior
from injflow.physics import espirit
from injflow.physics.adapters import flat
from injflow.physics.linear_model import LinearModel

# Round numbers, not tuned.
_ONE_IN = 8
"""One line, view or sample in this many is held back."""
_STEPS, _DRAWS = 12, 4
_CENTRE = 24
"""Fully sampled k-space up to this width is never held back: without it a scan would be another kind of scan."""


@dataclass(frozen=True)
class HeldBack:
    """How far the held-back measurements lay from their predictions, and how far they were expected to.

    `entries` marks them in the data, and `prediction` is laid out as the data is. Each energy is that of the
    back-projected misses in one band of the flow's coordinates, (4,): `observed` is expected to be `of_posterior` +
    `of_noise`. `ratios` (M,) holds each miss over the root mean square of its `_DRAWS` draws.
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
        return (self.observed / (self.of_posterior + self.of_noise))[:-1].log().mean().div(2).exp()

    def coverage(self, level: float) -> Tensor:
        """The share of the misses within the central interval of that level.

        A ratio that is as expected follows Student's t.
        """
        return (self.ratios.abs() <= student_quantile(level, _DRAWS)).to(self.ratios).mean()


def check(prior: GridPrior, scan: PreparedScan, model: LinearModel) -> HeldBack | None:
    """Reconstruct without some measurements. It is None where the scan has too few to spare any."""
    held = choose(scan)
    if not held.any() or not (model.measured & ~held).any():
        return None
    others, own = model.weighted(~held), model.weighted(held)
    found = estimate(prior, others, _STEPS)
    posterior = LocalGaussian.about(prior, found, found.inferred())
    prediction = own.forward(found.image)
    misses = own.data - prediction
    expected = own.forward(posterior.deviations(0, _DRAWS))
    noise = own.random_noise(1, _DRAWS, found.noise)

    def energies(values: Tensor) -> Tensor:
        return torch.stack([band.square().sum() for band in posterior.bands(own.adjoint(values))]) / len(values) + 1e-20

    spread = flat(expected + noise).square().mean(0).sqrt()
    ratios = (flat(misses)[0] / spread)[spread > 0]
    return HeldBack(held, prediction, energies(misses), energies(expected), energies(noise), ratios)


def choose(scan: PreparedScan) -> Tensor:
    """Which entries to hold back, laid out as the data. They go as they were acquired: by lines, views or singly."""
    measured = scan.model.measured
    if scan.layout == "views":
        views = torch.arange(scan.measurement_shape[-1], device=measured.device)
        return scan.to_data(views % _ONE_IN == _ONE_IN // 2) & measured
    if scan.layout == "shots":
        shots = torch.arange(scan.measurement_shape[-2], device=measured.device)
        return scan.to_data((shots % _ONE_IN == _ONE_IN // 2)[:, None]) & measured
    if scan.layout == "other":
        return _at_random(measured)
    mask = scan.kspace_mask(measured)
    centre, free = espirit.full_centre(mask, _CENTRE), mask.clone()
    if (axis := readout_axis(mask)) is None:
        espirit.central(free, centre).fill_(False)
        return scan.to_data(_at_random(free))
    lines, width = mask.any(axis), centre[1 - axis]
    lines.narrow(0, len(lines) // 2 - width // 2, width).fill_(False)
    return scan.to_data((lines & (lines.cumsum(0) % _ONE_IN == _ONE_IN // 2)).unsqueeze(axis) & mask)


def _at_random(mask: Tensor) -> Tensor:
    chance = torch.rand(mask.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    return mask & (chance < 1 / _ONE_IN).to(mask.device)
