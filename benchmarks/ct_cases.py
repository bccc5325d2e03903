"""Make a CT case from an image: a half turn of a parallel beam, simulated on a finer grid with Poisson counts.

The scores of the peers go into `peers.json` beside it.
"""

import argparse
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import mbir
import numpy as np
import torch
from raw_cases import peak
from scipy import ndimage

from injflow.physics.projection.back_projection import filtered_back_projection
from injflow.physics.specs import Ct

FINER = 2
PEERS = "peers.json"


@dataclass(frozen=True)
class Case:
    """Line integrals (views, detectors) about the middle detector, at `angles` in degrees.

    The `truth` is in attenuation per detector. Scores are on the object, and nothing is rescaled.
    """

    sinogram: np.ndarray
    angles: np.ndarray
    truth: np.ndarray

    @cached_property
    def on_object(self) -> np.ndarray:
        return ndimage.binary_fill_holes(ndimage.gaussian_filter(self.truth, 2) > peak(self.truth) / 10)

    @cached_property
    def back_projection(self) -> np.ndarray:
        side = self.sinogram.shape[1]
        operator = Ct((1, side, side), self.angles, detector_count=side, axis_position=(side - 1) / 2)
        return filtered_back_projection(torch.tensor(self.sinogram.T[None, None]), operator.geometry).numpy()[0, 0]

    def psnr(self, image: np.ndarray) -> float:
        return float(10 * np.log10(peak(self.truth) ** 2 / np.mean((image - self.truth)[self.on_object] ** 2)))

    def coverage(self, image: np.ndarray, half_width: np.ndarray) -> float:
        return float(np.mean((np.abs(image - self.truth) <= half_width)[self.on_object]))


def read_case(path: Path) -> Case:
    """An `.npz` of `sinogram`, `angles` and `truth`. The truth is turned and mirrored to match the back-projection."""
    with np.load(path) as file:
        case = Case(file["sinogram"], file["angles"], file["truth"])
    poses = [np.rot90(face, turns) for face in (case.truth, case.truth.T) for turns in range(4)]
    return Case(case.sinogram, case.angles, max(poses, key=lambda pose: np.sum(pose * case.back_projection)))


def simulate(image: np.ndarray, side: int, views: int, photons: float, depth: float, seed: int = 0) -> Case:
    """The scan of a square image's inscribed circle, whose densest ray has the line integral `depth`."""
    width, angles = FINER * side, np.arange(views) * 180 / views
    fine = ndimage.zoom(image.astype(float), width / len(image), order=3, mode="nearest", grid_mode=True).clip(min=0)
    fine *= radii(width) < width / 2 - FINER
    rays = np.stack([ndimage.rotate(fine, -angle, reshape=False, order=1).sum(0) for angle in angles])
    scale = depth / rays.max()
    counts = np.random.default_rng(seed).poisson(photons * np.exp(-scale * rays).reshape(views, side, FINER).mean(2))
    truth = scale * FINER * fine.reshape(side, FINER, side, FINER).mean((1, 3))
    return Case(np.log(photons / counts.clip(min=0.5)).astype(np.float32), angles, truth.astype(np.float32))


def radii(side: int) -> np.ndarray:
    """Each pixel's distance from the middle of a square."""
    return np.linalg.norm(np.indices((side, side)) - (side - 1) / 2, axis=0)


def read_peers(folder: Path) -> dict[str, dict[str, float]]:
    return json.loads((folder / PEERS).read_text()) if (folder / PEERS).exists() else {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, help="a square .npy, in proportion to the attenuation")
    parser.add_argument("case", type=Path, help="the .npz to write")
    parser.add_argument("--detectors", type=int, default=256)
    parser.add_argument("--views", type=int, default=60)
    parser.add_argument("--photons", type=float, default=1e4, help="of one ray in the open beam")
    parser.add_argument("--depth", type=float, default=4.0, help="the largest line integral")
    arguments = parser.parse_args()
    case = simulate(np.load(arguments.image), arguments.detectors, arguments.views, arguments.photons, arguments.depth)
    folder = arguments.case.parent
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(arguments.case, sinogram=case.sinogram, angles=case.angles, truth=case.truth)
    sharpness, image = mbir.best(case.sinogram, case.angles, case.psnr)
    scores = {"back_projection": case.psnr(case.back_projection), "svmbir": case.psnr(image), "sharpness": sharpness}
    peers = read_peers(folder) | {arguments.case.stem: {name: round(score, 2) for name, score in scores.items()}}
    (folder / PEERS).write_text(json.dumps(peers, indent=1, sort_keys=True))
    print(peers[arguments.case.stem])


if __name__ == "__main__":
    main()
