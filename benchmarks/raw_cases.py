"""Fully sampled raw scans with masks to thin them by, and the scores of an image against the full scan."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage, stats

from injflow.io.importers.coils import to_image

Z_90 = float(stats.norm.ppf(0.95))
_BLOCK = 8


@dataclass(frozen=True)
class Case:
    """`kspace` (K, H, W) is centred and full, and `mask` (H, W) is what the methods get to see of it."""

    name: str
    kspace: np.ndarray
    mask: np.ndarray

    @cached_property
    def truth(self) -> np.ndarray:
        return np.linalg.norm(to_image(self.kspace), axis=0)

    @cached_property
    def peak(self) -> float:
        return float(np.quantile(self.truth, 0.999))

    @cached_property
    def on_object(self) -> np.ndarray:
        return ndimage.binary_fill_holes(ndimage.gaussian_filter(self.truth, 2) > 0.12 * self.peak)

    @cached_property
    def noise(self) -> float:
        """The truth's own noise, from the median step between neighbouring pixels of the background."""
        steps = np.abs(np.diff(to_image(self.kspace).real, axis=1))[:, ~self.on_object[1:]]
        return float(np.median(steps) / (np.sqrt(2) * stats.norm.ppf(0.75)))

    def scale(self, image: np.ndarray) -> float:
        """The least-squares factor from an image to the truth, so that no method is judged on its units."""
        return float(np.vdot(image[self.on_object], self.truth[self.on_object]) / np.sum(image[self.on_object] ** 2))

    def error(self, image: np.ndarray) -> np.ndarray:
        return (self.scale(image) * image - self.truth)[self.on_object]

    def psnr(self, image: np.ndarray) -> float:
        return float(10 * np.log10(self.peak**2 / np.mean(self.error(image) ** 2)))

    def intervals(self, image: np.ndarray, std: np.ndarray) -> dict[str, float]:
        """How 90% intervals do on the object. Each is widened by the truth's own noise."""
        reach, error = Z_90 * np.hypot(self.scale(image) * std[self.on_object], self.noise), np.abs(self.error(image))
        return {
            "coverage": float(np.mean(error <= reach)),
            "interval score": float(np.mean(2 * reach + 20 * (error - reach).clip(min=0)) / self.peak),
            "rank correlation": float(stats.spearmanr(reach, error).statistic),
        }

    def block_coverage(self, image: np.ndarray, draws: np.ndarray) -> float:
        """The share of 8×8 blocks within the object whose mean lies in its 90% interval, from draws (K, H, W)."""
        means, inside = _block_means(self.scale(image) * draws), _block_means(self.on_object) == 1
        reach = stats.t.ppf(0.95, len(draws) - 1) * np.hypot(means.std(0, ddof=1), self.noise / _BLOCK)
        return float(np.mean((np.abs(means.mean(0) - _block_means(self.truth)) <= reach)[inside]))


def read_cases(folder: Path) -> Iterator[Case]:
    """Each `.npz` in the folder holds `kspace`, and one boolean mask for each of its cases."""
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as file:
            yield from (
                Case(f"{path.stem}/{name}", file["kspace"], file[name]) for name in sorted(set(file) - {"kspace"})
            )


def _block_means(images: np.ndarray) -> np.ndarray:
    rows, columns = (side // _BLOCK for side in images.shape[-2:])
    whole = images[..., : rows * _BLOCK, : columns * _BLOCK]
    return whole.reshape(*images.shape[:-2], rows, _BLOCK, columns, _BLOCK).mean((-3, -1))
