"""The scans that `speed.py` times, simulated from a file's images or from phantoms, and the scores of their results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from raw_cases import Case
from simulated import raw_case
from torch.nn.functional import interpolate

from injflow.core.settings import SimulateSettings
from injflow.evaluation.scores import in_object, misses, psnr
from injflow.io.readers import read_images
from injflow.io.storage.measurement import load_companions, measurement_layout
from injflow.jobs.simulate import simulate
from injflow.phantoms import phantoms

COILS, AXES = 8, ("--axes", "slice", "coil", "row", "column")
_NOISE_STD = 0.01

Maps = Mapping[str, np.ndarray]
"""`mean`, and where a method has them `std`, `lower` and `upper`, as (B, 1, H, W) for a file's first B slices."""


@dataclass(frozen=True)
class Scans:
    """A file of `count` slices. `score` gives the PSNR of their maps, and the coverage of any 90% intervals."""

    path: Path
    count: int
    score: Callable[[Maps], dict[str, float]]


def clean_images(source: Path | None, count: int, size: int) -> np.ndarray:
    """(count, size, size), from 0 to 1: spread evenly over the images of `source`, or else phantoms."""
    if source is None:
        return phantoms(count, size, seed=0) / np.float32(255)
    images = read_images(source).images
    chosen = torch.from_numpy(images[((np.arange(count) + 0.5) * len(images) / count).astype(int), :1])
    return (interpolate(chosen, size, mode="bicubic", antialias=True)[:, 0] / chosen.max()).clamp(0, 1).numpy()


def raw_scans(images: np.ndarray, path: Path) -> Scans:
    """k-space (B, K, H, W) in a NumPy file, with a quarter of the columns. It is scored against the full scans."""
    rng = np.random.default_rng(0)
    cases = [raw_case(image, COILS, _NOISE_STD, rng) for image in images]
    cases = [replace(case, mask=cases[0].mask) for case in cases]
    np.save(path, np.stack([case.measured for case in cases]))
    return Scans(path, len(cases), partial(_against_full_scans, cases))


def simulated_scans(images: np.ndarray, path: Path, settings: SimulateSettings) -> Scans:
    """What `injflow simulate` makes of the images, which are kept beside it."""
    np.save(clean := path.with_name(f"{path.stem}_images.npy"), images)
    simulate(clean, path, settings)
    return measured_scans(path)


def measured_scans(path: Path) -> Scans:
    """A measurement file whose true images are from 0 to 1."""
    count, shape = measurement_layout(path)
    return Scans(path, count, partial(_against_images, load_companions(path, count, shape)["x_true"]))


def _against_full_scans(cases: list[Case], maps: Maps) -> dict[str, float]:
    scored = list(zip(cases, maps["mean"][:, 0], strict=False))
    scores = {"PSNR": float(np.mean([case.psnr(image) for case, image in scored]))}
    if "std" in maps:
        held = [case.intervals(x, std)["coverage"] for (case, x), std in zip(scored, maps["std"][:, 0], strict=True)]
        scores["coverage"] = float(np.mean(held))
    return scores


def _against_images(truth: np.ndarray, maps: Maps) -> dict[str, float]:
    truth = truth[: len(maps["mean"])]
    held = misses(maps["lower"], maps["upper"], truth)[in_object(truth, 0, 1)] == 0
    return {"PSNR": psnr(maps["mean"], truth), "coverage": float(held.mean())}
