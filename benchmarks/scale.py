"""Training throughput, seconds for each posterior and peak memory at 128×128 and 256×256, on generated images.

CT has 60 views at 256×256, and proportionally fewer at a smaller size.

On any device but the CPU, it also reconstructs on the CPU, and fails if the scores disagree.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from common import injflow, print_table

from injflow.core.devices import choose_device
from injflow.core.settings import ReconstructSettings
from injflow.io.storage import hdf5
from injflow.io.storage.measurement import load_measurements
from injflow.jobs.score import score_file
from injflow.jobs.solve import Models, solve
from injflow.phantoms import phantoms

TOLERANCES = {"psnr": 0.1, "coverage": 0.01}
TIMES = "s for the first", "s per posterior"


def images_per_second(model: Path, attribute: str, phase: str) -> str:
    """Of the unrolled network, with its simulated scans and its validation."""
    with hdf5.open_file(model) as file:
        figures = json.loads(hdf5.text(file, attribute))["phases"][phase]
    return f"{figures['steps'] * figures['batch_size'] / figures['seconds']:.3g}"


def times(scan: Path, models: Models, device: torch.device) -> dict[str, object]:
    """A first image pays for the protocol's set-up, and is timed apart from the others."""
    seconds = []
    for rows in (slice(0, 1), slice(1, None)):
        measured, began = load_measurements(scan, rows), time.perf_counter()
        count = len(solve(scan, measured, models, ReconstructSettings(), device).mean.cpu())
        seconds.append(f"{(time.perf_counter() - began) / count:.2f}")
    return dict(zip(TIMES, seconds, strict=True))


def reconstruction(scan: Path, models: Models, device: torch.device) -> dict[str, object]:
    flags = "--prior", models.prior, *(("--guide", models.guide) if models.guide else ())
    result = scan.with_name("result.h5")
    cost, scores = injflow("reconstruct", scan, *flags, "--device", device, "--out", result), score_file(result)
    if device.type != "cpu":
        injflow("reconstruct", scan, *flags, "--device", "cpu", "--out", result)
        on_cpu = score_file(result)
        if any(abs(scores[name] - on_cpu[name]) > most for name, most in TOLERANCES.items()):
            sys.exit(f"{scan}: {device} scores {scores}, but the CPU scores {on_cpu}.")
    return times(scan, models, device) | {"peak GB": f"{cost.peak_gb:.1f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--sizes", type=int, nargs="+", default=[128, 256])
    parser.add_argument("--minutes", type=float, default=1, help="for each model (default: %(default)s)")
    parser.add_argument("--count", type=int, default=9, help="scans, 2 or more (default: %(default)s)")
    parser.add_argument("--no-guide", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("data/scale"))
    arguments = parser.parse_args()
    out, device, rows = arguments.out, choose_device(arguments.device), []
    images, unseen, prior, guide = (out / name for name in ("images.npy", "unseen.npy", "prior.h5", "guide.h5"))
    out.mkdir(parents=True, exist_ok=True)
    for size in arguments.sizes:
        np.save(images, phantoms(1000, size, seed=0))
        np.save(unseen, phantoms(arguments.count, size, seed=1))
        budget = "--minutes", arguments.minutes, "--device", device
        peak = injflow("train", images, "--arch", "fixed", *budget, "--out", prior).peak_gb
        speed = images_per_second(prior, "training", "refiner")
        done: dict[str, dict[str, object]] = {"train": {"images per s": speed, "peak GB": f"{peak:.1f}"}}
        for operator, flags in (("mri", ()), ("ct", ("--angles", size * 60 // 256))):
            injflow("simulate", unseen, "--operator", operator, *flags, "--out", out / f"{operator}.h5")
        done |= {name.upper(): reconstruction(out / f"{name}.h5", Models(prior), device) for name in ("mri", "ct")}
        if not arguments.no_guide:
            peak = injflow("adapt", images, "--prior", prior, "--like", out / "mri.h5", *budget, "--out", guide).peak_gb
            done["adapt"] = {"images per s": images_per_second(guide, "report", "mean"), "peak GB": f"{peak:.1f}"}
            done["MRI with the guide"] = reconstruction(out / "mri.h5", Models(prior, guide), device)
        blank = dict.fromkeys(("images per s", *TIMES), "–")
        rows += [{"size": size, "job": name, **blank, **row} for name, row in done.items()]
    print(f"On {torch.cuda.get_device_name(device) if device.type == 'cuda' else 'the CPU'}. Memory is the host's.\n")
    print_table(rows)


if __name__ == "__main__":
    main()
