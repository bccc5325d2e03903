"""injflow's error bars on simulated raw scans, beside an equivariant bootstrap's and BART's pseudo-replicas."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from bart import best, pics
from common import print_table
from raw_cases import Case
from simulated import imported, raw_case

from injflow.core.settings import ReconstructSettings
from injflow.inference.grid.estimate import plug_and_play
from injflow.inference.preparation import Preparation
from injflow.inference.reconstruct import reconstruct
from injflow.io.importers.coils import to_kspace
from injflow.io.readers import read_images
from injflow.io.storage.prior import BUILTIN, read_prior
from injflow.model.grid.prior import GridPrior

COILS, NOISE, REPLICAS = 4, 0.01, 8


def noise(case: Case, rng: np.random.Generator) -> np.ndarray:
    real, imaginary = rng.normal(0, NOISE, (2, *case.kspace.shape))
    return real + 1j * imaginary


def coil_views(prior: GridPrior, kspace: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """injflow's estimate alone: its magnitude, and the coils' images."""
    [scan] = Preparation(imported(kspace), prior.scale)()
    found = plug_and_play(prior, scan.model, ReconstructSettings().steps, raw=True)
    display = scan.display(found.model, found.image)
    assert display.coil_maps is not None
    magnitude = scan.unit * display.centre[0, 0]
    return magnitude.numpy(), (magnitude * display.coil_maps[0]).numpy()


def bootstrap(prior: GridPrior, case: Case, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Turn and shift the estimate, measure and reconstruct it again, and undo that (Tachella and Pereyra, 2024)."""
    (mean, views), errors = coil_views(prior, case.measured), []
    for _ in range(REPLICAS):
        turns, shift = int(rng.integers(4)), rng.integers(-8, 9, 2)
        moved = np.roll(np.rot90(views, turns, (1, 2)), shift, (1, 2))
        again = coil_views(prior, (to_kspace(moved) + noise(case, rng)) * case.mask)[0]
        errors.append(np.rot90(np.roll(again - np.linalg.norm(moved, axis=0), -shift, (0, 1)), -turns))
    return mean, np.sqrt(np.mean(np.square(errors), 0))


def methods(prior: GridPrior, case: Case, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each one's name, image and standard deviation."""
    for name, check in (("injflow", True), ("injflow without its self-check", False)):
        result = reconstruct(prior, imported(case.measured), ReconstructSettings(self_check=check))
        yield name, result.mean[0, 0].numpy(), result.std[0, 0].numpy()
    yield "equivariant bootstrap of injflow's estimate", *bootstrap(prior, case, rng)
    recipe, _ = best(case.measured, lambda views: case.psnr(np.linalg.norm(views, axis=0)), 1)
    replicas = [pics((case.kspace + noise(case, rng)) * case.mask, recipe) for _ in range(REPLICAS)]
    yield "BART with pseudo-replicas", pics(case.measured, recipe), np.std(replicas, 0, ddof=1)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="square, that the prior has not seen, with values from 0 to 1")
    parser.add_argument("--count", type=int, default=4, help="images (default: %(default)s)")
    arguments = parser.parse_args()
    prior, rng, scores = read_prior(BUILTIN), np.random.default_rng(0), defaultdict(list)
    assert isinstance(prior, GridPrior)
    for image in rng.permutation(read_images(arguments.images).images)[: arguments.count, 0]:
        case = raw_case(image, COILS, NOISE, rng)
        for name, mean, std in methods(prior, case, rng):
            scores[name].append({"PSNR": case.psnr(mean), **case.intervals(mean, std)})
    means = {
        name: {key: f"{np.mean([row[key] for row in rows]):.3f}" for key in rows[0]} for name, rows in scores.items()
    }
    print_table([{"method": name, **row} for name, row in means.items()])


if __name__ == "__main__":
    main()
