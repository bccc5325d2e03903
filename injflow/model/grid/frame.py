"""How an image is shown to the networks: its smooth phase taken off, shifted and turned, as two real channels."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.noise_table import normal_rows
from injflow.model.grid.transform import wrapped

_PHASE_BLUR = 4.0
"""In pixels. At a side of 256 it passes about the 20 central lines that scans sample in full. Not tuned."""


def channels(z: Tensor) -> Tensor:
    """From complex (B, H, W) to (B, 2, H, W), without a copy."""
    return torch.view_as_real(z.resolve_conj()).permute(0, 3, 1, 2)


def complex_image(x: Tensor) -> Tensor:
    """The inverse of `channels`."""
    return torch.view_as_complex(x.permute(0, 2, 3, 1).contiguous())


def blurred(z: Tensor, width: float) -> Tensor:
    """The periodic convolution of (…, H, W) with a Gaussian whose standard deviation is `width` pixels."""
    return torch.fft.ifft2(torch.fft.fft2(z) * _gaussian_spectrum(z, width))


def smooth_noise(seeds: Tensor, like: Tensor, width: float) -> Tensor:
    """Real white noise (…, P, H, W) for seeds (…), blurred as by `blurred` and scaled to a mean square of 1."""
    planes, *sides = like.shape[-3:]
    real = like.real
    white = normal_rows(seeds, planes * math.prod(sides), real).unflatten(-1, (planes, *sides))
    half_spectrum = _gaussian_spectrum(real, width)[:, : sides[1] // 2 + 1]
    field = torch.fft.irfft2(torch.fft.rfft2(white) * half_spectrum, sides)
    return field * field.square().mean((-2, -1), keepdim=True).rsqrt()


def _gaussian_spectrum(like: Tensor, width: float) -> Tensor:
    rows, columns = (
        torch.exp(-2 * (math.pi * width * torch.fft.fftfreq(side, device=like.device)) ** 2) for side in like.shape[-2:]
    )
    # Denormal numbers are slow on some processors.
    return torch.nn.functional.threshold(rows[:, None].clamp(min=1e-15) * columns.clamp(min=1e-15), 1e-12, 0)


def smooth_phase(z: Tensor) -> Tensor:
    """exp(iφ), for the phase φ of the blurred images (…, H, W). Removing it hides any global phase from the prior."""
    return (blurred(z.detach(), _PHASE_BLUR) + 1e-9).sgn()


@dataclass(frozen=True)
class Pose:
    """A shift in pixels, then perhaps a transposition, then a flip of some axes, which also conjugates.

    Haar's grid favours some positions and directions. A new pose at each step averages that out (cycle spinning).
    """

    shift: tuple[int, int] = (0, 0)
    transposed: bool = False
    flipped: tuple[int, ...] = ()

    def apply(self, z: Tensor) -> Tensor:
        """Images (…, H, W) in this pose, padded periodically to sides that the flow takes."""
        z = wrapped(z.roll(self.shift, (-2, -1)))
        z = z.mT.contiguous() if self.transposed else z
        return z.flip(self.flipped).conj() if self.flipped else z

    def undo(self, z: Tensor, sides: tuple[int, ...]) -> Tensor:
        """The inverse of `apply`, for images that had these sides."""
        z = z.flip(self.flipped).conj().resolve_conj() if self.flipped else z
        z = z.mT if self.transposed else z
        return z[..., : sides[0], : sides[1]].roll((-self.shift[0], -self.shift[1]), (-2, -1))
