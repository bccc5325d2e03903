"""Scans as one linear model in units near 1, and the way back from its images to the user's."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from injflow.core.arrays import Shape, derived_seed
from injflow.inference.grid.estimate import Estimate, Revise
from injflow.inference.grid.gaussian import LocalGaussian
from injflow.model.grid.frame import blurred
from injflow.physics.adapters import flat
from injflow.physics.linear_model import LinearModel

K = TypeVar("K", bound=Hashable)
Layout = Literal["kspace", "views", "shots", "other"]
"""What the measurements' last axes are: Cartesian k-space, a sinogram's views, a trajectory's shots, or unknown."""

_SHIFT_BLUR = 1.0
"""In pixels. The move mends a region's mean. Unblurred it also brings noise back, and cost up to 1.5 dB in CT."""
MRI_STEPS, OTHER_STEPS = 4, 5
"""Conjugate-gradient steps towards the data, as in training. With twice as many for MRI, a briefly trained prior lost
0.8 dB on simulated scans."""


@dataclass(frozen=True)
class Display:
    """What is reported of an estimate x̂, in the model's units. `centre` is the image, or a complex one's magnitude.

    A draw x̂ + e is reported as `centre` + Re(`slope`ᴴe), where `slope` is (B, P, H, W). Its own magnitude would not
    do: in a dark region that is mostly the size of e, so every draw would lie above `centre`.
    """

    centre: Tensor
    phase: Tensor | None = None
    slope: Tensor | None = None
    coil_maps: Tensor | None = None

    def change(self, deviations: Tensor) -> Tensor:
        """What deviations (…, B, P, H, W) add to the reported images, (…, B, C, H, W)."""
        if self.slope is None:
            return deviations.real
        return (self.slope.conj() * deviations).real.sum(-3, keepdim=True)


@dataclass(frozen=True, kw_only=True)
class PreparedScans:
    """The scans at `rows` of a batch, which are alike enough to go through the same operations.

    An image of `model` times its `unit` (B,) is in the scanner's units. `naive` (B, C, H, W) is in those already.
    """

    rows: np.ndarray
    model: LinearModel
    unit: Tensor
    naive: Tensor
    layout: Layout
    measurement_shape: Shape
    seeds: Tensor
    reliable_maps: np.ndarray | bool = True

    @property
    def revise(self) -> Revise | None:
        """How the model is to be improved while the estimate is made."""
        return None

    def centred(self, found: Estimate, posterior: LocalGaussian) -> Estimate:
        """The estimate, with its low frequencies moved to the mean of the Gaussian about it given the data."""
        shift = blurred(posterior.nearest(found.image) - found.image, _SHIFT_BLUR)
        return replace(found, image=found.image + (shift.real if found.model.real else shift))

    def display(self, found: Estimate) -> Display:
        """What is reported of an estimate."""
        image = found.image
        if self.model.real:
            return Display(image.real)
        phase = image.angle()
        return Display(image.abs(), phase, torch.polar(torch.ones_like(phase), phase))

    def filled(self, found: Estimate) -> Tensor | None:
        """A raw scan's root sum of squares with the measured samples put back, in the scanner's units."""
        return None

    def to_kspace(self, values: Tensor) -> Tensor:
        """Values that are laid out as the data, as centred complex k-space (B, K, H, W)."""
        return torch.complex(*values.reshape(len(values), 2, -1, *self.measurement_shape[-2:]).unbind(1))

    def kspace_mask(self, entries: Tensor) -> Tensor:
        """Masks on the data, as masks on centred k-space (B, H, W). One may serve all the scans."""
        return (self.to_kspace(entries.to(self.model.data.dtype)) != 0).any(1)

    def to_data(self, masks: Tensor) -> Tensor:
        """Masks (B or 1, …) that broadcast to the measurements' last two axes, laid out as the data."""
        return (
            masks[:, None]
            .expand(-1, np.prod(self.measurement_shape[:-2], dtype=int), *self.measurement_shape[-2:])
            .flatten(1)
        )


Prepare = Callable[[slice], Iterator[PreparedScans]]
"""Takes some rows of a batch, and gives them in as few groups as it can."""


def seeds_of(y: np.ndarray, seed: int, device: torch.device) -> Tensor:
    """A seed for each scan that follows from the user's and from its measurements, so that order does not matter."""
    return torch.tensor([derived_seed(str(seed), each) for each in y], device=device)


def uniform_image(shape: Shape, like: Tensor) -> Tensor:
    """One fixed image of uniform noise, (1, C, H, W)."""
    return torch.rand(1, *shape, generator=torch.Generator().manual_seed(0), device="cpu").to(like)


def unit_of(y: Tensor, noise_std: Tensor, response: Tensor) -> Tensor:
    """A rough peak for each image (B,): that of a `uniform_image` which would measure as strongly as y.

    `response` is its measurements. Sizes are taken in double precision, where units of 1e±25 neither overflow nor
    vanish.
    """
    size, of_noise, of_response = (flat(values).double().norm(dim=1) for values in (y, noise_std, response))
    size = size.where(size > 0, of_noise.where(of_noise > 0, 1))
    return (size / of_response.where(of_response > 0, 1)).to(noise_std.dtype)


def rows_of(values: np.ndarray, ndim: int, rows: np.ndarray | slice) -> np.ndarray:
    """Some scans' part of an array that broadcasts to a batch's of `ndim` axes. One row for all stays one."""
    values = values.reshape((1,) * (ndim - values.ndim) + values.shape)
    return values if len(values) == 1 else values[rows]


def grouped(keys: Iterable[K]) -> dict[K, np.ndarray]:
    """The places at which each key stands."""
    places: dict[K, list[int]] = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return {key: np.array(found) for key, found in places.items()}


def taken(values: Tensor, places: np.ndarray) -> Tensor:
    """The rows at some rising `places`. One row for all stays one."""
    if len(values) in (1, len(places)):
        return values
    return values.index_select(0, torch.tensor(places, device=values.device))
