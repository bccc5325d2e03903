"""Cartesian MRI scans as the scanner gave them: complex images, with coil maps and a noise level to be found."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from injflow.inference.grid.cartesian import CartesianScans, complex_samples, masks_of, patterns, uncentred
from injflow.inference.grid.estimate import Estimate, Revise, peak_of, with_noise_from_residual
from injflow.inference.grid.iteration import State
from injflow.inference.grid.maps import first_maps, has_centre, refined
from injflow.inference.grid.prepared import MRI_STEPS, Display, grouped, rows_of, seeds_of, taken
from injflow.physics.centre import central
from injflow.physics.espirit import mixed, principal_coils, root_sum_of_squares, to_image, unit
from injflow.physics.linear_model import LinearModel, per_scan
from injflow.physics.operators import Operator
from injflow.physics.operators.mri import Mri, unmixing
from injflow.physics.scans import ScanBatch
from injflow.physics.sense import Sense

_VIRTUAL_COILS = 12
"""More coils than this are compressed for the solve. A round number, not tuned."""
_REFINING_STEPS = (5, 8, 11)
"""The steps before which the maps are fitted to the image. Earlier, its aliasing would get into them."""
_NOISE_MARGIN = 1.1
"""An estimate leaves about 0.9 of the noise. Import's level is too high where the edge of k-space holds signal, and
following the residual down gained up to 0.7 dB on such simulated scans."""


@dataclass(frozen=True, kw_only=True)
class RawScans(CartesianScans):
    """`spectra` (B, K, H, W) holds every coil's samples, as the model's data would before compression and scaling.

    `expansion` (B, K, virtual coils) undoes the compression, and `unmixing` (K, K) import's whitening.
    """

    spectra: Tensor
    expansion: Tensor
    unmixing: Tensor

    @property
    def revise(self) -> Revise:
        def revise(model: LinearModel, state: State) -> tuple[LinearModel, State]:
            if isinstance(model, Sense) and model.maps.shape[2] > 1 and state.step in _REFINING_STEPS:
                model, state = refined(model, state)
            if state.step > 1:
                model = with_noise_from_residual(model, state, self.model.noise, _NOISE_MARGIN)
            return model, state

        return revise

    def display(self, found: Estimate) -> Display:
        """The root sum of squares of what the scanner's own coils would see of the estimate, with no noise.

        The phase is all left in the maps, for `with_common_phase` to share out.
        """
        model = found.model
        assert isinstance(model, Sense)
        maps = mixed((self.unmixing @ self.expansion)[:, None], model.maps)
        views = (maps * found.image[:, :, None]).sum(1)
        centre, seen = root_sum_of_squares(views)[:, None], unit(views)
        return Display(centre, torch.zeros_like(centre), (maps.conj() * seen[:, None]).sum(2), seen)

    def filled(self, found: Estimate) -> Tensor:
        model = found.model
        assert isinstance(model, Sense)
        predicted = torch.fft.fft2(mixed(self.expansion, model.views(found.image)), norm="ortho")
        views = torch.fft.ifft2(torch.where(model.measured, self.spectra, predicted), norm="ortho")
        return per_scan(self.unit, views) * root_sum_of_squares(mixed(self.unmixing, views))[:, None]


def is_raw(scans: ScanBatch) -> bool:
    """Whether the scans are Cartesian MRI whose coil maps import could only estimate."""
    return isinstance(scans.operator, Mri) and bool(scans.operator.estimated_maps)


@dataclass(frozen=True)
class Samples:
    """Centred `kspace` (B, K, H, W) and its `masks` (B or 1, H, W), scaled so that a zero-filled image's peak is 1.

    `noise` (B,) is in those units, and one of them is `unit` (B,) of the user's.
    """

    kspace: Tensor
    masks: np.ndarray
    noise: Tensor
    unit: Tensor


def raw_samples(scans: ScanBatch, rows: slice, like: Tensor) -> Samples:
    """Some scans' samples, on the device of `like` and at its precision."""
    masks, levels = masks_of(scans, rows), rows_of(scans.noise_std, scans.y.ndim, rows)
    # Import raises the level where a real image would not fit. The least is the noise itself.
    levels = levels.min(tuple(range(1, levels.ndim - 2)))
    noise = torch.tensor(np.where(masks, levels, np.inf).min((1, 2)), device="cpu").to(like)
    kspace = complex_samples(scans.y[rows], like) * torch.tensor(masks, device=like.device)[:, None]
    largest = torch.view_as_real(kspace).abs().amax((1, 2, 3, 4))
    largest = largest.where(largest > 0, 1)
    torch.view_as_real(kspace).div_(largest.view(-1, 1, 1, 1, 1))
    peak = peak_of(root_sum_of_squares(torch.fft.ifft2(kspace, norm="ortho"))[:, None])
    scale = largest * peak
    return Samples(kspace * per_scan(1 / peak, kspace), masks, noise / scale, scale / abs(scans.gain or 1.0))


