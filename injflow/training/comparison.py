"""Whether one prior beats another, on the same simulated scans of images that neither has seen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from injflow.core.arrays import derived_seed
from injflow.core.posterior import student_quantile
from injflow.core.settings import ReconstructSettings, SimulateSettings
from injflow.evaluation.scores import interval_scores, misses, psnr
from injflow.inference.reconstruct import reconstruct
from injflow.model.grid.prior import GridPrior
from injflow.model.prior import Prior
from injflow.physics.centre import central
from injflow.physics.scans import ScanBatch
from injflow.physics.simulation import simulate
from injflow.physics.specs.mri import Mri
from injflow.training.grid.scenes import with_phase

FEWEST_IMAGES = 5
"""With fewer, the spread of their gains says too little about the next image. A round number."""
MOST_IMAGES, _PIXELS, _LONGEST_SIDE = 16, 2**18, 256
"""They bound the time, to a few minutes of one core."""
_CONFIDENCE = 0.99
_SLIGHT = 0.1
"""In dB. A smaller gain is not worth a change of prior, and a smaller loss does not forbid one. A round number."""
_LEAST_RAW_SIDE = 48
"""A smaller scan's centre of k-space is too narrow to estimate coil maps from."""
_SCANS = {
    "MRI, 8 coils": SimulateSettings(operator="mri", coils=8, accelerate=4, noise_std=0.005),
    "noisy MRI, 4 coils": SimulateSettings(operator="mri", coils=4, accelerate=2, noise_std=0.03),
    "MRI, 1 coil": SimulateSettings(operator="mri", coils=1, accelerate=3, noise_std=0.01),
    "CT": SimulateSettings(operator="ct", angles=24, noise_std=0.2),
    "random sensing": SimulateSettings(operator="structured", noise_std=0.01),
}
"""The noise is for an image whose brightest value is 1."""
_SETTINGS = ReconstructSettings(draws=8)


@dataclass(frozen=True)
class Comparison:
    """A candidate's gains over its rival in dB, for each of B images and each of the K `scans`.

    `psnr` (B, K) is the difference in PSNR, and `intervals` (B, K) is 20 log₁₀ of the ratio of interval scores.
    """

    scans: tuple[str, ...]
    psnr: np.ndarray
    intervals: np.ndarray

    @property
    def gains(self) -> dict[str, float]:
        """The mean gain in PSNR on each kind of scan."""
        return dict(zip(self.scans, self.psnr.mean(0).round(2).tolist(), strict=True))

    @property
    def least_gain(self) -> float:
        """The one-sided lower confidence limit of the mean gain in PSNR, by Student's t over the images."""
        each = self.psnr.mean(1)
        standard_error = each.std(ddof=1) / math.sqrt(len(each))
        return float(each.mean() - student_quantile(2 * _CONFIDENCE - 1, len(each) - 1) * standard_error)

    @property
    def objection(self) -> str | None:
        """Why the candidate should not take its rival's place, or None if it should."""
        if not (np.isfinite(self.psnr).all() and np.isfinite(self.intervals).all()):
            return "Some reconstructions were not finite."
        worst, gain = min(self.gains.items(), key=lambda item: item[1])
        if gain < -_SLIGHT:
            return f"It is {-gain:.2f} dB worse on {worst}."
        if len(self.psnr) < FEWEST_IMAGES or self.least_gain < _SLIGHT:
            return f"Its gain of {self.psnr.mean():.2f} dB on {len(self.psnr)} images is slight, or may be chance."
        if self.intervals.mean() < -_SLIGHT:
            return "Its error bars are worse."
        return None


def compare(candidate: Prior | GridPrior, rival: Prior | GridPrior, images: Sequence[np.ndarray]) -> Comparison:
    """Reconstruct scans of the first images (C, H, W) with both priors. They are of one size, and none is blank.

    Where both priors serve any size, MRI is as a scanner gives it: with a phase, and with no coil maps.
    """
    any_size = isinstance(candidate, GridPrior) and isinstance(rival, GridPrior)
    channels, height, width = images[0].shape
    if any_size:
        height, width = min(height, _LONGEST_SIDE), min(width, _LONGEST_SIDE)
    count = min(max(FEWEST_IMAGES, _PIXELS // (height * width)), MOST_IMAGES)
    # Of a complex image, one kind of prior reports the magnitude and the other both parts, which do not compare.
    fits = {
        "mri": channels == 1 or (channels == 2 and candidate.kind == rival.kind),
        "ct": channels == 1 and height == width,
    }
    kinds = {name: kind for name, kind in _SCANS.items() if fits.get(kind.operator, True)}
    raw = any_size and min(height, width) >= _LEAST_RAW_SIDE

    def gains(number: int, name: str) -> np.ndarray:
        image = central(torch.tensor(images[number]), (height, width))
        scans = _scan(image, kinds[name], raw, derived_seed(name, str(number)))
        return _scores(candidate, scans, image) - _scores(rival, scans, image)

    table = np.array([[gains(number, name) for name in kinds] for number in range(min(count, len(images)))])
    return Comparison(tuple(kinds), table[..., 0], table[..., 1])


def _scan(image: Tensor, kind: SimulateSettings, raw: bool, seed: int) -> ScanBatch:
    raw, peak = raw and kind.operator == "mri", float(image.abs().max()) or 1.0
    if raw and len(image) == 1:
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            image = torch.view_as_real(with_phase(image[0], image[0].abs() / peak, 1)).movedim(-1, 0)
    settings = kind.model_copy(update={"noise_std": peak * (kind.noise_std or 0), "seed": seed})
    scans = simulate(image[None].numpy(), settings)
    if not raw:
        return scans
    operator = Mri((1, *image.shape[1:]), scans.operator.array, estimated_maps=1, unmapped_coils=kind.coils)
    return replace(scans, operator=operator, gain=None)


def _scores(prior: Prior | GridPrior, scans: ScanBatch, image: Tensor) -> np.ndarray:
    """The PSNR, and −20 log₁₀ of Winkler's interval score. Higher is better, and only differences have a meaning."""
    found = reconstruct(prior, scans.to(prior.device), _SETTINGS)
    mean, lower, upper = (values.cpu().numpy().astype(float) for values in (found.mean, found.lower, found.upper))
    truth = image[None].numpy().astype(float)
    if found.phase is not None:
        truth = np.linalg.norm(truth, axis=1, keepdims=True)
    peak = float(np.abs(truth).max()) or 1.0
    winkler = interval_scores(upper - lower, misses(lower, upper, truth), found.level).mean()
    return np.array([psnr(mean, truth, peak), -20 * np.log10(winkler / peak)])
