"""Reconstruct CT cases by `injflow reconstruct`, by back-projection, and by svmbir, tuned by an oracle.

injflow gets the line integrals and the angles alone, and svmbir the axis too. Where the folder's `peers.json` holds a
case's sharpness, none is searched for. `ct_cases.py` makes cases.
"""

import argparse
import time
from pathlib import Path

import h5py
import mbir
import numpy as np
from common import injflow, print_table
from ct_cases import read_case, read_peers
from matplotlib.figure import Figure
from raw_cases import peak


def draw(images: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure((4 * len(images), 4.3), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=peak(images["truth"]))
        axes.set_title(title, fontsize=11)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)


def compared(path: Path, prior: str, out: Path) -> tuple[float, dict[str, object]]:
    """The gain over svmbir, and the case's row of the table."""
    case, sharpness = read_case(path), read_peers(path.parent).get(path.stem, {}).get("sharpness")
    if sharpness is None:
        sharpness, _ = mbir.best(case.sinogram, case.angles, case.psnr)
    began = time.monotonic()
    peer, seconds = mbir.reconstruct(case.sinogram, case.angles, sharpness), time.monotonic() - began
    np.savez(out / "scan.npz", sinogram=case.sinogram, angles=case.angles)
    cost = injflow("reconstruct", out / "scan.npz", "--prior", prior, "--out", out / "result.h5")
    with h5py.File(out / "result.h5") as file:
        mean, lower, upper = (file[f"summary/{name}"][0, 0] for name in ("mean", "lower", "upper"))
        one = file["posterior/image"][0, 0, 0, 0]
    draw({"truth": case.truth, "svmbir": peer, "injflow's mean": mean, "one draw": one}, out / f"{path.stem}.png")
    images = {"back-projection": case.back_projection, "svmbir": peer, "injflow": mean}
    gain = case.psnr(mean) - case.psnr(peer)
    row: dict[str, object] = {"case": path.stem, **{name: f"{case.psnr(image):.2f}" for name, image in images.items()}}
    row |= {"gain": f"{gain:+.2f}", "coverage": f"{case.coverage(mean, (upper - lower) / 2):.3f}"}
    return gain, row | {"s": f"{cost.seconds:.1f}", "svmbir's s": f"{seconds:.1f}", "sharpness": f"{sharpness:g}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=read_case.__doc__)
    parser.add_argument("--cases", default="*", help="a pattern for their names")
    parser.add_argument("--prior", default="builtin", help="one of any size")
    parser.add_argument("--out", type=Path, default=Path("data/ct"), help="gets a picture of each case")
    arguments = parser.parse_args()
    if not (paths := sorted(arguments.folder.glob(f"{arguments.cases}.npz"))):
        parser.error(f"{arguments.folder} holds no {arguments.cases}.npz")
    arguments.out.mkdir(parents=True, exist_ok=True)
    gains, rows = zip(*(compared(path, arguments.prior, arguments.out) for path in paths), strict=True)
    print_table(list(rows))
    print(f"\nOver svmbir: {np.mean(gains):+.2f} dB on average, {min(gains):+.2f} at least.")


if __name__ == "__main__":
    main()
