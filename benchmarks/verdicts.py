"""Spoil simulated raw scans in three ways, and count how many of each kind are not called trusted."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
from common import print_table
from raw_cases import Case
from simulated import imported, raw_case

from injflow.core.settings import ReconstructSettings
from injflow.inference.reconstruct import reconstruct
from injflow.io.readers import read_images
from injflow.io.storage.prior import BUILTIN, read_prior
from injflow.physics.scans import ScanBatch

COILS, NOISE = (1, 4, 8), 0.01


def versions(case: Case, rng: np.random.Generator) -> Iterator[tuple[str, ScanBatch]]:
    kspace, (height, width) = case.kspace * case.mask, case.mask.shape
    yield "clean", imported(kspace)
    real, imaginary = rng.normal(0, np.sqrt(15) * NOISE, (2, *kspace.shape))
    yield "noise understated 4 times", imported(kspace + (real + 1j * imaginary) * case.mask, NOISE)
    down, across = np.meshgrid(*(np.fft.fftshift(np.fft.fftfreq(side)) for side in (height, width)), indexing="ij")
    shift = np.exp(-2j * np.pi * 3 * (down if rng.random() < 0.5 else across))
    yield (
        "3 pixels' shift in a third of the lines",
        imported(np.where(rng.random(width) < 1 / 3, kspace * shift, kspace)),
    )
    row, column = rng.choice(np.argwhere(case.mask & (np.hypot(down, across) > 0.1)))
    kspace[:, row, column] += 0.1 * np.abs(kspace).max((1, 2))
    yield "a spike, a tenth as high as the centre", imported(kspace)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="that the prior has not seen, with values from 0 to 1")
    parser.add_argument("--count", type=int, default=30, help="images (default: %(default)s)")
    arguments = parser.parse_args()
    prior, rng, doubted = read_prior(BUILTIN), np.random.default_rng(0), defaultdict(list)
    for image, coils in zip(rng.permutation(read_images(arguments.images).images)[: arguments.count, 0], cycle(COILS)):
        for name, scans in versions(raw_case(image, coils, NOISE, rng), rng):
            # The verdict does not depend on the number of draws.
            doubted[name, coils].append(reconstruct(prior, scans, ReconstructSettings(draws=2)).verdict != ("trusted",))
    counts = {key: f"{sum(found)} of {len(found)}" for key, found in doubted.items()}
    names = dict.fromkeys(name for name, _ in doubted)
    print_table([{"scan": name, **{f"{coils} coils": counts[name, coils] for coils in COILS}} for name in names])


if __name__ == "__main__":
    main()
