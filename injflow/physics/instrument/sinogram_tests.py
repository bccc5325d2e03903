"""Cheap tests for structure in what an estimate leaves of a sinogram (C, detectors, views), with rising angles."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

DETECTORS, VIEWS = -2, -1
_SLIGHT = 0.05
"""A fault with under this share of the noise's power is in every real scan, and does no harm."""
ALIASING = 0.25
"""Pixels miss a sharp edge's projection by up to about this share of its second difference."""
_MEDIAN_OF_NORMAL = 0.6745


@dataclass(frozen=True)
class Misfit:
    """A sinogram's `readings`, the estimate's `fitted` values, and their `noise`, which is infinite if unmeasured."""

    readings: Tensor
    fitted: Tensor
    noise: Tensor

    @cached_property
    def errors(self) -> Tensor:
        return (self.readings - self.fitted) * self.noise.isfinite()

    @cached_property
    def slopes(self) -> Tensor:
        """How the fitted values change as a view moves up the detector."""
        if self.fitted.shape[DETECTORS] < 2:
            return torch.zeros_like(self.fitted)
        return -torch.gradient(self.fitted, dim=DETECTORS)[0]

    @cached_property
    def precision(self) -> Tensor:
        """Of each error. It falls if most errors are larger, since an understated noise level is no structure."""
        bends = windows(self.fitted, 3, DETECTORS) @ self.fitted.new_tensor([1.0, -2, 1])
        variance = self.noise.square() + (ALIASING * bends).square()
        usual = (self.errors.square() / variance)[self.noise.isfinite()].median() / _MEDIAN_OF_NORMAL**2
        return 1 / (variance * usual.clamp(min=1))

    def amounts(self, pattern: Tensor | float, axis: int) -> tuple[Tensor, Tensor]:
        """How much of the pattern the errors hold along this axis, by least squares, and the standard error of that.

        The error includes an amount that is too slight to matter.
        """
        information = (self.precision * pattern**2).sum((0, axis)).clamp(min=1e-30)
        count = self.noise.isfinite().sum((0, axis))
        amounts = (self.precision * pattern * self.errors).sum((0, axis)) / information
        return amounts, ((1 + _SLIGHT * count) / information).sqrt()

    @cached_property
    def spots(self) -> Tensor:
        """How far each reading stands out from its neighbours, both in its view and at its detector."""
        in_view = self.readings - medians(self.readings, 7, DETECTORS)
        at_detector = self.readings - medians(self.readings, 5, VIEWS)
        return in_view.abs().minimum(at_detector.abs()) * (in_view * at_detector > 0)

    @cached_property
    def stripes(self) -> tuple[Tensor, Tensor]:
        """By how much each detector's readings usually exceed its two neighbours', and the standard error of that.

        The object's own features pass slowly, so only some of the views count as independent.
        """
        bumps = (windows(self.readings, 3, DETECTORS) @ self.readings.new_tensor([-0.5, 1, -0.5])).mean(0)
        # A mirrored end would turn the object's slope into a bump.
        bumps[:1] = bumps[-1:] = 0
        usual = bumps.median(VIEWS).values
        spread = (bumps - usual[:, None]).abs().median(VIEWS).values / _MEDIAN_OF_NORMAL
        noise = self.noise.amin(0).median(VIEWS).values
        return beyond_neighbours(usual), spread.maximum(noise) * math.sqrt(2 / bumps.shape[VIEWS] + _SLIGHT)

    @cached_property
    def lone_stripes(self) -> Tensor:
        """`stripes`, as far as they also stand out from the slope on each side. An edge does from only one."""
        near = windows(self.readings, 5, DETECTORS)
        sides = (near @ near.new_tensor([[1.0, -2, 1, 0, 0], [0, 0, 1, -2, 1]]).T).mean(0).median(1).values
        stripes = self.stripes[0]
        return stripes.sign() * stripes.abs().minimum((stripes.sign()[:, None] * sides).amin(1).clamp(min=0))

    @cached_property
    def kinks(self) -> Tensor:
        """By how much the slope changes about each detector in nearly every view. A lone stripe does not change it."""
        near = windows(self.readings, 7, DETECTORS).diff()
        changes = (near[..., :3].median(-1).values - near[..., 3:].median(-1).values).mean(0)
        usual = changes.median(VIEWS).values
        return (usual.abs() - (changes - usual[:, None]).abs().median(VIEWS).values / _MEDIAN_OF_NORMAL).clamp(min=0)

    def local_scale(self, values: Tensor) -> Tensor:
        """The spread of the values about each reading, with its neighbours' noise. A few large ones are ignored."""
        spread = medians(medians(values.abs(), 7, VIEWS), 7, DETECTORS) / _MEDIAN_OF_NORMAL
        return spread.maximum(medians(self.noise, 5, VIEWS))


def excess(ratios: Tensor) -> float:
    """How far the ratios lie from 0, whether a few of them are large or many are a little so.

    It is the largest root mean square of the k largest, each over about what standard normal numbers reach.
    """
    counts = torch.arange(1, len(ratios) + 1).to(ratios)
    powers = ratios.square().sort(descending=True).values.cumsum(0) / counts
    return float((powers / (1 + 2 * (math.log(len(ratios)) - counts.log()))).max().sqrt())


def beyond_neighbours(profile: Tensor) -> Tensor:
    """A value for each detector, less the median of those about it."""
    return profile - medians(profile[None, :, None], 9, DETECTORS).flatten()


def largest_nearby(profile: Tensor) -> Tensor:
    """The largest of each detector's value and its two neighbours'."""
    return windows(profile[None, :, None], 3, DETECTORS).amax(-1).flatten()


def windows(values: Tensor, size: int, axis: int) -> Tensor:
    """Along a new last axis, the neighbourhood of each value (C, detectors, views). The ends are mirrored if long."""
    margins = (size // 2,) * 2
    mode = "reflect" if values.shape[axis] > size // 2 else "replicate"
    return nn.functional.pad(values, (*margins, 0, 0) if axis == VIEWS else (0, 0, *margins), mode).unfold(
        axis, size, 1
    )


def medians(values: Tensor, size: int, axis: int) -> Tensor:
    return windows(values, size, axis).median(-1).values
