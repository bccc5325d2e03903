"""Cartesian MRI, straight from its masks and coil maps, of which each scan may have its own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from injflow.inference.grid.artefacts import readout_axis
from injflow.inference.grid.prepared import (
    MRI_STEPS,
    PreparedScans,
    grouped,
    rows_of,
    seeds_of,
    uniform_image,
    unit_of,
)
from injflow.physics.espirit import root_sum_of_squares
from injflow.physics.linear_model import per_scan
from injflow.physics.operators.mri import Mri
from injflow.physics.scans import ScanBatch
from injflow.physics.sense import Sense
from injflow.physics.whitened import MIN_NOISE

Pattern = tuple[int | None, tuple[int, ...]]
"""A mask's readout axis, if it has lines, and the axes along which A must transform."""


@dataclass(frozen=True, kw_only=True)
class CartesianScans(PreparedScans):
    """Their model is a `Sense`, whose data is not centred."""

    def to_kspace(self, values: Tensor) -> Tensor:
        return torch.fft.fftshift(values, (2, 3))

    def to_data(self, masks: Tensor) -> Tensor:
        return torch.fft.ifftshift(masks.expand(-1, *self.measurement_shape[-2:]), (1, 2))[:, None]


def is_cartesian(scans: ScanBatch) -> bool:
    """Whether the scans are Cartesian MRI, with the same noise on the real and the imaginary part of a sample."""
    noise = rows_of(scans.noise_std, scans.y.ndim, slice(None))
    return isinstance(scans.operator, Mri) and bool((noise == noise[:, :1]).all())


def patterns(masks: np.ndarray, count: int) -> list[Pattern]:
    """That of each of `count` scans, from their masks (B or 1, H, W)."""
    found: list[Pattern] = []
    for mask in masks:
        axis = readout_axis(mask)
        found.append((axis, (-2, -1) if axis is None or not mask.any(1 - axis).all() else (-1 - axis,)))
    return found * (count // len(masks))


def masks_of(scans: ScanBatch, rows: np.ndarray | slice) -> np.ndarray:
    """(B or 1, H, W)."""
    return rows_of(scans.operator.array, 3, rows) != 0


def complex_samples(y: np.ndarray, like: Tensor) -> Tensor:
    """(B, 2, …, H, W) as complex (B, K, H, W), on the device of `like` and at its precision."""
    return torch.complex(*torch.tensor(y, device="cpu").to(like).reshape(len(y), 2, -1, *y.shape[-2:]).unbind(1))


def uncentred(kspace: Tensor) -> Tensor:
    """The plain FFT of the images that have this centred k-space: a shift, and a phase ramp."""
    turns = (torch.arange(side, device=kspace.device) * (side // 2) % side for side in kspace.shape[-2:])
    rows, columns = (torch.exp(turn.to(kspace.dtype) * (-2j * math.pi / len(turn))) for turn in turns)
    return torch.fft.ifftshift(kspace, (-2, -1)) * (rows[:, None] * columns)


def with_given_maps(scans: ScanBatch, seed: int, like: Tensor, part: slice) -> Iterator[PreparedScans]:
    """A `Prepare`, for scans with one coil or with maps that are taken as they are."""
    rows = np.arange(len(scans))[part]
    for (_, axes), places in grouped(patterns(masks_of(scans, rows), len(rows))).items():
        yield _prepared(scans, rows[places], axes, seed, like)


def _prepared(scans: ScanBatch, rows: np.ndarray, axes: tuple[int, ...], seed: int, like: Tensor) -> PreparedScans:
    operator, gain = scans.operator, scans.gain or 1
    assert isinstance(operator, Mri)
    channels, *sides = operator.image_shape
    given = np.ones(sides) if operator.coil_maps is None else operator.coil_maps
    maps = torch.tensor(rows_of(given, 4, rows), device="cpu").to(like.device, like.dtype.to_complex())
    sampled = torch.fft.ifftshift(torch.tensor(masks_of(scans, rows), device=like.device), (1, 2))[:, None]
    levels = rows_of(scans.noise_std, scans.y.ndim, rows)[:, 0] / abs(gain)
    noise_std = torch.tensor(levels.reshape(len(levels), -1, *levels.shape[-2:]), device="cpu").to(like)
    data, uniform = uncentred(complex_samples(scans.y[rows] / gain, like)), uniform_image((channels, *sides), like)
    image = uniform if channels == 1 else torch.complex(uniform[:, :1], uniform[:, 1:])
    unit = unit_of(data, noise_std.expand(data.shape), torch.fft.fft2(maps * image, norm="ortho") * sampled)
    largest = torch.view_as_real(maps).abs().amax((1, 2, 3, 4)).clamp(min=1e-30)
    power = root_sum_of_squares(maps / per_scan(largest, maps)).square()[:, None]
    least = MIN_NOISE * largest * (channels / 2 * power.mean((1, 2, 3)) / maps.shape[1]).sqrt()
    noise_std = torch.fft.ifftshift(noise_std, (2, 3)) / per_scan(unit, data)
    # The maps' own units go into the weights, where they meet the noise's.
    weights = sampled * per_scan(largest, data) / noise_std.maximum(per_scan(least, data))
    maps, data = maps / per_scan(largest, maps), data * sampled / per_scan(unit * largest, data)
    model = Sense(
        data=data * weights,
        noise=torch.ones_like(unit),
        real=channels == 1,
        steps=MRI_STEPS,
        maps=maps[:, None],
        weights=weights,
        axes=axes if np.all(levels == levels[..., :1, :1]) else (-2, -1),
    )
    combined = (maps.conj() * torch.fft.ifft2(data, norm="ortho")).sum(1, keepdim=True).abs()
    return CartesianScans(
        rows=rows,
        model=model.normalised(),
        unit=unit,
        naive=per_scan(unit, data) * combined / power.maximum(1e-6 * power.amax((2, 3), keepdim=True)),
        layout="kspace",
        measurement_shape=scans.y.shape[1:],
        seeds=seeds_of(scans.y[rows], seed, like.device),
    )
