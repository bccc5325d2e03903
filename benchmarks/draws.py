"""Whether draws look like the object, by their total variation and areas above a threshold, on simulated scans."""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import ct_cases
import numpy as np
from common import print_table
from matplotlib.figure import Figure
from scipy import ndimage
from simulated import imported, raw_case

from injflow.core.settings import ImportSettings, ReconstructSettings
from injflow.inference.reconstruct import reconstruct
from injflow.io.importers import Report, open_scan
from injflow.io.readers import read_images
from injflow.io.storage.prior import prior_file, read_prior
from injflow.physics.scans import ScanBatch
from injflow.physics.specs.mri import sampled_points

PROTOCOLS = ((1, "lines", 0.01), (4, "lines", 0.01), (1, "dots", 0.02), (4, "even", 0.04), (4, "dots", 0.005))
"""Coils, the mask, and the noise as a share of the peak."""
CT_PROTOCOLS = ((30, 100_000), (90, 4_000), (45, 20_000))
"""Views, and the photons of a ray in the open beam."""
DETECTORS, DEPTH = 128, 4.0
THRESHOLDS = (0.25, 0.5, 0.75)
"""Quantiles of the object's values."""


def mri_scans(images: list[np.ndarray]) -> Iterator[tuple[str, np.ndarray, ScanBatch]]:
    """Each one's protocol, truth and measurements."""
    rng = np.random.default_rng(0)
    for image, (coils, kind, noise) in zip(images, cycle(PROTOCOLS)):
        truth = image / np.quantile(image, 0.999)
        case = raw_case(truth, coils, noise, rng)
        if kind == "dots":
            case = replace(case, mask=sampled_points(truth.shape, 6, rng))
        elif kind == "even":
            columns = np.arange(truth.shape[1]) - truth.shape[1] // 2
            case = replace(case, mask=np.broadcast_to((columns % 3 == 0) | (abs(columns) < 10), truth.shape))
        yield f"{coils} coils, {kind}, σ = {noise}", truth, imported(case.measured)


def ct_scans(images: list[np.ndarray]) -> Iterator[tuple[str, np.ndarray, ScanBatch]]:
    """The same for square images, of which the inscribed circle is scanned."""
    for seed, (image, (views, photons)) in enumerate(zip(images, cycle(CT_PROTOCOLS))):
        case = ct_cases.simulate(image, DETECTORS, views, photons, DEPTH, seed)
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "scan.npz"), sinogram=case.sinogram, angles=case.angles, truth=case.truth)
            truth = ct_cases.read_case(path).truth
            np.savez(path, sinogram=case.sinogram, angles=case.angles)
            with open_scan(path, None, ImportSettings(), Report(), maps=False) as (found, _):
                measured = next(found.pieces).measured
        yield f"{views} views, {photons} photons", truth, measured


def variation(images: np.ndarray, inside: np.ndarray) -> float:
    down, across = np.diff(images, axis=-2)[..., 1:], np.diff(images, axis=-1)[..., 1:, :]
    return float(np.hypot(down, across)[..., inside[1:, 1:]].mean())


def thresholds(values: np.ndarray) -> np.ndarray:
    """Each lies between two of the values that occur, since an image of whole numbers has many pixels at each."""
    distinct = np.unique(values)
    above = np.searchsorted(distinct, np.quantile(values, THRESHOLDS), "right").clip(max=len(distinct) - 1)
    return (distinct[above - 1] + distinct[above]) / 2


def scores(truth: np.ndarray, mean: np.ndarray, half_width: np.ndarray, draws: np.ndarray) -> dict[str, float]:
    inside = ndimage.binary_fill_holes(ndimage.gaussian_filter(truth, 2) > 0.12)
    error, levels = abs(mean - truth)[inside], thresholds(truth[inside])
    lowest, highest = np.quantile((draws[..., None] > levels).sum((1, 2)), [0.05, 0.95], axis=0)
    areas = (truth[..., None] > levels).sum((0, 1))
    missed_by = np.maximum(lowest - areas, areas - highest).clip(min=0)
    return {
        "PSNR": -10 * np.log10(np.mean(error**2)),
        "coverage": np.mean(error <= half_width[inside]),
        "total variation over the truth's": variation(draws, inside) / variation(truth, inside),
        "areas within the draws' range": np.mean((lowest <= areas) & (areas <= highest)),
        "their interval score, % of the object": 100 * np.mean(highest - lowest + 20 * missed_by) / inside.sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="that the prior has not seen")
    parser.add_argument("--count", type=int, default=20, help="images (default: %(default)s)")
    parser.add_argument("--ct", action="store_true", help="simulate CT in place of MRI")
    parser.add_argument("--prior", type=Path)
    parser.add_argument("--draws", type=int, default=64)
    parser.add_argument("--picture", type=Path, help="of the first five: the truth, the mean and two draws")
    arguments = parser.parse_args()
    prior, settings = read_prior(prior_file(arguments.prior)), ReconstructSettings(draws=arguments.draws)
    images = list(np.random.default_rng(0).permutation(read_images(arguments.images).images)[: arguments.count, 0])
    figure = Figure((10, 12.5), layout="constrained")
    panels = iter(figure.subplots(5, 4).flat)
    rows: dict[str, list[dict[str, float]]] = {}
    for name, unscaled, measured in (ct_scans if arguments.ct else mri_scans)(images):
        result = reconstruct(prior, measured, settings)
        assert result.draws is not None
        parts = result.mean[0, 0], (result.upper - result.mean)[0, 0], result.draws[0, :, 0]
        truth, mean, half_width, draws = (
            np.asarray(part) / np.quantile(unscaled, 0.999) for part in (unscaled, *parts)
        )
        rows.setdefault(name, []).append(scores(truth, mean, half_width, draws))
        for image, axes in zip((truth, mean, *draws[:2]), panels, strict=False):
            axes.imshow(image, cmap="gray", vmin=0, vmax=0.9)
            axes.set_axis_off()
    rows["all"] = [row for group in rows.values() for row in group]
    print_table(
        [
            {"scans": name, **{key: f"{np.mean([row[key] for row in group]):.2f}" for key in group[0]}}
            for name, group in rows.items()
        ]
    )
    if arguments.picture:
        figure.savefig(arguments.picture, dpi=130)


if __name__ == "__main__":
    main()
