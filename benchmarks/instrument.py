"""MRI's faults: the tests' false alarms, what the corrections regain, and whether their intervals hold."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from common import print_table
from matplotlib.figure import Figure
from mri_faults import at_points, delayed, moved, poses
from raw_cases import Z_90, Case, peak, read_cases
from scipy import ndimage
from simulated import imported, raw_case

from injflow.core.settings import ReconstructSettings
from injflow.core.tensors import gradient
from injflow.inference.grid.checked import Checked
from injflow.inference.preparation import Preparation
from injflow.inference.reconstruct import reconstruct
from injflow.io.importers.coils import centred, to_image
from injflow.io.readers import read_images
from injflow.io.storage.prior import BUILTIN, read_prior
from injflow.model.grid.prior import GridPrior
from injflow.physics.instrument.mri import Delays, Motion, Spikes
from injflow.physics.scans import ScanBatch
from injflow.physics.specs.mri import sampled_lines
from injflow.physics.specs.non_cartesian import radial

SHOTS, BAD_LOSS = 8, 3.0
DENSITIES: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "tv": lambda x, noise: -((gradient(x).abs().square().sum(0) + 1e-8).sqrt().sum((1, 2)) / (2 * noise)),
    "none": lambda x, noise: 0 * x.abs().sum((1, 2)),
}
"""For the ablation: a Laplace density of the image's gradient, with the scale 2σ, and a flat density."""


@dataclass(frozen=True)
class Spoilt:
    """A scan with a `fault`, the same without it, and the true quantities."""

    fault: str
    scan: ScanBatch
    clean: Callable[[], ScanBatch]
    truth: dict[str, np.ndarray] = field(default_factory=dict)
    shots: int | None = None


def simulated_cases(path: Path, count: int, sides: tuple[int, ...]) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    images = rng.permutation(read_images(path).images)[:, 0]
    protocols = zip(
        range(count), cycle(images), cycle(sides), cycle((1, 4, 1, 8)), cycle((0.01, 0.005, 0.02, 0.04, 0.01))
    )
    for _, image, side, coils, noise in protocols:
        resized = ndimage.zoom(image, side / len(image), order=3).clip(min=0)
        yield raw_case(resized / peak(resized), coils, noise, rng)


def real_cases(folder: Path) -> Iterator[Case]:
    """Each scan once."""
    return iter({case.name.split("/")[0]: replace(case, added_noise=0) for case in read_cases(folder)}.values())


def versions(case: Case, rng: np.random.Generator) -> Iterator[Spoilt]:
    """At 3-fold, with random lines and a full centre."""
    mask = np.broadcast_to(sampled_lines(case.mask.shape[1], 3, rng), case.mask.shape)
    coil_images, kspace = to_image(case.kspace), case.kspace * mask
    clean = partial(imported, kspace.copy())
    for fault, degrees in ("shifts", 0), ("shifts and turns", 2):
        translation, rotation = poses(SHOTS, 1, degrees, rng)
        scan = imported(moved(coil_images, mask, translation, rotation))
        yield Spoilt(fault, scan, clean, {"translation": translation[1:], "rotation": rotation[1:]}, SHOTS)
    yield Spoilt("shifts and turns, shots unknown", scan, clean)
    outer = np.hypot(*(np.indices(mask.shape).T / mask.shape - 0.5).T) > 0.1
    for row, column in rng.choice(np.argwhere(mask & outer), 3):
        kspace[:, row, column] += 0.1 * np.abs(kspace).max((1, 2))
    yield Spoilt("spikes", imported(kspace), clean)


