"""A scan's check on itself: predict some of its measurements from the others, and compare."""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.posterior import student_quantile
from injflow.inference.grid.estimate import Estimate, estimate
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

    Each energy is that of the back-projected misses in one band of the flow's coordinates, (4,). `observed` is
    expected to be `of_posterior` + `of_noise`. `misses` (M,) are the misses themselves, and `expected` (draws, M) and
    `noise` (draws, M) are draws of their two parts.
    """

    observed: Tensor
    of_posterior: Tensor
    of_noise: Tensor
    misses: Tensor
    expected: Tensor
    noise: Tensor

    @property
    def error(self) -> Tensor:
        """The misses as a multiple of what was expected: the geometric mean over the three bands of details."""
        return (self.observed / (self.of_posterior + self.of_noise))[:-1].log().mean().div(2).exp()

    def coverage(self, level: float) -> Tensor:
        """The share of the misses within the central interval of that level.

        Over the draws' spread, a miss that is as expected follows Student's t.
        """
        spread = (self.expected + self.noise).square().mean(0).sqrt()
        return (self.misses.abs() <= student_quantile(level, len(self.expected)) * spread).to(spread).mean()


def check(prior: GridPrior, scan: PreparedScan, model: LinearModel) -> HeldBack | None:
    """Reconstruct without some measurements. It is None where the scan has too few to spare any."""
    held = choose(scan)
    if not held.any() or not (model.measured & ~held).any():
        return None
    others, own = model.weighted(~held), model.weighted(held)
    found = estimate(prior, others, _STEPS)
    posterior = LocalGaussian.about(prior, found, found.inferred())
    misses = own.data - own.forward(found.image)
    expected = own.forward(posterior.deviations(0, _DRAWS))
    noise = own.random_noise(1, _DRAWS, found.noise)

    def energies(values: Tensor) -> Tensor:
        return torch.stack([band.square().sum() for band in posterior.bands(own.adjoint(values))]) / len(values) + 1e-20

    kept = flat(torch.ones_like(misses) * (1 + 1j if misses.is_complex() else 1) * own.measured)[0] != 0
    parts = misses, expected, noise
    return HeldBack(*map(energies, parts), flat(misses)[0, kept], *(flat(part)[:, kept] for part in parts[1:]))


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
    mask = scan.to_kspace(measured.float()) > 0
    free = mask.clone()
    centre = espirit.full_centre(mask, _CENTRE)
    for axis in (0, 1):
        lines = mask.any(axis)
        if (mask == mask.any(1 - axis, keepdim=True) & lines.unsqueeze(axis)).all() and _is_thinner(mask, 1 - axis):
            middle = len(lines) // 2 - centre[1 - axis] // 2
            lines[middle : middle + centre[1 - axis]] = False
            return scan.to_data((lines & (lines.cumsum(0) % _ONE_IN == _ONE_IN // 2)).unsqueeze(axis) & mask)
    espirit.central(free, centre).fill_(False)
    return scan.to_data(_at_random(free))


def _is_thinner(mask: Tensor, axis: int) -> bool:
    """Whether more of this axis is missing than of the other."""
    return bool(mask.any(1 - axis).float().mean() < mask.any(axis).float().mean())


def _at_random(mask: Tensor) -> Tensor:
    chance = torch.rand(mask.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    return mask & (chance < 1 / _ONE_IN).to(mask.device)


def spike(scan: PreparedScan, found: Estimate) -> float:
    """The most power that the estimate leaves in one sample of k-space, over its neighbours' mean or the noise.

    The centre is left out, where the signal is so strong that any error in the model stands out.
    """
    if scan.layout != "kspace":
        return 0.0
    model = found.model
    power = scan.to_kspace((model.data - model.forward(found.image)).abs().square())
    counts = scan.to_kspace(model.measured.expand(model.data.shape).to(power) * (1 + model.data.is_complex()))
    sums, totals = torch.nn.functional.avg_pool2d(torch.stack([power, counts]), 9, 1, 4) * 81
    around = ((sums - power) / (totals - counts).clamp(min=1)).maximum(found.noise.square())
    ratios = power / counts.clamp(min=1) / around
    espirit.central(ratios, tuple(min(8, side) for side in ratios.shape)).zero_()
    return float(ratios.max())
