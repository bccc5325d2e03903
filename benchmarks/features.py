"""Add a small feature to held-out images, and see whether the 90% interval for its mean holds the truth.

The shapes are squares, crosses and triangles in turn. Each image gets several features, well apart.
"""

import argparse
from collections import defaultdict
from itertools import cycle, product
from pathlib import Path

import numpy as np
from common import print_table
from scipy import ndimage

from injflow.core.settings import ReconstructSettings, SimulateSettings
from injflow.evaluation.region import MAPS, summarise_region
from injflow.inference.reconstruct import reconstruct
from injflow.io.readers import read_images
from injflow.io.storage.prior import prior_file, read_prior
from injflow.physics.simulation import simulate

RADII, CONTRASTS = (1, 2, 4, 8), (-0.3, -0.1, 0.1, 0.3)
SHAPES = (
    lambda y, x: np.maximum(abs(y), abs(x)) <= 0.9,
    lambda y, x: (np.minimum(abs(y), abs(x)) <= 0.34) & (np.maximum(abs(y), abs(x)) <= 1),
    lambda y, x: (y <= 1) & (abs(x) <= (y + 1) / 2),
)


def with_features(
    image: np.ndarray, cells: list[tuple[int, float]], rng: np.random.Generator
) -> tuple[np.ndarray, dict[tuple[int, float], np.ndarray]]:
    """The image (H, W) with a feature of each radius and contrast that there is room for, and their masks."""
    image, free, masks = image.copy(), np.ones(image.shape, bool), {}
    rows, columns = np.indices(image.shape)
    for radius, contrast in cells:
        bright = ndimage.uniform_filter(image, 2 * radius + 1) > 0.35
        if len(places := np.argwhere(bright & ndimage.minimum_filter(free, 2 * radius + 7))):
            row, column = rng.choice(places)
            mask = masks[radius, contrast] = SHAPES[rng.integers(3)]((rows - row) / radius, (columns - column) / radius)
            image[mask], free[mask] = (image[mask] + contrast).clip(min=0), False
    return image, masks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="that the prior has not seen, with values from 0 to 1")
    parser.add_argument("--prior", type=Path)
    parser.add_argument("--count", type=int, default=64, help="images (default: %(default)s)")
    parser.add_argument("--draws", type=int, default=64)
    arguments = parser.parse_args()
    prior, rng, held = read_prior(prior_file(arguments.prior)), np.random.default_rng(0), defaultdict(list)
    images = rng.permutation(read_images(arguments.images).images)[: arguments.count, 0]
    for seed, (image, turn) in enumerate(zip(images, cycle(range(2)))):
        cells = [cell for index, cell in enumerate(product(RADII[::-1], CONTRASTS)) if index % 2 == turn]
        truth, masks = with_features(image, cells, rng)
        scans = simulate(truth[None, None], SimulateSettings(operator="mri", seed=seed))
        result = reconstruct(prior, scans, ReconstructSettings(draws=arguments.draws))
        assert result.draws is not None
        for cell, mask in masks.items():
            region = summarise_region(
                mask,
                {name: getattr(result, name)[0, 0].numpy() for name in MAPS[:4]},
                result.draws[0, :, 0].numpy(),
                result,
            )
            assert region.lower is not None and region.upper is not None
            held[cell].append(region.lower <= truth[mask].mean() <= region.upper)
    print_table([{"radius": r, **{f"{c:+}": f"{np.mean(held[r, c]):.2f}" for c in CONTRASTS}} for r in RADII])
    everything = np.concatenate(list(held.values()))
    print(f"\nOver all {len(everything)} features: {everything.mean():.2f}")


if __name__ == "__main__":
    main()
