"""Errors that pixels share across a whole scan.

The estimate treats like pixels alike. If it makes one tissue too dark or too smooth, it does so wherever that tissue
is. Such errors are a small part of any pixel's variance, but they do not average out, so they rule the error of an
area or a histogram. Brightness v stands in for the tissue, and a draw r from the prior becomes

    exp(ω g(v) − ω²) r + α t h(v) + β a d/√(1 + |d/t|²)

t is the prior's standard deviation at each pixel, and d the estimate's finest details. g and h are smooth Gaussian
processes of unit variance, and a is standard normal.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from injflow.core.noise_table import normal_rows
from injflow.model.grid.frame import blurred

# α, β and the number of tones maximise the likelihood of the true errors' sums over each eighth of the object, by
# brightness, and along its details, in 41 simulated scans of validation images. ω is the standard deviation of the log
# of the errors' size between those eighths.
_TONE, _SHARPNESS, _SIZE = 0.28, 0.28, 0.1
_TONES = 14
"""The correlation lengths of g and h from black to the peak."""
_DETAIL_BLUR = 0.7
"""In pixels. d is what this blur removes."""


class SharedErrors:
    """For an `image` (B, P, H, W) without its phase, its `peak` (B,), and the `scales` of a `LocalGaussian`."""

    def __init__(self, image: Tensor, peak: Tensor, scales: Sequence[Tensor]) -> None:
        self._std = pixel_std(scales)[..., : image.shape[2], : image.shape[3]].reshape(image.shape)
        details = image - blurred(image, _DETAIL_BLUR)
        self._details = details * (1 + (details.abs() / self._std).square()).rsqrt()
        tones = _TONES * (image.abs().flatten(1) / peak[:, None]).clamp(max=1)
        distances = tones[:, None] - torch.arange(_TONES + 1, device=image.device)[:, None]
        # Denormal numbers are slow on some processors.
        bumps = distances.square_().clamp_(max=20).neg_().exp_()
        self._bumps = bumps * bumps.square().sum(1, keepdim=True).rsqrt()

    def offsets(self, seeds: Tensor) -> Tensor:
        """The formula's last two terms (N, B, P, H, W), for seeds (N, B)."""
        sharpness, weights = normal_rows(seeds, _TONES + 2, self._bumps).tensor_split([1], 2)
        return _SHARPNESS * sharpness[..., None, None] * self._details + self._process(_TONE * weights) * self._std

    def factors(self, seeds: Tensor) -> Tensor:
        """The formula's factor on r, whose mean square is 1. The shapes are those of `offsets`."""
        return self._process(_SIZE * normal_rows(seeds, _TONES + 1, self._bumps)).sub_(_SIZE**2).exp_()

    def _process(self, weights: Tensor) -> Tensor:
        return (weights.transpose(0, 1) @ self._bumps).transpose(0, 1).unflatten(2, self._std.shape[1:])


def pixel_std(scales: Sequence[Tensor]) -> Tensor:
    """The standard deviation (N, 1, H, W) that the detail bands of `scales` give each pixel, without their grid."""
    variances = (
        interpolate(3 / 4**level * band.square().mean(1, keepdim=True), scale_factor=2**level, mode="bilinear")
        for level, band in enumerate(scales[:-1], 1)
    )
    return torch.stack(list(variances)).sum(0).sqrt()