def on_spokes(case: Case, delays: np.ndarray) -> ScanBatch:
    """A third as many spokes as the side, whose samples lag by these delays."""
    spokes = radial(len(case.full) // 3, case.full.shape)
    return imported(at_points(to_image(case.kspace), delayed(spokes, delays)).astype(np.complex64), None, spokes)


def with_delays(case: Case, rng: np.random.Generator) -> Iterator[Spoilt]:
    delays = rng.uniform(-1, 1, 2)
    yield Spoilt("delays", on_spokes(case, delays), partial(on_spokes, case, 0 * delays), {"delay": np.r_[delays, 0]})


def trial(prior: GridPrior, case: Case, spoilt: Spoilt, still: dict[object, float]) -> dict[str, object]:
    """One row of the table. `still` keeps the scores of the scans without a fault."""
    settings = ReconstructSettings(draws=2, shots=spoilt.shots)
    if spoilt.clean not in still:
        still[spoilt.clean] = case.psnr(reconstruct(prior, spoilt.clean(), settings).mean[0, 0].numpy())
    began = time.process_time()
    result = reconstruct(prior, spoilt.scan, settings)
    seconds, held = time.process_time() - began, []
    for name in spoilt.truth.keys() & result.instrument.keys():
        mean, std = (result.instrument[each][0, -len(spoilt.truth[name]) :].numpy() for each in (name, f"{name}_std"))
        held += list((np.abs(mean - spoilt.truth[name]) <= Z_90 * std).ravel())
    loss = still[spoilt.clean] - case.psnr(result.mean[0, 0].numpy())
    trusted = result.verdict == ("trusted",)
    return {"scan": case.name, "fault": spoilt.fault, "loss": loss, "trusted": trusted, "held": held, "s": seconds}


def summarise(rows: list[dict]) -> None:
    """A scan whose noise floor fills its background has no score, and is left out."""
    rows = [row for row in rows if np.isfinite(row["loss"])]
    table = []
    for fault in dict.fromkeys(row["fault"] for row in rows):
        own = [row for row in rows if row["fault"] == fault]
        losses, held = [row["loss"] for row in own], [each for row in own for each in row["held"]]
        bad = [row["trusted"] for row in own if row["loss"] >= BAD_LOSS]
        table.append(
            {
                "fault": fault,
                "mean loss, dB": f"{np.mean(losses):.2f}",
                "worst": f"{max(losses):.2f}",
                "trusted": f"{sum(row['trusted'] for row in own)} of {len(own)}",
                "trusted, of those 3 dB worse": f"{sum(bad)} of {len(bad)}",
                "intervals hold": f"{np.mean(held):.2f}" if held else "",
                "median s": f"{np.median([row['s'] for row in own]):.0f}",
            }
        )
    print_table(table)


@torch.no_grad()
def false_alarms(prior: GridPrior, cases: Iterator[Case]) -> None:
    """Each test's score on clean scans, as a multiple of its limit."""
    scores, rng = defaultdict(list), np.random.default_rng(0)
    for case, fold in zip(cases, cycle((4, 3, 1, 4, 3, 2, 6))):
        mask = np.broadcast_to(sampled_lines(case.mask.shape[1], fold, rng), case.mask.shape)
        for scan in imported(case.kspace * mask), on_spokes(case, np.zeros(2)):
            [prepared] = Preparation(scan, prior.scale)()
            found = scan.take(slice(1)), Checked.of(prior, prepared, ReconstructSettings()).residuals(0)
            names = "spikes", "many lines moved", "a held-back line moved", "one coil's lines turned", "delays"
            delays = [Delays(*found).score()] if scan.operator.kind == "non_cartesian" else []
            for name, score in zip(names, [Spikes(*found).score(), *Motion(*found).scores, *delays], strict=False):
                scores[scan.operator.kind, name].append(score)
    print_table(
        [
            {"scans": kind, "test": name, "largest three": np.sort(own)[-3:].round(2), "of": len(own)}
            for (kind, name), own in scores.items()
        ]
    )


def picture(prior: GridPrior, case: Case, path: Path) -> None:
    _, spoilt, *_ = versions(case, np.random.default_rng(0))
    settings = ReconstructSettings(draws=2, shots=SHOTS)
    panels = {
        "moved, with --no-correct": reconstruct(prior, spoilt.scan, settings.model_copy(update={"correct": False})),
        "moved, and corrected": reconstruct(prior, spoilt.scan, settings),
        "still": reconstruct(prior, spoilt.clean(), settings),
    }
    figure = Figure((9, 3.3), layout="constrained")
    for axes, (title, result) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        image = result.mean[0, 0].numpy()
        axes.imshow(image, cmap="gray", vmin=0, vmax=0.8 * peak(case.full))
        axes.set_title(f"{title}: {case.psnr(image):.1f} dB", fontsize=10)
        axes.set_axis_off()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", choices=["alarms", "cartesian", "radial", "picture"])
    parser.add_argument("source", type=Path, help="a file of images that the prior has not seen, or real.py's folder")
    parser.add_argument("--count", type=int, default=100, help="simulated scans (default: %(default)s)")
    parser.add_argument("--scans", nargs="+", default=[""], help="the beginnings of the real scans' names")
    parser.add_argument("--faults", nargs="+", help="only these")
    parser.add_argument("--density", choices=DENSITIES, help="in place of the flow's")
    parser.add_argument("--out", type=Path, default=Path("motion.png"))
    arguments = parser.parse_args()
    prior = read_prior(BUILTIN)
    assert isinstance(prior, GridPrior)
    if arguments.density:
        vars(prior.density)["log_prob"] = DENSITIES[arguments.density]
    cases: Iterator[Case]
    if arguments.source.is_dir():
        cases = (case for case in real_cases(arguments.source) if case.name.startswith(tuple(arguments.scans)))
    else:
        sides = (64, 96, 128) if arguments.question == "alarms" else (128,)
        cases = simulated_cases(arguments.source, arguments.count, sides)
    if arguments.question == "alarms":
        return false_alarms(prior, cases)
    if arguments.question == "picture":
        return picture(prior, next(cases), arguments.out)
    rows: list[dict[str, object]] = []
    still: dict[object, float] = {}
    for case in cases:
        rng, spoil = np.random.default_rng(len(rows)), versions
        if arguments.question == "radial":
            side = min(128, *case.full.shape)
            case, spoil = replace(case, kspace=centred(case.kspace, (side, side))), with_delays
        for spoilt in spoil(case, rng):
            if not arguments.faults or spoilt.fault in arguments.faults:
                rows.append(row := trial(prior, case, spoilt, still))
                print(f"{case.name}, {spoilt.fault}: {row['loss']:.2f} dB, trusted: {row['trusted']}", flush=True)
    return summarise(rows)


if __name__ == "__main__":
    main()
