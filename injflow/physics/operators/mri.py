"""Cartesian MRI with one coil or many: part of the centred orthonormal Fourier transform of each coil's view."""

from functools import partial
from typing import Any, Self

import numpy as np
import torch
from deepinv.physics import LinearPhysics
from deepinv.utils.mixins import MRIMixin
from torch import Tensor

from injflow.core.arrays import real
from injflow.core.errors import InputError, dimensions
from injflow.core.settings import SimulateSettings
from injflow.physics.operators.mask import Masked
from injflow.physics.operators.product import Map, Product

DEFAULT_ACCELERATION = 4.0
"""For `simulate`, as in fastMRI's 4× task."""
CENTRE_SHARE = 1 / 3
"""Of the lines that are kept. At 4× that is 8% of all lines, as in fastMRI's masks."""
_CENTRAL_SQUARE = 24
"""The usual side of ESPIRiT's calibration region."""
_RING_RADIUS = 1.5
"""In half-sides of the image. It is above √2, so that no wire lies inside the image."""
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


def sampled_lines(total: int, acceleration: float, rng: np.random.Generator) -> np.ndarray:
    """Which lines of k-space to keep: a third of them at the centre, and the rest at random."""
    count = max(1, round(total / acceleration))
    central = max(1, round(count * CENTRE_SHARE))
    priority = rng.random(total)
    first = total // 2 - central // 2
    priority[first : first + central] = -1
    return np.isin(np.arange(total), priority.argsort()[:count])


def sampled_points(sides: tuple[int, ...], acceleration: float, rng: np.random.Generator) -> np.ndarray:
    """Which readouts of a volume to keep: a central square of up to a third of them, and fewer towards the edge."""
    count = max(1, round(sides[0] * sides[1] / acceleration))
    rows, columns = (np.arange(side) - side // 2 for side in sides)
    priority = rng.random(sides) * (0.1 + np.hypot(rows[:, None] / sides[0], columns / sides[1])) ** 2
    half = max(1, min(_CENTRAL_SQUARE, int(np.sqrt(count * CENTRE_SHARE))) // 2)
    priority[np.outer(*((-half <= offsets) & (offsets < half) for offsets in (rows, columns)))] = -1
    return priority.argsort(None).argsort().reshape(sides) < count


def ring_of_coils(count: int, sides: tuple[int, ...]) -> np.ndarray:
    """The fields of straight wires in a ring about the image, scaled so that their squares sum to 1 at each pixel."""
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, side) for side in sides), indexing="ij")
    wires = _RING_RADIUS * np.exp(2j * np.pi * np.arange(count) / count)[:, None, None]
    fields = wires / (wires - (columns + 1j * rows))
    return fields / np.linalg.norm(fields, axis=0)


class Mri(Masked):
    """y_k = M F(S_k x), for the mask M in `array` and the sensitivity maps S_k in `coil_maps`.

    The maps are complex, (K, H, W) or (B, K, H, W). y is (B, 2, K, H, W), with the real and imaginary parts on axis 1.
    Without maps it is (B, 2, H, W). F is centred and orthonormal, so y has the image's units.

    `estimated_maps` is 1 where the maps were estimated from y itself, so that a method may estimate its own.
    `coil_mixing` (K, K) is the matrix that has been applied to the scanner's coils, to whiten their noise.
    `calibration` (K, h, w) or (B, K, h, w) is a centre of k-space that was measured for the maps alone, mixed as y is.
    """

    kind = "mri"
    optional_datasets = ("coil_maps", "coil_mixing", "calibration")
    attributes = ("estimated_maps",)
    flags = ("accelerate", "coils", "mask_per_image")
    default_noise_std = 0.01

    def __init__(
        self,
        image_shape: tuple[int, ...],
        array: np.ndarray,
        coil_maps: np.ndarray | None = None,
        coil_mixing: np.ndarray | None = None,
        estimated_maps: float | None = None,
        calibration: np.ndarray | None = None,
    ) -> None:
        if image_shape[0] > 2:
            raise InputError(f"MRI needs images of one channel, or two (real, imaginary), not {image_shape[0]}.")
        super().__init__(image_shape, array)
        self.coil_maps = None if coil_maps is None else checked_maps(coil_maps, self.image_shape[1:])
        self.coil_mixing, self.estimated_maps = coil_mixing, estimated_maps
        coils = 1 if self.coil_maps is None else self.coil_maps.shape[-3]
        if coil_mixing is not None and (coil_mixing.shape != (coils, coils) or not np.isfinite(coil_mixing).all()):
            raise InputError(f"/operator/coil_mixing must be {coils}×{coils}, with finite values.")
        self.calibration = calibration
        if calibration is not None and not (
            calibration.ndim in (3, 4)
            and calibration.shape[-3] == coils
            and all(0 < n <= side for n, side in zip(calibration.shape[-2:], image_shape[1:], strict=True))
            and np.isfinite(calibration).all()
        ):
            raise InputError(
                f"/operator/calibration must be {coils}×h×w, no larger than the image, with finite values."
            )

    @classmethod
    def design(cls, image_shape: tuple[int, ...], settings: SimulateSettings, rng: np.random.Generator) -> Self:
        sides = image_shape[1:]
        columns = sampled_lines(sides[1], settings.accelerate or DEFAULT_ACCELERATION, rng)
        maps = ring_of_coils(settings.coils, sides) if settings.coils else None
        return cls(image_shape, np.broadcast_to(columns, sides), maps)

    @property
    def measurement_shape(self) -> tuple[int, ...]:
        return (2, *(self.image_shape[1:] if self.coil_maps is None else self.coil_maps.shape[-3:]))

    @property
    def measured(self) -> np.ndarray:
        return super().measured if self.coil_maps is None else super().measured[:, None]

    def physics(self, device: torch.device) -> LinearPhysics:
        return MriPhysics(self.array, self.coil_maps, self.image_shape).to(device)


def checked_maps(maps: np.ndarray, sides: tuple[int, ...]) -> np.ndarray:
    """Coil maps (K, H, W) or (B, K, H, W) as complex64, or an `InputError`."""
    name = "/operator/coil_maps"
    if maps.ndim not in (3, 4) or maps.shape[-2:] != sides or maps.size == 0:
        size = dimensions(sides)
        raise InputError(f"{name} is {dimensions(maps.shape)}, but it must be K×{size} or B×K×{size}.")
    if maps.dtype.kind != "c":
        raise InputError(f"{name} holds values of type {maps.dtype}, but complex numbers are needed.")
    return real(maps.real, name) + 1j * real(maps.imag, name)
