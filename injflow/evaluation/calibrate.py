"""Calibrating a prior's intervals on simulated scans of held-out images."""

import logging
import time
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor

from injflow.core.arrays import subject_numbers
from injflow.core.errors import InputError
from injflow.core.settings import CalibrateSettings
from injflow.evaluation.risk import Misses, certified_width, check_enough
from injflow.evaluation.trials import trials
from injflow.inference.calibration import Calibration
from injflow.inference.compatibility import fingerprints
from injflow.inference.fixed_size.setup import setup_for
from injflow.model.base import BasePrior
from injflow.model.prior import Prior
from injflow.physics.protocol import Protocol
from injflow.physics.whitened import WhitenedOperator

log = logging.getLogger(__name__)

MIN_SUBJECTS = 50
"""The fewest subjects that serve as units: five times the 10 that a level of 0.9 needs, at which the intervals are
little wider than they need be."""
_OBJECT = 0.05
"""The share of the intensity range above which a pixel belongs to the object, as in `evaluation.scores`."""
_CURVE = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
"""The levels at which the report gives the coverage."""
_SECONDS_BETWEEN_REPORTS = 5.0
_SAME_CODE = 1e-3
"""Codes this close, in units of their spread, are of one image. It allows for rounding, and is not tuned."""


@torch.no_grad()
def calibrate(
    images: Tensor,
    subjects: np.ndarray | None,
    prior: BasePrior,
    operators: Sequence[WhitenedOperator],
    parts: Mapping[str, str],
    settings: CalibrateSettings,
) -> Calibration:
    """Find the factor on the intervals at which they hold `settings.level`, on simulated scans of the images.

    `images` are (B, C, H, W), in the prior's units, and `subjects` (B,) names whose each is. `operators` are the
    protocol's, and `parts` describes them for messages. The factor holds both on the object and on the whole image.
    """
    rows, units, word = choose(len(images), subjects, settings)
    check_enough(int(units.max()) + 1, word, settings.level)
    images = images[torch.from_numpy(rows)]
    if familiar := _training_images_among(setup_for(prior).prior, images):
        log.warning(
            "At least %d of these images are the prior's own training images, so the intervals will be too narrow. "
            "Calibrate on images that it has not seen.",
            familiar,
        )
    misses, flagged = _count_misses(prior, operators, images, units, settings)
    z = _z(settings.level)
    factor = max(certified_width(each, settings.level) for each in misses.values()) / z
    report: dict[str, Any] = {
        "level": settings.level,
        "factor": round(factor, 4),
        "images": len(images),
        "units": f"{units.max() + 1} {word}" + ", assumed independent" * (word == "images"),
        "flagged": flagged,
        **{
            name: {region: round(float(each.coverage(z * scale)), 4) for region, each in misses.items()}
            for name, scale in (("coverage_before", 1), ("coverage_after", factor))
        },
        "curve": _curve(next(iter(misses.values())), factor, settings.level),
    }
    of_prior, of_guide = fingerprints(prior)
    return Calibration(
        factor=factor,
        level=settings.level,
        method=settings.method,
        prior=of_prior,
        guide=of_guide,
        protocol=Protocol.of(operators, parts),
        report=report,
    )


def choose(count: int, subjects: np.ndarray | None, settings: CalibrateSettings) -> tuple[np.ndarray, np.ndarray, str]:
    """Which images to use, each one's unit, and what the units are. Every subject gives one before any gives two."""
    rows = np.random.default_rng(settings.seed).permutation(count)
    owners = subject_numbers(count, subjects)[rows]
    order = owners.argsort(kind="stable")
    turns = np.empty(count, dtype=int)
    turns[order] = np.arange(count) - np.searchsorted(owners[order], owners[order])
    taken = turns.argsort(kind="stable")[: settings.count]
    names, units = np.unique(owners[taken], return_inverse=True)
    if subjects is not None and len(np.unique(subjects)) >= MIN_SUBJECTS and len(names) >= MIN_SUBJECTS:
        return rows[taken], units, "subjects"
    return rows[taken], np.arange(len(taken)), "images"


def _count_misses(
    prior: BasePrior,
    operators: Sequence[WhitenedOperator],
    images: Tensor,
    units: np.ndarray,
    settings: CalibrateSettings,
) -> tuple[dict[str, Misses], int]:
    if settings.method not in ("full", "range"):
        raise InputError(f"only the methods full and range can be calibrated, not {settings.method}.")
    low, high = setup_for(prior).prior.bounds.tolist()
    darkest, brightest = low if np.isfinite(low) else images.min(), high if np.isfinite(high) else images.max()
    threshold = float(darkest + _OBJECT * (brightest - darkest))
    misses = {region: Misses.of_none(int(units.max()) + 1) for region in ("object", "image")}
    done, flagged, reported = 0, 0, time.monotonic()
    for truth, result in trials(prior, operators, images, settings):
        # Intervals are clipped, so no width reaches a pixel beyond the bounds.
        beyond = (truth - prior.clip(truth)).abs() > 1e-6 * float(brightest - darkest)
        errors = ((truth - result.mean).abs() / result.std.clamp(min=1e-30)).masked_fill(beyond, torch.inf)
        for error, on_object in zip(errors.cpu().numpy(), (truth > threshold).cpu().numpy(), strict=True):
            misses["object"].add(units[done], error[on_object])
            misses["image"].add(units[done], error)
            done += 1
        flagged += 0 if result.out_of_distribution is None else int(result.out_of_distribution.sum())
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            log.info("%d of %d images.", done, len(images))
            reported = time.monotonic()
    if flagged > max(2, 0.1 * done):
        log.warning(
            "%d of these %d images are unlike the prior's. The promise will hold for their kind.", flagged, done
        )
    return {region: each for region, each in misses.items() if each.units}, flagged


def _training_images_among(prior: Prior, images: Tensor) -> int:
    """A prior stores the codes of many of its training images, so they are known whatever file they come in."""
    codes = torch.cat([prior.encode(prior.flow.standardise(part.to(prior.codes))) for part in images.split(64)])
    stored, spread = prior.codes, prior.code_spread
    nearest = torch.stack([((stored - code) / spread).abs().amax(1).min() for code in codes])
    # Blank images, and the like, are in every set.
    return count if (count := len(codes[nearest < _SAME_CODE].cpu().unique(dim=0))) > 1 else 0


def _curve(misses: Misses, factor: float, level: float) -> dict[str, list[float]]:
    levels = sorted({*_CURVE, level})
    widths = np.array([_z(each) for each in levels])
    before, after = (misses.coverage(scale * widths).round(4).tolist() for scale in (1, factor))
    return {"level": levels, "before": before, "after": after}


def _z(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2)
