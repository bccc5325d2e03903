"""From a batch of scans to linear models: the noise is whitened, the units are removed, and coil maps are estimated."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from injflow.core.arrays import Shape, derived_seed
from injflow.core.batching import grouped, taken
from injflow.core.errors import InputError
from injflow.core.parts import on_the_host
from injflow.core.tensors import compact, flat, matching, per_scan
from injflow.inference.prepared import PreparedScans, ScannerCoils
from injflow.physics.calibration_region import CalibrationRegion, calibration_region
from injflow.physics.centre import readout_axis
from injflow.physics.coil_maps import first_maps, shared_maps
from injflow.physics.espirit import mixed, principal_coils, root_sum_of_squares
from injflow.physics.linear_model import MIN_NOISE, LinearModel
from injflow.physics.operators.base import LinearOperator
from injflow.physics.operators.channels import FromChannels, on_complex_images
from injflow.physics.operators.sense import Sense, Sensitivities
from injflow.physics.scans import ScanBatch
from injflow.physics.specs import Mri
from injflow.physics.specs.coils import WithCoils

_VIRTUAL_COILS = 12
"""More coils than this are compressed where their maps are estimated. A round number, not tuned."""
_ALL = slice(None)


@dataclass(frozen=True)
class _ScaledScans:
    """The scans at `rows` of a batch as tensors, each divided by its largest value so that no unit can overflow.

    `noise_std` broadcasts to the `samples` (B, …). `divisor` and `seeds` are (B,).
    """

    rows: np.ndarray
    samples: Tensor
    noise_std: Tensor
    divisor: Tensor
    seeds: Tensor

    def __getitem__(self, places: np.ndarray) -> "_ScaledScans":
        tensors = (taken(values, places) for values in (self.samples, self.noise_std, self.divisor, self.seeds))
        return _ScaledScans(self.rows[places], *tensors)


class Preparation:
    """Turns rows of a batch into `PreparedScans`, on the device of `like` and at its precision. It is thread-safe.

    Two channels are the parts of a complex image if the operator takes complex images, or always with `any_pair`.
    Estimated coil maps have up to `most_sets` sets.
    """

    def __init__(
        self, scans: ScanBatch, like: Tensor, seed: int = 0, any_pair: bool = True, most_sets: int = 2
    ) -> None:
        self._scans, self._like, self._seed = scans, like, seed
        self._any_pair, self._most_sets = any_pair, most_sets
        spec = scans.operator
        self.shared = None if spec.image_count or has_estimated_maps(scans) else spec.build(like)
        self.device = like.device
        self.least_batch = 1 if self.shared is None else self.shared.least_batch

    def __call__(self, part: slice | np.ndarray = _ALL) -> Iterator[PreparedScans]:
        """Those rows of the batch, in as few groups as possible."""
        rows = np.arange(len(self._scans))[part]
        for places in grouped(self._patterns(rows)).values():
            yield from self._prepared(rows[places])

    def together(self, rows: np.ndarray, share_maps: bool) -> PreparedScans:
        """Those rows as one group. With `share_maps` they have the same estimated maps, unless their own disagree."""
        [group] = self._prepared(rows, True, share_maps)
        return group

    def _prepared(self, rows: np.ndarray, as_one: bool = False, share_maps: bool = False) -> Iterator[PreparedScans]:
        # A slice copies nothing.
        scans = self._scans.take(slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows)
        spec = scans.operator
        scaled, divisors = self._scaled(scans, rows)
        if isinstance(spec, WithCoils) and spec.estimated_maps:
            units = divisors * abs(self._scans.gain or 1)
            yield from self._with_estimated_maps(spec, scaled, units, as_one, share_maps)
        else:
            yield self._whitened(self.shared or spec.build(self._like), scaled, scans.image_shape)

    def _patterns(self, rows: np.ndarray) -> list[object]:
        """A key for grouping each scan: its mask's readout axis, and whether the mask is constant along each axis."""
        if not isinstance(spec := self._scans.operator, Mri) or "mask" not in spec.per_image:
            return [None] * len(rows)
        return [
            (readout_axis(mask != 0), (mask == mask[:1]).all(), (mask.T[:1] == mask.T).all())
            for mask in spec.array[rows]
        ]

    def _scaled(self, scans: ScanBatch, rows: np.ndarray) -> tuple[_ScaledScans, np.ndarray]:
        """The scans as tensors, and their divisors (B,) at the precision of y."""
        spec, like = scans.operator, self._like
        axes, places = tuple(range(1, scans.y.ndim)), range(len(scans))
        measured = np.broadcast_to(spec.measured, scans.y.shape)
        divisors = np.expand_dims(on_the_host(lambda place: np.abs(scans.y[place]).max(), places), axes)
        divisors = np.where(divisors > 0, divisors, scans.noise_std.max(axes, keepdims=True))
        divisors = np.where(divisors > 0, divisors, 1).astype(divisors.dtype)

        def divided(place: int) -> Tensor:
            return torch.from_numpy(spec.samples((scans.y[place] * measured[place] / divisors[place])[None]))

        samples = matching(torch.cat(on_the_host(divided, places)), like)
        levels = spec.levels(scans.noise_std / divisors)
        if isinstance(spec, WithCoils) and spec.estimated_maps:
            levels = spec.noise_itself(levels)
        noise_std = compact(torch.tensor(levels, device="cpu")).to(like)
        digests = on_the_host(lambda row: derived_seed(str(self._seed), self._scans.y[row]), rows)
        seeds = torch.tensor(digests, device=like.device)
        divisors = divisors.ravel()
        return _ScaledScans(rows, samples, noise_std, like.new_tensor(divisors), seeds), divisors

    def _with_estimated_maps(
        self, spec: WithCoils, scans: _ScaledScans, units: np.ndarray, as_one: bool, share_maps: bool
    ) -> Iterator[PreparedScans]:
        """Compress the coils, estimate their maps, and whiten. Scans with as many sets of maps form a group.

        One unit of the samples is `units` (B,) of the scanner's. Taken `as_one`, all have the most sets of any.
        """
        sides = spec.image_shape[1:]
        sampling = spec.sampling(self._like)
        unmixing = torch.tensor(spec.unmixing, device="cpu").to(scans.samples)
        pooled = scans.samples.transpose(0, 1).flatten(2)[None] if share_maps else scans.samples
        compression = principal_coils(pooled, _VIRTUAL_COILS).expand(len(units), -1, -1)
        region = calibration_region(spec, scans.samples, units)
        noise_std = scans.noise_std.flatten(1).amin(1).expand(len(units))
        centres = mixed(compression, region.kspace)
        maps, sets = first_maps(centres, region.masks, noise_std, sides, self._most_sets)
        if share_maps and (shared := shared_maps(centres, region.masks, noise_std, maps, self._most_sets)) is not None:
            maps = shared
        if as_one:
            sets[:] = maps.shape[1]
        naive = root_sum_of_squares(mixed(unmixing, sampling.naive(scans.samples)))[:, None]
        for set_count, places in grouped(sets).items():
            group = scans[places]
            mixing = taken(compression, places)
            index = _ALL if len(places) == len(units) else torch.tensor(places, device=self.device)
            operator = Sense(sampling[index], Sensitivities(taken(maps, places)[:, :set_count]))
            compressed = replace(group, samples=mixed(mixing, group.samples))
            prepared = self._whitened(operator, compressed, (2 * set_count, *sides))
            coils = ScannerCoils(
                samples=group.samples * per_scan(group.divisor / prepared.unit, group.samples),
                expansion=mixing.mH,
                unmixing=unmixing,
                region=CalibrationRegion(taken(region.kspace, places), taken(region.masks, places)),
            )
            yield replace(prepared, naive=per_scan(group.divisor, naive) * taken(naive, places), coils=coils)

    def _whitened(self, built: LinearOperator, scans: _ScaledScans, image_shape: Shape) -> PreparedScans:
        """Scale the images to a peak near 1, and weight each sample by its noise.

        `built` is the specification's operator. The images are real with `image_shape`, or else complex, with a plane
        for each pair of channels.
        """
        channels = image_shape[0]
        paired = channels % 2 == 0 if built.complex_images else channels == 2 and self._any_pair
        operator = on_complex_images(built, paired)

        # Two probes measure the operator's gain: a uniform image, and the same with zero mean and unit variance.
        uniform = FromChannels(paired).forward(uniform_image(image_shape, self._like))
        # Only the first set of maps holds much of an object.
        uniform[:, 1:] *= not paired
        white = (uniform - uniform.mean((2, 3), keepdim=True)) * 12**0.5
        response, white_response = operator.forward(torch.stack([uniform, white]))
        measured = operator.measured(response)
        unit = unit_of(scans.samples * measured, scans.noise_std.expand(scans.samples.shape), response)
        counts = flat(measured.expand(response.shape)).sum(1) * (2 if scans.samples.is_complex() else 1)
        least_noise = (MIN_NOISE * flat(white_response).double().norm(dim=1) / counts.sqrt()).to(unit)
        if least_noise.is_cpu and not (least_noise > 0).all():
            raise InputError("the operator measures nothing: it maps every image to zero.")

        samples = scans.samples / per_scan(unit, scans.samples)
        noise_std = (scans.noise_std / per_scan(unit, samples)).maximum(per_scan(least_noise, samples))
        weights = measured / noise_std
        model = LinearModel(
            operator=operator.weighted(weights),
            data=samples * weights,
            weights=weights,
            noise=torch.ones_like(unit),
            shape=tuple(uniform.shape[1:]),
            real=not paired,
        )
        start = operator.naive(samples)
        if built.complex_images and not paired:
            start = start.abs().to(start)
        unit = unit * scans.divisor
        naive = per_scan(unit, start) * (start.abs() if paired else start.real)
        return PreparedScans(
            rows=scans.rows, model=model.normalised(), unit=unit, start=start, naive=naive, seeds=scans.seeds
        )


