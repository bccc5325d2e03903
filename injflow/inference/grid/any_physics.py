"""Scans by way of their deepinv operator. Two channels are taken for a real and an imaginary part."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch
from deepinv.physics import LinearPhysics, Tomography
from deepinv.utils.mixins import MRIMixin

from injflow.core.arrays import Shape
from injflow.inference.grid import damping
from injflow.inference.grid.prepared import (
    MRI_STEPS,
    OTHER_STEPS,
    Layout,
    PreparedScans,
    rows_of,
    seeds_of,
    uniform_image,
    unit_of,
)
from injflow.model.grid.prior import GridPrior
from injflow.physics.adapters import flat, for_each_image, moved, naive_reconstruction
from injflow.physics.linear_model import AnyPhysics, LinearModel, per_scan
from injflow.physics.operators.mask import Mask
from injflow.physics.operators.mri_physics import for_channels
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened import WhitenedOperator

_LEAST_SHOTS = 5
"""With fewer, none is held back whole."""


def physics_shape(prior: GridPrior, scans: ScanBatch) -> Shape:
    """The shape of the images to find. deepinv's MRI always has two channels, whatever the images are."""
    shape = scans.image_shape
    return (1, *shape[1:]) if prior.architecture.real_images and isinstance(scans.physics, MRIMixin) else shape


class ThroughPhysics:
    """A `Prepare`. Scans that share an operator are set up once, and solved together."""

    def __init__(self, prior: GridPrior, scans: ScanBatch, seed: int) -> None:
        self._scans, self._seed, self._layout = scans, seed, _layout(scans)
        self._uniform, self._masks = uniform_image(physics_shape(prior, scans), prior.scale), None
        if isinstance(operator := scans.operator, Mask) and operator.per_image:
            # Masks of pixels are weights on one operator.
            self._masks = np.broadcast_to(operator.measured, scans.y.shape)
            scans = replace(scans, operator=Mask(operator.image_shape, np.ones_like(operator.array[0])))
        physics = for_channels(moved(scans.physics, self._uniform), self._uniform.shape[1])
        self._each = for_each_image(physics, torch.tensor(scans.y, device="cpu"), self._uniform)
        self._shared = self._whitened(physics) if self._each[0] is physics else None
        self.least_batch: int = getattr(physics, "least_batch", 1)

    def __call__(self, part: slice) -> Iterator[PreparedScans]:
        # An operator's own shortcut to AᴴA holds for one scan's weights.
        together = self._shared is not None and not hasattr(self._each[0], "weighted_normal")
        for _, rows in groupby(range(len(self._each))[part], lambda row: together or row):
            yield self._prepared(np.array(list(rows)))

    def _whitened(self, physics: LinearPhysics) -> WhitenedOperator:
        """With the least noise that the solver bears."""
        like = self._uniform
        return WhitenedOperator(physics, like.new_zeros(()), torch.zeros_like(like[0]), like.new_ones(()))

    def _prepared(self, rows: np.ndarray) -> PreparedScans:
        scans, like, physics, gain = self._scans, self._uniform, self._each[rows[0]], self._scans.gain or 1
        operator, y = self._shared or self._whitened(physics), torch.tensor(scans.y[rows] / gain, device="cpu")
        y = y.to(like.device, like.dtype.to_complex() if y.is_complex() else like.dtype)
        noise_std = torch.tensor(rows_of(scans.noise_std, scans.y.ndim, rows) / abs(gain), device="cpu").to(like)
        kept = like.new_ones(1, 1) if self._masks is None else flat(torch.tensor(self._masks[rows])).to(like)
        unit = unit_of(y, noise_std.expand(y.shape), flat(physics.A(like)) * kept)
        y, noise_std = y / per_scan(unit, y), noise_std / per_scan(unit, y)
        # Where samples crowd, as at the centre of radial spokes, they would leave the few steps no time for the rest.
        # Half of the full compensation scored between none and all on simulated brains, where each lost over 1 dB once.
        noise_std = noise_std * getattr(physics, "crowding", 1) ** 0.25
        if noise_std[0].numel() > 1:
            noise_std = noise_std.expand(y.shape)
            noise_std = torch.complex(noise_std, noise_std) if y.is_complex() else noise_std
        factors = kept / (flat(noise_std) * operator.weight.max()).clamp(min=1)
        steps = MRI_STEPS if self._layout == "kspace" else OTHER_STEPS
        ones = torch.ones_like(unit)
        model: LinearModel = AnyPhysics(
            data=operator.data(y),
            noise=ones,
            real=like.shape[1] != 2,
            steps=steps,
            operator=operator,
            weights=ones[:, None],
        )
        model = model.weighted(factors).normalised()
        if self._layout == "views":
            model = damping.for_views(model, y.shape[-1])
        elif self._layout == "other" and noise_std[0].numel() > 1:
            model = damping.for_uneven_noise(model, operator.weight * factors, y)
        naive = naive_reconstruction(physics, y * kept.view(y.shape) if self._masks is not None else y)
        return PreparedScans(
            rows=rows,
            model=model,
            unit=unit,
            naive=per_scan(unit, naive) * (naive if model.real else naive.norm(dim=1, keepdim=True)),
            layout="other" if y.is_complex() else self._layout,
            measurement_shape=tuple(y.shape[1:]),
            seeds=seeds_of(scans.y[rows], self._seed, like.device),
        )


def _layout(scans: ScanBatch) -> Layout:
    physics: LinearPhysics = scans.physics
    if scans.operator.kind == "mri" or (isinstance(physics, MRIMixin) and scans.y.shape[-2:] == scans.image_shape[1:]):
        return "kspace"
    if scans.operator.kind == "non_cartesian" and scans.y.shape[-2] >= _LEAST_SHOTS:
        return "shots"
    return "views" if scans.operator.kind == "ct" or isinstance(physics, Tomography) else "other"
