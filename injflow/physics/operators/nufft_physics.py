"""MRI on a trajectory as a deepinv operator."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from injflow.physics.operators.nufft import density_weights, in_band, to_images, to_samples
from injflow.physics.operators.product import Map, Product


class NufftPhysics(LinearPhysics):
    """y_k = F(S_k x) on a trajectory, as (B, 2, K, shots, samples), for real images or two channels.

    Each buffer has one row, or one for each image. FINUFFT runs on the CPU, but `weighted_normal` needs it only once.
    """

    exact_adjoint = True
    trajectory: Tensor
    maps: Tensor
    inside: Tensor
    density: Tensor

    def __init__(self, trajectory: np.ndarray, coil_maps: np.ndarray, image_shape: tuple[int, ...]) -> None:
        super().__init__(img_size=image_shape)
        trajectory, maps = (part.reshape(-1, *part.shape[-3:]) for part in (trajectory, coil_maps))
        density = [density_weights(each.reshape(-1, 2), image_shape[1:]).reshape(each.shape[:2]) for each in trajectory]
        self.register_buffer("trajectory", torch.tensor(trajectory))
        self.register_buffer("maps", torch.view_as_real(torch.tensor(maps, dtype=torch.complex64)))
        self.register_buffer("inside", torch.tensor(in_band(trajectory, image_shape[1:]))[:, None, None].float())
        self.register_buffer("density", torch.tensor(np.stack(density))[:, None, None])

    @property
    def crowding(self) -> Tensor:
        """How many times denser each sample's neighbours lie than the sparsest do. It broadcasts to y."""
        sparse = self.density.flatten(1).quantile(0.9, 1).view(-1, 1, 1, 1, 1)
        return torch.where(self.density > 0, sparse / self.density, 1).clamp(min=1)

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        return Product.apply(x.expand(self._count(x), -1, -1, -1), self._measure, self._gather)

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        return Product.apply(y, self._gather, self._measure)

    def A_dagger(self, y: Tensor, **kwargs: Any) -> Tensor:
        """Density-compensated gridding, with the coils combined by least squares. For real images, its magnitude."""
        power = self.maps.square().sum((1, 4))[:, None]
        image = self._combined(y * self.density) / power.maximum(1e-6 * power.amax((2, 3), keepdim=True))
        return image.abs() if self.img_size[0] == 1 else self._channels(image)

    def weighted_normal(self, weights: Tensor) -> Map:
        """The map x ↦ Aᵀ(weights·A x). It is Toeplitz in each coil: a convolution on a grid of twice the sides."""
        weights = weights.expand(1, 2, self.maps.shape[1], *self.trajectory.shape[1:3]) * self.inside[:1]
        if max(len(self.trajectory), len(self.maps)) > 1 or not torch.equal(weights[:, 0], weights[:, 1]):
            return lambda x: self.A_adjoint(weights * self.A(x))
        rows = weights[0, 0] if (weights[0, 0] != weights[0, 0, :1]).any() else weights[0, 0, :1]
        sides, points = self.img_size[1:], 2 * self.trajectory[0].flatten(0, 1).numpy(force=True)
        kernel = to_images(
            rows.flatten(1).to(torch.complex128).numpy(force=True), points, tuple(2 * side for side in sides)
        )
        spectrum = torch.fft.fft2(torch.fft.ifftshift(torch.from_numpy(kernel), (1, 2))).real
        convolve = partial(self._convolved, (2 * spectrum / math.sqrt(math.prod(sides))).to(weights))
        return lambda x: Product.apply(x, convolve, convolve)

    def _convolved(self, spectrum: Tensor, x: Tensor) -> Tensor:
        """Coil by coil, which stays in the cache, and axis by axis, which leaves out the rows of padding."""
        (height, width), maps, images = self.img_size[1:], torch.view_as_complex(self.maps)[0], self._complex(x)
        total = torch.zeros_like(images)
        for image, result in zip(images, total, strict=True):
            for coil, gains in zip(maps, spectrum.expand(len(maps), -1, -1), strict=True):
                padded = torch.fft.fft(torch.fft.fft(image * coil, 2 * height, -2), 2 * width, -1)
                torch.view_as_real(padded).mul_(gains[..., None])
                result.addcmul_(torch.fft.ifft(torch.fft.ifft(padded)[..., :width], dim=-2)[:, :height], coil.conj())
        return self._channels(total)

    def _count(self, batch: Tensor) -> int:
        return max(len(batch), len(self.trajectory), len(self.maps))

    def _points(self, count: int) -> np.ndarray:
        return self.trajectory.flatten(1, 2).expand(count, -1, -1).numpy(force=True)

    def _measure(self, x: Tensor) -> Tensor:
        views = (self._complex(x) * torch.view_as_complex(self.maps)).numpy(force=True)
        samples = torch.from_numpy(np.stack(list(map(to_samples, views, self._points(len(views)))))).to(x.device)
        return torch.stack([samples.real, samples.imag], 1).unflatten(3, self.trajectory.shape[1:3]) * self.inside

    def _gather(self, y: Tensor) -> Tensor:
        return self._channels(self._combined(y))

    def _combined(self, y: Tensor) -> Tensor:
        samples = torch.complex(*(y * self.inside).unbind(1)).flatten(2).numpy(force=True)
        views = np.stack(list(map(partial(to_images, sides=self.img_size[1:]), samples, self._points(len(samples)))))
        return (torch.from_numpy(views).to(y.device) * torch.view_as_complex(self.maps).conj()).sum(1, keepdim=True)

    def _complex(self, x: Tensor) -> Tensor:
        return torch.complex(x[:, :1], x[:, 1:] if self.img_size[0] == 2 else torch.zeros_like(x))

    def _channels(self, image: Tensor) -> Tensor:
        return image.real.contiguous() if self.img_size[0] == 1 else torch.cat([image.real, image.imag], 1)