def has_estimated_maps(scans: ScanBatch) -> bool:
    """Whether the scans are MRI whose coil maps were estimated, and not given by the user."""
    return isinstance(scans.operator, WithCoils) and bool(scans.operator.estimated_maps)


def naive_coil_images(scan: ScanBatch, like: Tensor) -> tuple[Tensor, float]:
    """One MRI scan's naive image in each whitened coil (1, K, H, W), and how many of y's units are one of theirs."""
    spec = scan.operator
    assert isinstance(spec, WithCoils)
    unit = float(np.abs(scan.y).max()) or 1.0
    samples = matching(torch.from_numpy(spec.samples(scan.y * spec.measured / unit)), like)
    return spec.sampling(like).naive(samples), unit


def uniform_image(shape: Shape, like: Tensor) -> Tensor:
    """One fixed image of uniform noise, (1, C, H, W)."""
    return torch.rand(1, *shape, generator=torch.Generator().manual_seed(0), device="cpu").to(like)


def unit_of(y: Tensor, noise_std: Tensor, response: Tensor) -> Tensor:
    """A rough peak for each image (B,): that of a `uniform_image` whose measurements would have the norm of y.

    `response` is A times that image. Norms are in double precision, where units of 1e±25 neither overflow nor vanish.
    """
    y_norm, noise_norm, response_norm = (flat(values).double().norm(dim=1) for values in (y, noise_std, response))
    y_norm = y_norm.where(y_norm > 0, noise_norm.where(noise_norm > 0, 1))
    return (y_norm / response_norm.where(response_norm > 0, 1)).to(noise_std.dtype)
