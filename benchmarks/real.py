"""Thin fully sampled raw scans, and reconstruct each by `injflow reconstruct` and by BART, tuned by an oracle.

BART's best recipes are kept in the output folder, so a second run searches for none.
"""

import argparse
import json
import time
from dataclasses import asdict
from pathlib import Path

import bart
import h5py
import numpy as np
from common import injflow, print_table
from matplotlib.figure import Figure
from raw_cases import Case, peak, read_cases

from injflow.io.importers.coils import to_image, to_kspace


def at_its_best(case: Case, views: np.ndarray) -> np.ndarray:
    """The magnitude of BART's coil images at the best scale or, if that scores more, with the samples put back."""
    image, inside = np.linalg.norm(views, axis=0), case.on_object
    images = [image * np.vdot(image[inside], case.reference[inside]) / np.sum(image[inside] ** 2)]
    if not case.added_noise:
        predicted = to_kspace(views)
        predicted *= np.vdot(predicted, case.measured) / np.linalg.norm(predicted * case.mask) ** 2
        images.append(np.linalg.norm(to_image(np.where(case.mask, case.measured, predicted)), axis=0))
    return max(images, key=lambda each: case.psnr(each, case.reference))


def best_recipe(case: Case, out: Path) -> bart.Recipe:
    path = out / f"{case.name.replace('/', '_')}_bart.json"
    if not path.exists():
        recipe, _ = bart.best(case.measured, lambda views: case.psnr(at_its_best(case, views), case.reference), None)
        path.write_text(json.dumps(asdict(recipe)))
    return bart.Recipe(**json.loads(path.read_text()))


def draw(case: Case, images: dict[str, np.ndarray], std: np.ndarray, path: Path) -> None:
    figure = Figure((12.5, 2.5 * std.shape[0] / std.shape[1] + 0.4), layout="constrained")
    panels = [("full scan", case.full), *images.items(), ("", std)]
    for axes, (title, image) in zip(figure.subplots(1, 5), panels, strict=True):
        axes.imshow(image, cmap="gray" if title else "magma", vmin=0, vmax=peak(case.full) * (0.7 if title else 0.12))
        axes.set_title(title or "injflow's standard deviation", fontsize=11)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)


def compared(case: Case, prior: str, out: Path) -> tuple[float, dict[str, object]]:
    """The gain over BART, and the case's row of the table."""
    recipe, began = best_recipe(case, out), time.monotonic()
    views, seconds = bart.coil_images(case.measured, recipe), time.monotonic() - began
    np.save(out / "scan.npy", case.measured)
    cost = injflow("reconstruct", out / "scan.npy", "--prior", prior, "--out", out / "result.h5")
    with h5py.File(out / "result.h5") as file:
        mean, std, filled = (file[f"summary/{name}"][0, 0] for name in ("mean", "std", "filled"))
        draws, verdict = file["posterior/image"][0, :, 0, 0], file["diagnostics/verdict"].asstr()[0]
    images = {"zero-filled": np.linalg.norm(to_image(case.measured), axis=0), "BART": at_its_best(case, views)}
    draw(case, images | {"injflow's mean": mean}, std, out / f"{case.name.replace('/', '_')}.png")
    images["injflow"] = mean if case.added_noise else filled
    scores = {name: case.psnr(image, case.reference) for name, image in images.items()}
    gain = scores["injflow"] - scores["BART"]
    row: dict[str, object] = {"case": case.name, **{name: f"{score:.2f}" for name, score in scores.items()}}
    row |= {"gain": f"{gain:+.2f}", "coverage": f"{case.intervals(mean, std)['coverage']:.3f}"}
    row |= {"8×8 means": f"{case.block_coverage(draws):.2f}", "verdict": verdict}
    return gain, row | {"s": f"{cost.seconds:.1f}", "BART's s": f"{seconds:.1f}", "BART's best": recipe}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=read_cases.__doc__)
    parser.add_argument("--prior", default="builtin", help="one of any size")
    parser.add_argument("--out", type=Path, default=Path("data/real"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    cases = list(read_cases(arguments.folder))
    gains, rows = zip(*(compared(case, arguments.prior, arguments.out) for case in cases), strict=True)
    print_table(list(rows))
    for kind, noisy in (("mask", False), ("noisy", True)):
        if own := [gain for gain, case in zip(gains, cases, strict=True) if bool(case.added_noise) == noisy]:
            print(f"\n{len(own)} {kind} cases over BART: {np.mean(own):+.2f} dB on average, {min(own):+.2f} at least.")


if __name__ == "__main__":
    main()
