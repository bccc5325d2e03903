"""The prior of any size as a Gaussian denoiser, for deepinv's plug-and-play methods."""

import copy
import math
from pathlib import Path

import deepinv
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from injflow.core.devices import choose_device
from injflow.core.errors import InputError, dimensions
from injflow.core.tensors import peak_of
from injflow.inference.grid.iteration import LEAST_NOISE, pose_at
from injflow.io.storage.prior import prior_file, read_prior
from injflow.model.base import BasePrior
from injflow.model.grid.frame import blurred, channels, complex_image
from injflow.model.grid.prior import GridPrior

# These were chosen on validation brains and hands, at noise of 2% to 20% of the peak.
_LEVELS = (3.0, 2.0, 1.3, 1.0)
"""The error that the network is told to expect in each pass, in units of the noise. More passes gain nothing."""
_RIDGE = 0.5
_MOST_NOISE = 0.04
"""As a share of the peak. A noisier image is shown to the network darker."""
_BLACK_BLUR = 2.0
"""In pixels."""


class Denoiser(deepinv.models.Denoiser):
    """A prior of any size, or else the built-in one, as a denoiser of white Gaussian noise.

    The network was trained inside a reconstruction, and finds the noise from the data-consistency step before it.
    So a call is four steps of that iteration with A = I, each in another pose (cycle spinning), from x = y:

        r = (y + ρ x)/(1 + ρ)
        x ← soft projection of r, with the hint r − x

    It holds a frozen copy of the prior. Gradients reach the image and the noise level.
    """

    def __init__(self, prior: BasePrior | None = None, device: str | torch.device = "cpu") -> None:
        super().__init__()
        prior = read_prior(prior_file(Path("builtin"))) if prior is None else prior
        if not isinstance(prior, GridPrior):
            raise InputError("only a prior of any size is a denoiser. Give one from load_prior or train, or none.")
        self.prior = copy.deepcopy(prior).to(choose_device(device)).requires_grad_(False)

    def forward(self, x: Tensor, sigma: Tensor | ArrayLike, **kwargs: object) -> Tensor:
        """The images x (B, C, H, W) without their noise, in their own units and type.

        Two real channels are the parts of one complex image. Any other channels are denoised one by one.
        `sigma` is one number or one for each image, and means what it does to deepinv's `GaussianNoise`: the standard
        deviation of an entry of x. Each part of a complex tensor thus has sigma/√2.
        """
        if not isinstance(x, Tensor) or x.ndim != 4 or not x.numel() or not (x.is_floating_point() or x.is_complex()):
            raise InputError("the denoiser takes a tensor of floating-point or complex images, (B, C, H, W).")
        like = self.prior.scale
        noise = _for_each_image(sigma, len(x), like)
        if x.shape[1] == 2 and not x.is_complex():
            return channels(self._denoised(complex_image(x.to(like)), noise, real=False)).to(x).contiguous()
        planes = x.flatten(0, 1).to(like.device, like.dtype.to_complex())
        noise = noise.repeat_interleave(x.shape[1])
        if x.is_complex():
            return self._denoised(planes, noise / 2**0.5, real=False).reshape(x.shape).to(x)
        black = _black_level(planes, noise)
        return (self._denoised(planes - black, noise, real=True) + black).real.reshape(x.shape).to(x)

    def _denoised(self, noisy: Tensor, noise: Tensor, real: bool) -> Tensor:
        """For complex planes (B, H, W), whose parts each have the standard deviation `noise` (B,)."""
        largest = noisy.detach().abs().amax((1, 2)).maximum(noise.detach())
        largest = largest.where(largest > 0, 1)[:, None, None]
        peak = (peak_of((noisy / largest)[:, None]) * largest.flatten()).maximum(noise / _MOST_NOISE)
        y, share = noisy / peak[:, None, None], noise / peak
        told = share.clamp(min=LEAST_NOISE)
        x, no_move = y, torch.zeros_like(y)
        # The network computes in bfloat16 while gradients are being taken, so none are unless they are wanted.
        with torch.set_grad_enabled(y.requires_grad):
            for step, level in enumerate(_LEVELS):
                r = (y + _RIDGE * x) / (1 + _RIDGE)
                pose = pose_at(step, self.prior.architecture.any_pose)
                x = self.prior.soft_project(r, [r - x, no_move], level * told, told, real, pose)
        # Below the least noise that the network knows, the change falls with the variance, as in Tweedie's formula.
        return noisy + (x - y) * (peak * (share / told).square())[:, None, None]


def _black_level(noisy: Tensor, noise: Tensor) -> Tensor:
    """The darkest value (B, 1, 1) of each real plane without its noise. The network knows black as zero.

    The blur leaves noise of 1/(2√π width) times the size, whose lowest value is about three of those below zero.
    """
    darkest = blurred(noisy, _BLACK_BLUR).real.amin((1, 2))
    return (darkest + 3 * noise / (2 * math.pi**0.5 * _BLACK_BLUR))[:, None, None]


def _for_each_image(sigma: Tensor | ArrayLike, count: int, like: Tensor) -> Tensor:
    levels = torch.as_tensor(sigma).real.to(like)
    if levels.numel() not in (1, count) or levels.squeeze().ndim > 1:
        raise InputError(f"sigma is {dimensions(levels.shape)}, but it must be one number, or one for each of {count}.")
    if not (levels.isfinite() & (levels >= 0)).all():
        raise InputError("sigma must be finite, and not negative.")
    return levels.reshape(-1).expand(count)