def raw_scans(scans: ScanBatch, seed: int, like: Tensor, part: slice) -> Iterator[RawScans]:
    """A `Prepare`. Scans go together if their masks are of one kind, and they need as many sets of maps."""
    samples, rows = raw_samples(scans, part, like), np.arange(len(scans))[part]
    kspace, coils, seeds = samples.kspace, samples.kspace.shape[1], seeds_of(scans.y[part], seed, like.device)
    compression, unmix = principal_coils(kspace, _VIRTUAL_COILS), _unmixing(scans.operator, kspace)
    spectra, (centre, covered) = uncentred(kspace), _calibration(scans, part, samples)
    weights = torch.fft.ifftshift(torch.tensor(samples.masks, device="cpu").to(like), (1, 2))[:, None]
    maps, sets = first_maps(mixed(compression, centre), covered, samples.noise)
    naive = per_scan(samples.unit, kspace) * _combined(unmix, kspace)
    reliable = np.broadcast_to([coils == 1 or has_centre(mask) for mask in covered], len(rows))
    for (count, (_, axes)), places in grouped(zip(sets, patterns(samples.masks, len(rows)), strict=True)).items():
        own, mixing = taken(spectra, places), taken(compression, places)
        model = Sense(
            data=mixed(mixing, own),
            noise=taken(samples.noise, places),
            real=False,
            steps=MRI_STEPS,
            maps=taken(maps, places)[:, :count],
            weights=taken(weights, places),
            axes=axes,
        )
        yield RawScans(
            rows=rows[places],
            model=model.normalised(),
            unit=taken(samples.unit, places),
            naive=taken(naive, places),
            layout="kspace",
            measurement_shape=scans.y.shape[1:],
            seeds=taken(seeds, places),
            reliable_maps=reliable[places],
            spectra=own,
            expansion=mixing.mH,
            unmixing=unmix,
        )


def zero_filled(scans: ScanBatch, like: Tensor) -> Tensor:
    """The root sum of squares of the scanner's own coils, (B, 1, H, W), with zeros where nothing was measured."""
    samples = raw_samples(scans, slice(None), like)
    return per_scan(samples.unit, samples.kspace) * _combined(_unmixing(scans.operator, samples.kspace), samples.kspace)


def _combined(unmix: Tensor, kspace: Tensor) -> Tensor:
    return root_sum_of_squares(to_image(mixed(unmix, kspace)))[:, None]


def _calibration(scans: ScanBatch, rows: slice, samples: Samples) -> tuple[Tensor, np.ndarray]:
    """The k-space and the masks that the first maps come from: any lines measured for them alone, or else the scan."""
    assert isinstance(scans.operator, Mri)
    if (block := scans.operator.calibration) is None:
        return samples.kspace, samples.masks
    kspace, mask = torch.zeros_like(samples.kspace), np.zeros_like(samples.masks[:1])
    given = torch.tensor(rows_of(block, 4, rows) / abs(scans.gain or 1.0), device="cpu").to(kspace)
    central(kspace, block.shape[-2:]).copy_(given * per_scan(1 / samples.unit, given))
    central(mask, block.shape[-2:]).fill(True)
    return kspace, mask


def _unmixing(operator: Operator, kspace: Tensor) -> Tensor:
    assert isinstance(operator, Mri)
    return torch.tensor(unmixing(operator.coil_mixing, kspace.shape[1])).to(kspace)
