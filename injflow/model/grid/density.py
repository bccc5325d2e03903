"""The injective flow of any size, and the density of whole images that it belongs to.

    x = F(z) + r          F = G∘T0, where G pads the half-resolution image c = T0(z) with zeros and inverts Haar
    log p(x | σ) = log N(z; 0, I) − Σ log-volumes + log p(r | c, σ)

The first two terms are Lemma 8's. r is the finest level of details, which is orthogonal to the range. T0 and r's
density are made alike, of Haar levels with conditional couplings. p(x | σ) is the density of images whose peak is near
1 with white noise of standard deviation σ in each real number.
"""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from injflow.core.arrays import Shape
from injflow.core.tensors import per_scan
from injflow.layers.base import Chain, Layer
from injflow.layers.details import DetailCouplings
from injflow.layers.shaping import ZeroPad
from injflow.layers.wavelet import Haar, halved
from injflow.model.flow import InjectiveFlow
from injflow.model.grid.frame import channels, smooth_phase

NOISE_LEVELS = 0.004, 0.25
"""The range of σ that the density is trained for."""
_PLAIN_NOISE = 0.01
"""The σ of `flow`, which is about that of a fully sampled scan."""


class ImageDensity(nn.Module):
    """p(x | σ) for real or complex images of any size. It has a level for each of the `widths`, from the finest."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(DetailCouplings(width, 2.0 ** (1 + level)) for level, width in enumerate(widths))
        # Of the mean of each block that the last level leaves, for its real and imaginary parts.
        self.centre = nn.Parameter(torch.tensor([0.3, 0.0]))
        self.log_spread = nn.Parameter(torch.tensor([0.25, 0.05]).log())

    def kernels(self) -> list[nn.Parameter]:
        """The weights that suit Muon."""
        return [kernel for level in self.levels for kernel in cast(DetailCouplings, level).kernels()]

    def log_prob(self, images: Tensor, noise: Tensor) -> Tensor:
        """log p(x | σ) in nats (B,), for real or complex images (B, H, W) and `noise` (B,). It is differentiable in x.

        A complex image is judged with its smooth phase taken off, and the gradient holds that phase fixed.
        """
        x = channels(images * smooth_phase(images).conj()) if images.is_complex() else images[:, None]
        latents, log_volume = self.bijection(x.shape[1:], noise).pull(x)
        return -(latents.square() + math.log(2 * math.pi)).sum(1) / 2 - log_volume

    def denoise(self, images: Tensor, noise: Tensor) -> Tensor:
        """Tweedie's formula for the mean of the clean images, x + σ² ∇log p(x | σ). The shapes are `log_prob`'s."""
        with torch.enable_grad():
            x = images.detach().requires_grad_()
            (score,) = torch.autograd.grad(self.log_prob(x, noise).sum(), x)
        return images + per_scan(noise, images).square() * score

    def bijection(self, shape: Shape, noise: Tensor, level: int = 0) -> Layer:
        """The map from standard normal rows to images of `shape`, (1, H, W) if real and (2, H, W) if complex.

        A row starts with F's latent z, and ends with r's. From `level` 1 the map is T0. It shares these weights.
        """
        if level == len(self.levels):
            return _Blocks(shape, self.centre, self.log_spread, 2.0**level)
        couplings = cast(DetailCouplings, self.levels[level])
        return _Level(shape, self.bijection(halved(shape), noise, level + 1), couplings, noise)

    def flow(self, shape: Shape) -> InjectiveFlow:
        """F for images of `shape` (C, H, W). Two channels are one complex image, and any others are independent."""
        code = halved(shape)
        parts = 2 if shape[0] == 2 else 1
        t0 = self.bijection((parts, *code[1:]), self.centre.new_full((1,), _PLAIN_NOISE), 1)
        latent = (math.prod(code),)
        manifold = Chain(latent, [ZeroPad(code, (math.prod(shape),)), Haar(shape)])
        return InjectiveFlow(Chain(latent, [_EachChannel(t0, shape[0] // parts)]), manifold, shape)


class _Level(Layer):
    """From latents to an image: `coarser` makes c from the first of them, and the couplings make d from the rest."""

    def __init__(self, shape: Shape, coarser: Layer, couplings: DetailCouplings, noise: Tensor) -> None:
        super().__init__((math.prod(shape),), shape)
        self.coarser, self.couplings, self.haar, self.noise = coarser, couplings, Haar(shape), noise

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        first, rest = x.tensor_split(self.coarser.shape_in, 1)
        coarse, log_volume = self.coarser.push(first)
        latents, present = map(self.haar.unflattened, (rest, torch.ones_like(rest[:1])))
        details, log_volumes = self.couplings.push(latents, coarse, self.noise.to(x), present)
        return self.haar.synthesise(coarse, details), log_volume + self._total(log_volumes)

    def pull(self, y: Tensor) -> tuple[Tensor, Tensor]:
        coarse, details = self.haar.analyse(y)
        first, log_volume = self.coarser.pull(coarse)
        latents, log_volumes = self.couplings.pull(details, coarse, self.noise.to(y))
        return torch.cat([first, self.haar.flattened(latents)], 1), log_volume + self._total(log_volumes)

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        return self.pull(y)[0]

    def _total(self, log_volumes: Tensor) -> Tensor:
        return self.haar.flattened(log_volumes).sum(1) + self.haar.log_volume


class _Blocks(Layer):
    """The affine map from latents to the coarsest image, which is `gain` times the means of its blocks."""

    def __init__(self, shape: Shape, centre: nn.Parameter, log_spread: nn.Parameter, gain: float) -> None:
        super().__init__((math.prod(shape),), shape)
        self.centre, self.log_spread, self.gain = centre, log_spread, gain

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        shift, scale = self._affine()
        log_volume = math.prod(self.shape_out[1:]) * scale.log().sum()
        return shift + scale * x.unflatten(1, self.shape_out), log_volume.expand(len(x))

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        shift, scale = self._affine()
        return ((y - shift) / scale).flatten(1)

    def _affine(self) -> tuple[Tensor, Tensor]:
        parts = self.shape_out[0]
        return self.gain * self.centre[:parts, None, None], self.gain * self.log_spread[:parts, None, None].exp()


class _EachChannel(Layer):
    """A bijection, applied to each of `count` equal parts of flat rows."""

    def __init__(self, layer: Layer, count: int) -> None:
        super().__init__((count * layer.shape_in[0],), (count * layer.shape_in[0],))
        self.layer = layer

    def push(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y, log_volume = self.layer.push(x.reshape(-1, *self.layer.shape_in))
        return y.reshape(x.shape), log_volume.reshape(len(x), -1).sum(1)

    def pull(self, y: Tensor) -> tuple[Tensor, Tensor]:
        x, log_volume = self.layer.pull(y.reshape(-1, *self.layer.shape_out))
        return x.reshape(y.shape), log_volume.reshape(len(y), -1).sum(1)

    def pseudo_inverse(self, y: Tensor) -> Tensor:
        return self.pull(y)[0]
