"""One scan as a linear model in units near 1, and the way back from its images to the user's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import torch
from deepinv.physics import LinearPhysics, Tomography
from deepinv.utils.mixins import MRIMixin
from torch import Tensor

from injflow.core.arrays import Shape, derived_seed
from injflow.inference.grid import damping
from injflow.inference.grid.estimate import Estimate, Revise
from injflow.inference.grid.gaussian import LocalGaussian
from injflow.model.grid.frame import blurred
from injflow.model.grid.prior import GridPrior
from injflow.physics.adapters import flat, naive_reconstruction
from injflow.physics.linear_model import AnyPhysics, LinearModel
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened import WhitenedOperator

Layout = Literal["kspace", "views", "shots", "other"]
"""What the measurements' last axes are: Cartesian k-space, a sinogram's views, a trajectory's shots, or unknown."""

_SHIFT_BLUR = 1.0
"""In pixels. The move mends a region's mean. Unblurred it also brings noise back, and cost up to 1.5 dB in CT."""
_LEAST_SHOTS = 5
"""With fewer, none is held back whole."""
MRI_STEPS, OTHER_STEPS = 4, 5
"""Conjugate-gradient steps towards the data, as in training. With twice as many for MRI, a briefly trained prior lost
0.8 dB on simulated scans."""


@dataclass(frozen=True)
class Display:
    """The image to report for x̂ + e, in the model's units.

    For a real image that is `centre` + e. For a complex one it is the magnitude,
    √(`centre`² + 2 Re `cross`ᴴe + eᴴ`gram` e), where `cross` is (1, P, H, W) and `gram` (P, P, H, W).
    """

    centre: Tensor
    phase: Tensor | None = None
    cross: Tensor | None = None
    gram: Tensor | None = None

    def linear(self, deviations: Tensor) -> Tensor:
        """The first-order change that deviations (N, P, H, W) make to the reported image."""
        if self.cross is None:
            return deviations.real
        return (self.cross.conj() * deviations).real.sum(1, keepdim=True) / self.centre.clamp(min=1e-12)

    def images(self, deviations: Tensor) -> Tensor:
        """(N, C, H, W)."""
        if self.gram is None:
            return self.centre + deviations.real
        power = (deviations.conj() * (self.gram * deviations[:, None]).sum(2)).real.sum(1, keepdim=True)
        return (self.centre * (self.centre + 2 * self.linear(deviations)) + power).clamp(min=0).sqrt()


@dataclass(frozen=True, kw_only=True)
class PreparedScan:
    """An image of `model` times `unit` is in the scanner's units. `naive` (1, C, H, W) is in those already.

    `stream` is a seed that follows from the user's and from the measurements, so that order does not matter.
    """

    model: LinearModel
    unit: float
    naive: Tensor
    layout: Layout
    measurement_shape: Shape
    stream: int
    reliable_maps: bool = True

    @property
    def revise(self) -> Revise | None:
        """How the model is to be improved while the estimate is made."""
        return None

    def centred(self, found: Estimate, posterior: LocalGaussian) -> Estimate:
        """The estimate, with its low frequencies moved to the mean of the Gaussian about it given the data."""
        shift = blurred(posterior.nearest(found.image, found.model.data) - found.image, _SHIFT_BLUR)
        return replace(found, image=found.image + (shift.real if found.model.real else shift))

    def display(self, found: Estimate, put_back: bool = True) -> Display:
        """What is reported of an estimate. Only a raw scan has samples to `put_back`."""
        image = found.image
        if self.model.real:
            return Display(image.real)
        return Display(image.abs(), image.angle(), image, torch.ones_like(image))

    def to_kspace(self, values: Tensor) -> Tensor:
        """Values that are laid out as the data, as centred complex k-space (K, H, W)."""
        return torch.complex(*values.reshape(2, -1, *self.measurement_shape[-2:]))

    def kspace_mask(self, entries: Tensor) -> Tensor:
        """A mask on the data, as one on centred k-space (H, W)."""
        return (self.to_kspace(entries.to(self.model.data.dtype)) != 0).any(0)

    def to_data(self, mask: Tensor) -> Tensor:
        """A mask that broadcasts to one scan's measurements, laid out as the data."""
        return mask.expand(self.measurement_shape).reshape(1, -1)


def image_shape(prior: GridPrior, scans: ScanBatch) -> Shape:
    """The shape of the images to find. deepinv's MRI always has two channels, whatever the images are."""
    shape = scans.image_shape
    return (1, *shape[1:]) if prior.architecture.real_images and isinstance(scans.physics, MRIMixin) else shape


def through_physics(prior: GridPrior, scans: ScanBatch, seed: int) -> Iterator[PreparedScan]:
    """Each scan, by way of its deepinv operator. Two channels are taken for a real and an imaginary part."""
    shape, like, layout = image_shape(prior, scans), prior.scale, _layout(scans)
    blank = like.new_zeros(shape)
    for y, noise_std, physics in scans.each(shape, like):
        unit = unit_of(y, noise_std, physics, blank)
        # Where samples crowd, as at the centre of radial spokes, they would leave the few steps no time for the rest.
        # Half of the full compensation scored between none and all on simulated brains, where each lost over 1 dB once.
        noise_std = noise_std * getattr(physics, "crowding", 1) ** 0.25
        operator = WhitenedOperator(physics, noise_std / unit, blank, like.new_ones(()))
        steps = MRI_STEPS if layout == "kspace" else OTHER_STEPS
        model = AnyPhysics(
            data=operator.data(y / unit), noise=like.new_ones(1), real=shape[0] != 2, steps=steps, operator=operator
        )
        scaled: LinearModel = model.normalised()
        if layout == "views":
            scaled = damping.for_views(scaled, y.shape[-1])
        elif layout == "other":
            scaled = damping.for_uneven_noise(scaled, operator.weight, y)
        naive = naive_reconstruction(physics, y / unit)
        yield PreparedScan(
            model=scaled,
            unit=unit,
            naive=unit * (naive if model.real else naive.norm(dim=1, keepdim=True)),
            layout="other" if y.is_complex() else layout,
            measurement_shape=tuple(y.shape[1:]),
            stream=derived_seed(str(seed), y.cpu().numpy()),
        )


def unit_of(y: Tensor, noise_std: Tensor, physics: LinearPhysics, blank: Tensor) -> float:
    """A rough peak for the image: that of uniform noise, shaped as `blank`, which would measure as strongly as y."""
    uniform = torch.rand(1, *blank.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(blank)
    return (_size(y) or _size(noise_std) or 1.0) / (_size(physics.A(uniform)) or 1.0)


def _size(values: Tensor) -> float:
    """The Euclidean norm, in double precision, so that units of 1e±25 neither overflow nor vanish."""
    return float(flat(values).double().norm())


def _layout(scans: ScanBatch) -> Layout:
    physics: LinearPhysics = scans.physics
    if scans.operator.kind == "mri" or (isinstance(physics, MRIMixin) and scans.y.shape[-2:] == scans.image_shape[1:]):
        return "kspace"
    if scans.operator.kind == "non_cartesian" and scans.y.shape[-2] >= _LEAST_SHOTS:
        return "shots"
    return "views" if scans.operator.kind == "ct" or isinstance(physics, Tomography) else "other"
