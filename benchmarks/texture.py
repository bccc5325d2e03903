"""The texture that noise leaves inside a plain disc: injflow's mean against svmbir in CT, and against BART in MRI.

Texture is the standard deviation well clear of the edge, as a share of the disc's value. Each peer is tuned for its
PSNR over the whole image.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import bart
import h5py
import mbir
import numpy as np
from common import injflow, print_table
from ct_cases import radii, simulate
from matplotlib.figure import Figure
from scipy import special

from injflow.io.importers.coils import to_kspace
from injflow.physics.specs.coils import ring_of_coils

SIDE, RADIUS, CLEARANCE = 96, 36, 8
VIEWS, DEPTH, PHOTONS = 90, 2.0, (500, 5000)
COILS, CENTRE_LINES, SIGNAL_TO_NOISE = 4, 24, (8, 15)
"""At a ratio of 5, BART's coil maps fail, and it is no peer."""
BART_WEIGHTS = tuple(0.008 * 2**step for step in range(9))
WINDOW = 0.15
"""The picture's greys span this share of the disc's value, each way."""


@dataclass(frozen=True)
class Trial:
    """The scan that injflow gets, and the tuned peer's image of it."""

    name: str
    scan: dict[str, np.ndarray]
    truth: np.ndarray
    peer: np.ndarray
    setting: str


def disc(side: int) -> np.ndarray:
    """Its edge is blurred by half a pixel."""
    return special.ndtr(2 * (RADIUS * side / SIDE - radii(side)))


def psnr(image: np.ndarray, truth: np.ndarray) -> float:
    return float(10 * np.log10(truth.max() ** 2 / np.mean((image - truth) ** 2)))


def texture(image: np.ndarray, truth: np.ndarray) -> float:
    return float(image[radii(SIDE) < RADIUS - CLEARANCE].std() / truth.max())


def ct_trial(photons: int) -> Trial:
    case = simulate(disc(2 * SIDE), SIDE, VIEWS, photons, DEPTH)
    sharpness, image = mbir.best(case.sinogram, case.angles, lambda image: psnr(image, case.truth))
    scan = {"sinogram": case.sinogram, "angles": case.angles}
    return Trial(f"CT, {photons:,} photons", scan, case.truth, image, f"svmbir, sharpness {sharpness:g}")


def mri_trial(signal_to_noise: int) -> Trial:
    """Every second column and the centre are measured."""
    truth, columns = disc(SIDE), np.arange(SIDE) - SIDE // 2
    mask = (columns % 2 == 0) | (np.abs(columns + 0.5) < CENTRE_LINES / 2)
    noise = np.random.default_rng(0).standard_normal((COILS, SIDE, SIDE, 2)) @ [1, 1j] / signal_to_noise
    kspace = ((to_kspace(ring_of_coils(COILS, truth.shape) * truth) + noise) * mask).astype(np.complex64)

    def scaled(views: np.ndarray) -> np.ndarray:
        image = np.linalg.norm(views, axis=0)
        return image * np.vdot(image, truth) / np.vdot(image, image)

    recipe, views = bart.best(kspace, lambda views: psnr(scaled(views), truth), 1, BART_WEIGHTS)
    return Trial(f"MRI, SNR {signal_to_noise}", {"kspace": kspace}, truth, scaled(views), f"BART, {recipe}")


def trials(modalities: list[str]) -> Iterator[Trial]:
    if "ct" in modalities:
        yield from map(ct_trial, PHOTONS)
    if "mri" in modalities:
        yield from map(mri_trial, SIGNAL_TO_NOISE)


def posterior_mean(trial: Trial, prior: str, out: Path) -> np.ndarray:
    np.savez(out / "scan.npz", allow_pickle=False, **trial.scan)
    injflow("reconstruct", out / "scan.npz", "--prior", prior, "--out", out / "result.h5")
    with h5py.File(out / "result.h5") as file:
        return file["summary/mean"][0, 0]


def draw(results: list[tuple[Trial, np.ndarray]], path: Path) -> None:
    figure = Figure((3.2 * len(results), 6.8), layout="constrained")
    for column, (trial, mean) in zip(figure.subplots(2, len(results)).T, results, strict=True):
        for axes, title, image in zip(column, (trial.setting, "injflow's mean"), (trial.peer, mean), strict=True):
            axes.imshow(image / trial.truth.max(), cmap="gray", vmin=1 - WINDOW, vmax=1 + WINDOW)
            axes.set_title(f"{trial.name}\n{title}", fontsize=10)
            axes.set_axis_off()
    figure.savefig(path, dpi=100)


def row(trial: Trial, mean: np.ndarray) -> dict[str, object]:
    own, peers = texture(mean, trial.truth), texture(trial.peer, trial.truth)
    textures = {"texture": f"{own:.2%}", "the peer's": f"{peers:.2%}", "ratio": f"{own / peers:.2f}"}
    scores = {"PSNR": f"{psnr(mean, trial.truth):.2f}", "the peer's PSNR": f"{psnr(trial.peer, trial.truth):.2f}"}
    return {"scan": trial.name, **textures, **scores, "peer": trial.setting}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modalities", nargs="+", choices=["ct", "mri"], default=["ct", "mri"])
    parser.add_argument("--prior", default="builtin", help="one of any size")
    parser.add_argument("--out", type=Path, default=Path("data/texture"), help="gets texture.png")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    results = [(trial, posterior_mean(trial, arguments.prior, arguments.out)) for trial in trials(arguments.modalities)]
    draw(results, arguments.out / "texture.png")
    print_table([row(*result) for result in results])


if __name__ == "__main__":
    main()
