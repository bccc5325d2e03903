"""A Cartesian MRI scan as the scanner gave it: a complex image, with coil maps and a noise level to be found."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from injflow.core.arrays import derived_seed
from injflow.inference.grid.estimate import Estimate, Revise, peak_of, with_noise_from_residual
from injflow.inference.grid.gaussian import LocalGaussian
from injflow.inference.grid.iteration import State
from injflow.inference.grid.maps import first_maps, has_centre, refined
from injflow.inference.grid.prepared import MRI_STEPS, Display, PreparedScan
from injflow.physics.espirit import central, principal_coils, root_sum_of_squares, to_image
from injflow.physics.linear_model import LinearModel, Sense
from injflow.physics.operators import Operator
from injflow.physics.operators.mri import Mri
from injflow.physics.scans import ScanBatch

_VIRTUAL_COILS = 12
"""More coils than this are compressed for the solve. A round number, not tuned."""
_REFINING_STEPS = (5, 8, 11)
"""The steps before which the maps are fitted to the image. Earlier, its aliasing would get into them."""
_NOISE_MARGIN = 1.1
"""An estimate leaves about 0.9 of the noise. Import's level is too high where the edge of k-space holds signal, and
following the residual down gained up to 0.7 dB on such simulated scans."""


@dataclass(frozen=True, kw_only=True)
class RawScan(PreparedScan):
    """`spectra` (K, H, W) holds every coil's samples, as the model's data would before compression and scaling.

    `expansion` (K, virtual coils) undoes the compression, and `unmixing` (K, K) import's whitening.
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

    def centred(self, found: Estimate, posterior: LocalGaussian) -> Estimate:
        """As it is, since `display` puts the measured samples themselves back."""
        return found

    def display(self, found: Estimate, put_back: bool = True) -> Display:
        """The root sum of squares of the scanner's own coils, each with its measured samples put back.

        Those samples keep whatever the maps cannot explain. The phase is the strongest virtual coil's.
        """
        model = found.model
        assert isinstance(model, Sense)
        predicted = torch.fft.fft2(_mixed(self.expansion, model.views(found.image)[0]), norm="ortho")
        views = torch.fft.ifft2(torch.where(model.measured[0] & put_back, self.spectra, predicted), norm="ortho")
        phase = _mixed(self.expansion.mH[:1], views).angle()
        views, maps = _mixed(self.unmixing, views), _mixed(self.unmixing @ self.expansion, model.maps[0])
        cross, gram = (maps.conj() * views).sum(1), torch.einsum("pkhw,qkhw->pqhw", maps.conj(), maps)
        return Display(root_sum_of_squares(views)[None, None], phase[None], cross[None], gram)

    def to_kspace(self, values: Tensor) -> Tensor:
        return torch.fft.fftshift(values[0], (1, 2))

    def to_data(self, mask: Tensor) -> Tensor:
        return torch.fft.ifftshift(mask.expand(self.measurement_shape[-2:]))[None, None]


def is_raw(scans: ScanBatch) -> bool:
    """Whether the scans are Cartesian MRI whose coil maps import could only estimate."""
    return isinstance(scans.operator, Mri) and bool(scans.operator.estimated_maps)


@dataclass(frozen=True)
class Samples:
    """Centred `kspace` (K, H, W) and its `mask`, scaled so that the zero-filled image's peak is 1.

    `noise` is in those units, and one of them is `unit` of the user's.
    """

    kspace: Tensor
    mask: Tensor
    noise: float
    unit: float


def raw_samples(scans: ScanBatch, like: Tensor) -> Iterator[Samples]:
    """Each scan's samples, on the device of `like` and at its precision."""
    sides = scans.y.shape[-2:]
    masks = np.broadcast_to(scans.operator.array != 0, (len(scans), *sides))
    for y, mask, levels in zip(scans.y, masks, np.broadcast_to(scans.noise_std, scans.y.shape), strict=True):
        # Import raises the level where a real image would not fit. The least is the noise itself.
        largest, noise = float(np.abs(y).max()) or 1.0, float(levels[..., mask].min())
        sampled = torch.tensor(mask, device=like.device)
        kspace = torch.complex(*torch.tensor(y / largest).to(like).reshape(2, -1, *sides)) * sampled
        peak = float(peak_of(root_sum_of_squares(to_image(kspace))[None, None]))
        yield Samples(kspace / peak, sampled, noise / largest / peak, largest * peak / abs(scans.gain or 1.0))


def raw_scans(scans: ScanBatch, seed: int, like: Tensor) -> Iterator[RawScan]:
    """Each scan, with its first coil maps."""
    for row, (y, samples) in enumerate(zip(scans.y, raw_samples(scans, like), strict=True)):
        kspace, sampled, noise, unit = samples.kspace, samples.mask, samples.noise, samples.unit
        compression = principal_coils(kspace, _VIRTUAL_COILS) if len(kspace) > 1 else kspace.new_ones(1, 1)
        views = to_image(kspace)
        spectra = torch.fft.fft2(views, norm="ortho")
        weights = torch.fft.ifftshift(sampled).to(like)[None, None]
        centre, covered = _calibration(scans, row, samples)
        model = Sense(
            data=_mixed(compression, spectra) * weights,
            noise=like.new_full((1,), noise),
            real=False,
            steps=MRI_STEPS,
            maps=first_maps(_mixed(compression, centre), covered, noise)[None],
            weights=weights,
        )
        unmixing = _unmixing(scans.operator, kspace)
        yield RawScan(
            model=model.normalised(),
            unit=unit,
            naive=unit * root_sum_of_squares(_mixed(unmixing, views))[None, None],
            layout="kspace",
            measurement_shape=y.shape,
            stream=derived_seed(str(seed), y),
            reliable_maps=len(kspace) == 1 or has_centre(covered),
            spectra=spectra,
            expansion=compression.mH,
            unmixing=unmixing,
        )


def zero_filled(scans: ScanBatch, like: Tensor) -> Tensor:
    """The root sum of squares of the scanner's own coils, (B, 1, H, W), with zeros where nothing was measured."""
    images = []
    for samples in raw_samples(scans, like):
        views = _mixed(_unmixing(scans.operator, samples.kspace), to_image(samples.kspace))
        images.append(samples.unit * root_sum_of_squares(views))
    return torch.stack(images)[:, None]


def _calibration(scans: ScanBatch, row: int, samples: Samples) -> tuple[Tensor, Tensor]:
    """The k-space and the mask that the first maps come from: any lines measured for them alone, or else the scan."""
    assert isinstance(scans.operator, Mri)
    if (block := scans.operator.calibration) is None:
        return samples.kspace, samples.mask
    block = block[row] if block.ndim == 4 else block
    kspace, mask = torch.zeros_like(samples.kspace), torch.zeros_like(samples.mask)
    central(kspace, block.shape[1:]).copy_(torch.tensor(block / (samples.unit * abs(scans.gain or 1.0))))
    central(mask, block.shape[1:]).fill_(True)
    return kspace, mask


def _unmixing(operator: Operator, kspace: Tensor) -> Tensor:
    """What undoes import's whitening. A dead coil makes the mixing singular."""
    assert isinstance(operator, Mri)
    mixing = np.eye(len(kspace)) if operator.coil_mixing is None else operator.coil_mixing
    return torch.tensor(np.linalg.pinv(mixing.astype(complex), rcond=1e-5)).to(kspace)


def _mixed(matrix: Tensor, coils: Tensor) -> Tensor:
    """`matrix` (J, K), applied to the coil axis of (…, K, H, W)."""
    return (matrix @ coils.flatten(-2)).unflatten(-1, coils.shape[-2:])
