"""From a batch of scans to linear models: the noise is whitened, the units are removed, and coil maps are estimated."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from injflow.core.arrays import Shape, derived_seed
from injflow.core.batching import grouped, taken
from injflow.core.errors import InputError
from injflow.core.tensors import compact, flat, matching, per_scan
from injflow.inference.prepared import PreparedScans, ScannerCoils
from injflow.physics.calibration_region import calibration_region
from injflow.physics.centre import readout_axis
from injflow.physics.coil_maps import first_maps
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
class _Measured:
    """The scans at `rows` as tensors, each divided by its `size` (B,) so that no unit can overflow.

    `levels` is the noise, and broadcasts to the `samples` (B, …).
    """

    rows: np.ndarray
    samples: Tensor
    levels: Tensor
    size: Tensor
    seeds: Tensor

    def __getitem__(self, places: np.ndarray) -> "_Measured":
        tensors = (taken(values, places) for values in (self.samples, self.levels, self.size, self.seeds))
        return _Measured(self.rows[places], *tensors)


class Preparation:
    """Prepares rows of a batch, on the device of `like` and at its precision. It is safe in threads.

    Two channels are a complex image if the operator takes one, or with `any_pair` always. Estimated maps have up to
    `most_sets` sets.
    """

    def __init__(
        self, scans: ScanBatch, like: Tensor, seed: int = 0, any_pair: bool = True, most_sets: int = 2
    ) -> None:
        self._scans, self._like, self._seed, self._any_pair, self._most_sets = scans, like, seed, any_pair, most_sets
        spec = scans.operator
        self._shared = None if spec.image_count or has_estimated_maps(scans) else spec.build(like)
        self.device = like.device
        self.least_batch = 1 if self._shared is None else self._shared.least_batch

    def __call__(self, part: slice = _ALL) -> Iterator[PreparedScans]:
        """Those rows, in as few groups as can be."""
        rows = np.arange(len(self._scans))[part]
        for places in grouped(self._patterns(rows)).values():
            scans = self._scans.take(rows[places])
            measured, sizes = self._measured(scans, rows[places])
            if isinstance(scans.operator, WithCoils) and scans.operator.estimated_maps:
                yield from self._with_estimated_maps(scans.operator, measured, sizes * abs(self._scans.gain or 1))
            else:
                yield self._whitened(self._shared or scans.operator.build(self._like), measured, scans.image_shape)

    def _patterns(self, rows: np.ndarray) -> list[object]:
        """Scans go together if their masks' lines run the same way, and are whole or not alike."""
        if not isinstance(spec := self._scans.operator, Mri) or "mask" not in spec.per_image:
            return [None] * len(rows)
        return [
            (readout_axis(mask != 0), (mask == mask[:1]).all(), (mask.T[:1] == mask.T).all())
            for mask in spec.array[rows]
        ]

    def _measured(self, scans: ScanBatch, rows: np.ndarray) -> tuple[_Measured, np.ndarray]:
        spec, like, axes = scans.operator, self._like, tuple(range(1, scans.y.ndim))
        sizes = np.abs(scans.y).max(axes, keepdims=True)
        sizes = np.where(sizes > 0, sizes, scans.noise_std.max(axes, keepdims=True))
        sizes = np.where(sizes > 0, sizes, 1).astype(sizes.dtype)
        samples = matching(torch.from_numpy(spec.samples(scans.y * spec.measured / sizes)), like)
        levels = spec.levels(scans.noise_std / sizes)
        if has_estimated_maps(scans):
            # Import raises the level where a real image would not fit. The least is the noise itself.
            inside = spec.levels(spec.measured[:, :1]) if levels[0].size > 1 else True
            levels = np.where(inside, levels, np.inf).min((1, 2, 3), keepdims=True)
        seeds = torch.tensor([derived_seed(str(self._seed), y) for y in self._scans.y[rows]], device=like.device)
        noise, sizes = compact(torch.tensor(levels, device="cpu")).to(like), sizes.ravel()
        return _Measured(rows, samples, noise, like.new_tensor(sizes), seeds), sizes

    def _with_estimated_maps(self, spec: WithCoils, measured: _Measured, sizes: np.ndarray) -> Iterator[PreparedScans]:
        """Scans go together if they need as many sets of maps."""
        sampling, sides = spec.sampling(self._like), spec.image_shape[1:]
        unmixing = torch.tensor(spec.unmixing, device="cpu").to(measured.samples)
        compression = principal_coils(measured.samples, _VIRTUAL_COILS)
        region = calibration_region(spec, measured.samples, sizes)
        noise = measured.levels.flatten().expand(len(sizes))
        maps, sets = first_maps(mixed(compression, region.kspace), region.masks, noise, sides, self._most_sets)
        naive = root_sum_of_squares(mixed(unmixing, sampling.naive(measured.samples)))[:, None]
        for count, places in grouped(sets).items():
            own, mixing = measured[places], taken(compression, places)
            index = slice(None) if len(places) == len(sizes) else torch.tensor(places, device=noise.device)
            operator = Sense(sampling[index], Sensitivities(taken(maps, places)[:, :count]))
            prepared = self._whitened(operator, replace(own, samples=mixed(mixing, own.samples)), (2 * count, *sides))
            samples = own.samples * per_scan(own.size / prepared.unit, own.samples)
            own_region = replace(region, kspace=taken(region.kspace, places), masks=taken(region.masks, places))
            coils = ScannerCoils(samples, mixing.mH, unmixing, own_region)
            yield replace(prepared, naive=per_scan(own.size, naive) * taken(naive, places), coils=coils)

    def _whitened(self, natural: LinearOperator, measured: _Measured, image_shape: Shape) -> PreparedScans:
        """For real images of `image_shape`, or complex ones with half as many planes."""
        channels, samples = image_shape[0], measured.samples
        paired = channels % 2 == 0 if natural.complex_images else channels == 2 and self._any_pair
        operator = on_complex_images(natural, paired)
        uniform = uniform_image(image_shape, self._like)
        # Only the first set of maps holds much of an object.
        uniform = FromChannels(paired).forward(uniform)
        uniform[:, 1:] *= not paired
        white = (uniform - uniform.mean((2, 3), keepdim=True)) * 12**0.5
        response, white_response = operator.forward(torch.stack([uniform, white]))
        kept = operator.measured(response)
        unit = unit_of(samples * kept, measured.levels.expand(samples.shape), response)
        counts = flat(kept.expand(response.shape)).sum(1) * (1 + samples.is_complex())
        least = (MIN_NOISE * flat(white_response).double().norm(dim=1) / counts.sqrt()).to(unit)
        if least.is_cpu and not (least > 0).all():
            raise InputError("the operator measures nothing: it maps every image to zero.")
        samples = samples / per_scan(unit, samples)
        weights = kept / (measured.levels / per_scan(unit, samples)).maximum(per_scan(least, samples))
        model = LinearModel(
            operator=operator.weighted(weights),
            data=samples * weights,
            weights=weights,
            noise=torch.ones_like(unit),
            shape=tuple(uniform.shape[1:]),
            real=not paired,
        )
        start = operator.naive(samples)
        if natural.complex_images and not paired:
            start = start.abs().to(start)
        unit = unit * measured.size
        naive = per_scan(unit, start) * (start.abs() if paired else start.real)
        return PreparedScans(
            rows=measured.rows, model=model.normalised(), unit=unit, start=start, naive=naive, seeds=measured.seeds
        )


def has_estimated_maps(scans: ScanBatch) -> bool:
    """Whether the scans are MRI whose coil maps import could only estimate."""
    return isinstance(scans.operator, WithCoils) and bool(scans.operator.estimated_maps)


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
