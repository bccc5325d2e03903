"""Fully sampled raw scans with masks to thin them by, and the scores of an image against the full scan.

A full scan shares its noise with any part of itself. So a mask's case asks how well the missing samples are predicted,
and a noisy case, which adds far more noise than the scan's own, asks how near the image is to the object.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage, stats

from injflow.core.full_scan import without_floor
from injflow.io.importers.coils import to_image

Z_90 = float(stats.norm.ppf(0.95))
_BLOCK = 8
_SIGNAL_TO_NOISE, _LEAST_EXCESS = 10, 2.5
"""Of a noisy case's mean tissue. Its noise must be this many times the scan's own."""


@dataclass(frozen=True)
class Case:
    """`kspace` (K, H, W) is centred and full. Methods see its `mask` (H, W), with any `added_noise`.

    Scores are on the object and in the scanner's units.
    """

    name: str
    kspace: np.ndarray
    mask: np.ndarray
    added_noise: float = 0.0

    @cached_property
    def measured(self) -> np.ndarray:
        real, imaginary = np.moveaxis(np.random.default_rng(0).standard_normal((*self.kspace.shape, 2)), -1, 0)
        return ((self.kspace + self.added_noise * (real + 1j * imaginary)) * self.mask).astype(np.complex64)

    @cached_property
    def full(self) -> np.ndarray:
        """The full scan's root sum of squares."""
        return np.linalg.norm(to_image(self.kspace), axis=0)

    @cached_property
    def truth(self) -> np.ndarray:
        """`full` without its noise floor."""
        return without_floor(self.full, self.noise, len(self.kspace))

    @cached_property
    def on_object(self) -> np.ndarray:
        return _object_in(self.truth)

    @cached_property
    def noise(self) -> float:
        """The full scan's own, from the median step between neighbouring pixels of the background."""
        steps = np.abs(np.diff(to_image(self.kspace).real, axis=1))[:, ~_object_in(self.full)[1:]]
        return float(np.median(steps) / (np.sqrt(2) * stats.norm.ppf(0.75)))

    @property
    def reference(self) -> np.ndarray:
        """What the case's own question is scored against."""
        return self.truth if self.added_noise else self.full

    def psnr(self, image: np.ndarray, reference: np.ndarray | None = None) -> float:
        """Against the `truth`, or another `reference`."""
        reference = self.truth if reference is None else reference
        return float(10 * np.log10(peak(reference) ** 2 / np.mean((image - reference)[_object_in(reference)] ** 2)))

    def intervals(self, image: np.ndarray, std: np.ndarray) -> dict[str, float]:
        """How 90% intervals do. Each is widened by the full scan's own noise."""
        reach, error = Z_90 * np.hypot(std, self.noise)[self.on_object], np.abs(image - self.truth)[self.on_object]
        return {
            "coverage": float(np.mean(error <= reach)),
            "interval score": float(np.mean(2 * reach + 20 * (error - reach).clip(min=0)) / peak(self.truth)),
            "rank correlation": float(stats.spearmanr(reach, error).statistic),
        }

    def block_coverage(self, draws: np.ndarray) -> float:
        """The share of 8×8 blocks within the object whose mean lies in its 90% interval, from draws (K, H, W)."""
        means, inside = _block_means(draws), _block_means(self.on_object) == 1
        reach = stats.t.ppf(0.95, len(draws) - 1) * np.hypot(means.std(0, ddof=1), self.noise / _BLOCK)
        return float(np.mean((np.abs(means.mean(0) - _block_means(self.truth)) <= reach)[inside]))


def read_cases(folder: Path) -> Iterator[Case]:
    """Each `.npz` in the folder holds `kspace`, and boolean masks. A clean scan's `even` gives a noisy case too."""
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as file:
            names = sorted(set(file) - {"kspace"})
            cases = {name: Case(f"{path.stem}/{name}", file["kspace"], file[name]) for name in names}
        yield from cases.values()
        if even := cases.get("even"):
            level = float(even.full[_object_in(even.full)].mean()) / _SIGNAL_TO_NOISE
            if level > _LEAST_EXCESS * even.noise:
                yield replace(even, name=f"{path.stem}/noisy", added_noise=level)


def peak(image: np.ndarray) -> float:
    return float(np.quantile(image, 0.999))


def _object_in(image: np.ndarray) -> np.ndarray:
    return ndimage.binary_fill_holes(ndimage.gaussian_filter(image, 2) > 0.12 * peak(image))


def _block_means(images: np.ndarray) -> np.ndarray:
    rows, columns = (side // _BLOCK for side in images.shape[-2:])
    whole = images[..., : rows * _BLOCK, : columns * _BLOCK]
    return whole.reshape(*images.shape[:-2], rows, _BLOCK, columns, _BLOCK).mean((-3, -1))
