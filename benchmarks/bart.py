"""BART (Debian's `bart`) as a peer: ESPIRiT's maps and compressed sensing, with the penalty picked by an oracle."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

THREAD_VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"
_WEIGHTS = (0.0003, 0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064)
_FIRST_TRIED = 3


@dataclass(frozen=True)
class Recipe:
    """`penalty` is W for wavelets or T for total variation, and `sets` counts the sets of maps."""

    penalty: str
    weight: float
    sets: int

    def __str__(self) -> str:
        return f"{'wavelets' if self.penalty == 'W' else 'TV'} {self.weight:g}, {self.sets} set{'s' * (self.sets > 1)}"


def pics(kspace: np.ndarray, recipe: Recipe, threads: int | None = None) -> np.ndarray:
    """The magnitude of `coil_images`."""
    return np.linalg.norm(coil_images(kspace, recipe, threads), axis=0)


def coil_images(kspace: np.ndarray, recipe: Recipe, threads: int | None = None) -> np.ndarray:
    """What `ecalib` and 100 iterations of `pics` make of k-space (K, H, W): maps times image, in its units."""
    if shutil.which("bart") is None:
        sys.exit("This needs BART: apt-get install bart")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write(folder / "kspace", kspace)
        if len(kspace) > 1:
            _bart(folder, "ecalib", f"-m{recipe.sets}", "kspace", "maps", threads=threads)
        else:
            _write(folder / "maps", np.ones_like(kspace))
        penalty = f"-R{recipe.penalty}:3:0:{recipe.weight}"
        _bart(folder, "pics", "-S", "-i100", penalty, "kspace", "maps", "image", threads=threads)
        image, maps = (
            np.fromfile(folder / f"{stem}.cfl", np.complex64).reshape(*kspace.shape[1:], coils, -1, order="F")
            for stem, coils in (("image", 1), ("maps", len(kspace)))
        )
    return np.moveaxis((maps * image).sum(3), 2, 0)


def best(
    kspace: np.ndarray, score: Callable[[np.ndarray], float], sets: int | None, weights: tuple[float, ...] = _WEIGHTS
) -> tuple[Recipe, np.ndarray]:
    """The recipe whose coil images score highest, and those. Each penalty's weight is climbed to its peak."""
    tried: dict[Recipe, tuple[float, np.ndarray]] = {}

    def value(recipe: Recipe) -> float:
        if recipe not in tried:
            image = coil_images(kspace, recipe)
            tried[recipe] = score(image), image
        return tried[recipe][0]

    if sets is None:
        sets = max([1, 2][: len(kspace)], key=lambda count: value(Recipe("W", weights[_FIRST_TRIED], count)))
    for penalty in "WT":
        recipes, index = [Recipe(penalty, weight, sets) for weight in weights], _FIRST_TRIED
        for step in (-1, 1):
            while 0 <= index + step < len(recipes) and value(recipes[index + step]) > value(recipes[index]):
                index += step
            if index != _FIRST_TRIED:
                break
    return max(tried, key=value), max(tried.values(), key=lambda found: found[0])[1]


def _bart(folder: Path, *words: str, threads: int | None = None) -> None:
    limits = dict.fromkeys(THREAD_VARIABLES, str(threads)) if threads else {}
    subprocess.run(["bart", *words], cwd=folder, env=os.environ | limits, check=True, capture_output=True)


def _write(stem: Path, coils: np.ndarray) -> None:
    array = np.moveaxis(coils, 0, -1)[:, :, None]
    stem.with_suffix(".hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n")
    array.astype(np.complex64).ravel(order="F").tofile(stem.with_suffix(".cfl"))
