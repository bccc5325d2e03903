"""Cartesian MRI as a deepinv operator."""

from functools import partial
from typing import Any

import numpy as np
import torch
from deepinv.physics import LinearPhysics
from deepinv.utils.mixins import MRIMixin
from torch import Tensor

from injflow.physics.operators.product import Map, Product

_CACHED_SAMPLES = 2**17
"""Complex samples in a block: 1 MB in single precision, which stays in a CPU's cache. A round number, with no
recorded tuning."""


class MriPhysics(LinearPhysics):
    """y_k = M F(S_k x), as deepinv's `MRI` and `MultiCoilMRI` give it, for real images or two channels.

    Centring the transform is a phase ramp on each side of a plain FFT, so one ramp is folded into the coil maps and
    the other into the mask. Complex buffers are held as pairs, so that they follow a change of precision.
    """

    exact_adjoint = True
    before: Tensor
    after: Tensor

    def __init__(self, mask: np.ndarray, coil_maps: np.ndarray | None, image_shape: tuple[int, ...]) -> None:
        super().__init__(img_size=image_shape)
        self.has_coils = coil_maps is not None
        sides = image_shape[1:]
        ramp = np.outer(*(np.exp(2j * np.pi * np.arange(n) * (n // 2) / n) for n in sides))
        maps = np.ones((1, *sides)) if coil_maps is None else coil_maps
        before = ramp * maps.reshape(-1, *maps.shape[-3:])
        after = ramp / ramp[sides[0] // 2, sides[1] // 2] * mask.reshape(-1, 1, *sides)
        for name, factor in (("before", before), ("after", after)):
            self.register_buffer(name, torch.view_as_real(torch.from_numpy(factor.astype(np.complex64))))
            self.register_buffer(f"{name}_conjugate", getattr(self, name) * torch.tensor([1, -1]))

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        return self._in_blocks(self._measure, x)

    def _measure(self, x: Tensor) -> Tensor:
        spectrum = torch.fft.fft2(self._views(x), norm="ortho")
        spectrum = spectrum * torch.view_as_complex(self.after)
        y = torch.stack([spectrum.real, spectrum.imag], 1)
        return y if self.has_coils else y[:, :, 0]

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        return self._channels(self._in_blocks(self._combined, y))

    def weighted_normal(self, weights: Tensor) -> Map:
        """The map x ↦ Aᵀ(weights·A x), which never forms y. `weights` broadcasts to one image's y, as (1, 2, …)."""
        sides = self.img_size[1:]
        parts = weights.expand(1, 2, *self.before.shape[1 if self.has_coils else 2 : 4]).reshape(1, 2, -1, *sides)
        if max(len(self.before), len(self.after)) > 1 or not torch.equal(parts[:, 0], parts[:, 1]):
            return lambda x: self.A_adjoint(weights * self.A(x))
        kept = parts[:, 0] * (self.after != 0).any(4)
        # Along an axis on which whole lines are kept with one weight, the transform and its inverse cancel.
        axes = [axis for axis in (2, 3) if (kept != kept.narrow(axis, 0, 1)).any()] or [3]
        kept = torch.stack([kept, kept], 4)

        def block(x: Tensor) -> Tensor:
            spectrum = torch.fft.fftn(self._views(x), dim=axes)
            torch.view_as_real(spectrum).mul_(kept)
            views = torch.fft.ifftn(spectrum, dim=axes).mul_(torch.view_as_complex(self.before_conjugate))
            return self._channels(views.sum(1, keepdim=True) if views.shape[1] > 1 else views)

        whole = partial(self._in_blocks, block)
        return lambda x: Product.apply(x, whole, whole)

    def A_dagger(self, y: Tensor, **kwargs: Any) -> Tensor:
        """The zero-filled image, with the coils combined by least squares. For real images, its magnitude."""
        coil_power = self.before.square().sum((1, 4))[:, None]
        image = self._combined(y) / coil_power.maximum(1e-6 * coil_power.amax((2, 3), keepdim=True))
        return image.abs() if self.img_size[0] == 1 else self._channels(image)

    def _in_blocks(self, function: Map, batch: Tensor) -> Tensor:
        """On a CPU, the coils' views of a few images stay in the cache, which is quicker than a whole batch."""
        size = max(1, _CACHED_SAMPLES // self.before.shape[1:4].numel())
        shared = len(self.before) == len(self.after) == 1
        if batch.device.type != "cpu" or len(batch) <= size or not (shared and self.has_coils):
            return function(batch)
        return torch.cat([function(block) for block in batch.split(size)])

    def _views(self, x: Tensor) -> Tensor:
        image = x if self.img_size[0] == 1 else torch.complex(x[:, :1], x[:, 1:])
        return image * torch.view_as_complex(self.before)

    def _combined(self, y: Tensor) -> Tensor:
        spectrum = torch.complex(y[:, 0], y[:, 1]).reshape(len(y), -1, *self.img_size[1:])
        views = torch.fft.ifft2(spectrum * torch.view_as_complex(self.after_conjugate), norm="ortho")
        views = views * torch.view_as_complex(self.before_conjugate)
        return views.sum(1, keepdim=True) if views.shape[1] > 1 else views

    def _channels(self, image: Tensor) -> Tensor:
        return image.real.contiguous() if self.img_size[0] == 1 else torch.cat([image.real, image.imag], 1)


class OnRealImages(LinearPhysics):
    """An operator on (real, imaginary) channels, applied to images that have no imaginary part."""

    def __init__(self, physics: LinearPhysics) -> None:
        super().__init__(noise_model=physics.noise_model)
        self.physics = physics

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        return self.physics.A(torch.cat([x, torch.zeros_like(x)], 1))

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        return self.physics.A_adjoint(y)[:, :1]

    def A_dagger(self, y: Tensor, **kwargs: Any) -> Tensor:
        """The magnitude of the zero-filled image."""
        return self.physics.A_adjoint(y).norm(dim=1, keepdim=True)


def for_channels(physics: LinearPhysics, channels: int) -> LinearPhysics:
    """deepinv's MRI operators take two channels. Let them take real images too."""
    return OnRealImages(physics) if isinstance(physics, MRIMixin) and channels == 1 else physics
