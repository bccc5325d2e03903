"""Thin fully sampled raw scans, and reconstruct each by `injflow reconstruct` and by BART, tuned by an oracle.

BART's images are kept in the output folder, so a second run repeats only injflow's.
"""

import argparse
from pathlib import Path

import h5py
import numpy as np
from bart import best
from common import injflow, print_table
from matplotlib.figure import Figure
from raw_cases import Case, read_cases

from injflow.io.importers.coils import to_image


def by_bart(case: Case, out: Path) -> tuple[str, np.ndarray]:
    path = out / f"{case.name.replace('/', '_')}_bart.npz"
    if not path.exists():
        recipe, image = best(case.kspace * case.mask, case.psnr, None)
        np.savez(path, recipe=str(recipe), image=image)
    with np.load(path) as file:
        return str(file["recipe"]), file["image"]


def draw(case: Case, images: dict[str, np.ndarray], std: np.ndarray, path: Path) -> None:
    figure = Figure((12.5, 2.5 * std.shape[0] / std.shape[1] + 0.4), layout="constrained")
    panels = [(f"{name}, {case.psnr(image):.1f} dB", case.scale(image) * image) for name, image in images.items()]
    for axes, (title, image) in zip(
        figure.subplots(1, 5), [("full scan", case.truth), *panels, ("", std)], strict=True
    ):
        axes.imshow(image, cmap="gray" if title else "magma", vmin=0, vmax=case.peak * (0.7 if title else 0.12))
        axes.set_title(title or "injflow's standard deviation", fontsize=11)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=read_cases.__doc__)
    parser.add_argument("--prior", default="builtin")
    parser.add_argument("--out", type=Path, default=Path("data/real"))
    arguments = parser.parse_args()
    out, rows, gains = arguments.out, [], []
    out.mkdir(parents=True, exist_ok=True)
    for case in read_cases(arguments.folder):
        recipe, peer = by_bart(case, out)
        np.save(out / "scan.npy", case.kspace * case.mask)
        cost = injflow("reconstruct", out / "scan.npy", "--prior", arguments.prior, "--out", out / "result.h5")
        with h5py.File(out / "result.h5") as file:
            mean, std, draws = (
                file["summary/mean"][0, 0],
                file["summary/std"][0, 0],
                file["posterior/image"][0, :, 0, 0],
            )
            verdict = file["diagnostics/verdict"].asstr()[0]
        images = {
            "zero-filled": np.linalg.norm(to_image(case.kspace * case.mask), axis=0),
            "BART": peer,
            "injflow": mean,
        }
        draw(case, images, std, out / f"{case.name.replace('/', '_')}.png")
        gains.append(case.psnr(mean) - case.psnr(peer))
        row: dict[str, object] = {"case": case.name, **{name: f"{case.psnr(x):.2f}" for name, x in images.items()}}
        row |= {"gain": f"{gains[-1]:+.2f}", "coverage": f"{case.intervals(mean, std)['coverage']:.3f}"}
        row |= {"8×8 means": f"{case.block_coverage(mean, draws):.2f}", "verdict": verdict}
        rows.append(row | {"s": f"{cost.seconds:.0f}", "GB": f"{cost.peak_gb:.1f}", "BART's best": recipe})
    print_table(rows)
    print(f"\nOver BART: {np.mean(gains):+.2f} dB on average, and {min(gains):+.2f} at the least.")


if __name__ == "__main__":
    main()
