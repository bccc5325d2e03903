"""When a second set of coil maps helps a head that does not wrap, by the share of its power that is ambiguous.

Scans of IMAGES, an .npz of validation brains, are simulated with and without ghosts. Some from each range of shares
are reconstructed with one set and with two. `_LEAST_OVERLAP` in `physics/coil_maps.py` is set from the table.
"""

import argparse
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from common import print_table

import injflow
from injflow.core.settings import ImportSettings
from injflow.inference.preparation import Preparation
from injflow.io.importers.coils import to_image, to_kspace
from injflow.notebook.arguments import input_of
from injflow.notebook.scan import Scan, scan_of
from injflow.physics import coil_maps
from injflow.physics.specs.coils import ring_of_coils
from injflow.physics.specs.mri import sampled_lines

SHARES = (0.0, 0.002, 0.01, 0.02, 0.05, 0.1, 0.2, 1.0)


def simulated(image: np.ndarray, ghosted: bool, rng: np.random.Generator) -> tuple[Scan, np.ndarray]:
    """A scan of 4 to 12 coils, 2- to 4-fold, and the root sum of squares of all its k-space without the noise.

    Ghosts come from a gain and a phase that vary periodically from line to line, as with an echo train or a pulse.
    """
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, side) for side in image.shape), indexing="ij")
    phase = np.tensordot(rng.normal(size=3), [rows, columns, rows * columns], 1)
    kspace = to_kspace(image * np.exp(1j * phase) * ring_of_coils(rng.choice([4, 8, 12]), image.shape))
    if ghosted:
        depth = 0.02 * 15 ** rng.random() * np.exp(2j * np.pi * rng.random())
        kspace *= 1 + depth * np.cos(2 * np.pi * (np.arange(image.shape[1]) / rng.uniform(2, 6) + rng.random()))
    noise = 0.003 * 10 ** rng.random() * rng.standard_normal((*kspace.shape, 2)).view(complex)[..., 0]
    measured = (kspace + noise) * sampled_lines(image.shape[1], rng.uniform(2, 4), rng)
    scan = scan_of(input_of(measured, "data"), ImportSettings(), maps=False)
    return scan, np.linalg.norm(to_image(kspace), axis=0)


def ambiguous_share(scan: Scan) -> float:
    """It is 0 where the centre of k-space is too small for ESPIRiT."""
    with patch.object(coil_maps, "_overlap", wraps=coil_maps._overlap) as overlap:
        list(Preparation(scan.batch, torch.zeros(()), most_sets=1)())
    return float(coil_maps._overlap(*overlap.call_args.args)) if overlap.called else 0.0


def gains(scan: Scan, truths: tuple[np.ndarray, ...]) -> list[float]:
    """How many dB two sets gain over one, against each truth."""
    errors = []
    for share in (1.0, -1.0):
        with patch.object(coil_maps, "_LEAST_OVERLAP", share):
            mean = injflow.reconstruct(scan, draws=2).mean[0, 0].numpy()
        errors.append([np.square(mean - truth).mean() for truth in truths])
    return [10 * np.log10(one / two) for one, two in zip(*errors, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, metavar="IMAGES")
    parser.add_argument("--scans", type=int, default=300, help="how many are simulated, every other one with ghosts")
    parser.add_argument("--each", type=int, default=4, help="the most that are reconstructed for a row")
    arguments = parser.parse_args()
    images, rng = np.load(arguments.images)["images"], np.random.default_rng(0)
    cases = []
    for number in range(arguments.scans):
        image, ghosted = images[rng.integers(len(images))] / images.max(), bool(number % 2)
        scan, with_ghosts = simulated(image, ghosted, rng)
        cases.append((ambiguous_share(scan), ghosted, scan, (image, with_ghosts)))
    clean = [share for share, ghosted, _, _ in cases if not ghosted]
    print(f"The largest share in {len(clean)} scans without ghosts is {max(clean):.2%}.\n")
    table: list[dict[str, object]] = []
    for low, high in pairwise(SHARES):
        if group := [(scan, truths) for share, _, scan, truths in cases if low <= share < high]:
            scores = np.transpose([gains(*case) for case in group[: arguments.each]])
            listed = (f"{row.mean():+.2f} ({', '.join(f'{gain:+.2f}' for gain in row)})" for row in scores)
            names = "dB against the object", "dB against the full scan"
            columns = dict(zip(names, listed, strict=True))
            table.append({"share": f"{low:.1%} to {high:.1%}", "scans": len(group), **columns})
    print_table(table)


if __name__ == "__main__":
    main()
