"""Calibrating a prior's intervals, for pixels and for the means of regions, on scans whose truth is known."""

import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from injflow.core.arrays import subject_numbers
from injflow.core.errors import InputError, SizeMismatch
from injflow.core.posterior import student_quantile
from injflow.core.settings import CalibrateSettings
from injflow.evaluation.rehearsal import Rehearsal, Subject
from injflow.evaluation.risk import Misses, certified_width, check_enough
from injflow.evaluation.trials import Outcomes, trials
from injflow.inference.calibration import Calibration, width_settings
from injflow.inference.compatibility import fingerprints
from injflow.inference.fixed_size.checks import protocol_of
from injflow.inference.fixed_size.setup import setup_for
from injflow.inference.guide import grid_prior_in
from injflow.model.base import BasePrior
from injflow.model.prior import Prior
from injflow.physics.protocol import Protocol
from injflow.physics.scans import ScanBatch

log = logging.getLogger(__name__)

MIN_SUBJECTS = 50
"""The fewest subjects that serve as units: five times the 10 that a level of 0.9 needs, at which the intervals are
little wider than they need be."""
_OBJECT = 0.05
"""The share of the intensity range above which a pixel belongs to the object, as in `evaluation.scores`."""
_REGION_SIDES = (2, 4, 8, 16)
"""The squares whose means are certified: from a small lesion to a large one."""
_CURVE = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
"""The levels at which the report gives the coverage."""
_SECONDS_BETWEEN_REPORTS = 5.0
_SAME_CODE = 1e-3
"""Codes this close, in units of their spread, are of one image. It allows for rounding, and is not tuned."""


@torch.no_grad()
def calibrate(
    examples: Tensor | Sequence[Subject],
    subjects: np.ndarray | None,
    prior: BasePrior,
    like: Iterable[ScanBatch],
    settings: CalibrateSettings,
) -> Calibration:
    """Find the factors at which intervals hold `settings.level`, for the protocol of the scans `like`.

    `examples` are images (B, C, H, W) or, for the prior of any size, full raw scans. `subjects` (B,) names whose each
    is. The pixels' factor holds both on the object and on the whole image, and the regions' for every size of square.
    A full scan's background is noise, so it tells only of the object.
    """
    rows, units, word = choose(len(examples), subjects, settings)
    check_enough(int(units.max()) + 1, word, settings.level)
    if settings.method not in ("full", "range"):
        raise InputError(f"only the methods full and range can be calibrated, not {settings.method}.")
    outcomes, protocol, bounds = _trials(prior, [examples[row] for row in rows], like, settings)
    pixels, regions, flagged = _count_misses(prior, outcomes, units, bounds)
    if isinstance(examples[0], ScanBatch):
        del pixels["image"]
    z, t = _z(settings.level), student_quantile(settings.level, settings.draws - 1)
    factor = max(certified_width(each, settings.level) for each in pixels.values()) / z
    region_factor = _region_factor(regions, settings.level, t)
    report: dict[str, Any] = {
        "level": settings.level,
        "factor": round(factor, 4),
        "images": len(rows),
        "units": f"{units.max() + 1} {word}" + ", assumed independent" * (word == "images"),
        "flagged": flagged,
        "coverage_before": _coverage(pixels, z),
        "coverage_after": _coverage(pixels, z * factor),
        "curve": _curve(next(iter(pixels.values())), factor, settings.level),
    }
    if region_factor is not None:
        before, after = _coverage(regions, t), _coverage(regions, t * region_factor)
        report["regions"] = {"factor": round(region_factor, 4), "coverage_before": before, "coverage_after": after}
    of_prior, of_guide = fingerprints(prior)
    return Calibration(
        factor=factor,
        level=settings.level,
        method=settings.method,
        prior=of_prior,
        guide=of_guide,
        protocol=protocol,
        report=report,
        region_factor=region_factor,
        settings=width_settings(settings.model_dump()),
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


def _trials(
    prior: BasePrior, examples: list[Subject], like: Iterable[ScanBatch], settings: CalibrateSettings
) -> tuple[Outcomes, Protocol, tuple[float, float] | None]:
    """Also the protocol that the trials stand for, and the darkest and brightest value, where all images share them."""
    if (grid := grid_prior_in(prior)) is not None:
        rehearsal = Rehearsal.of(grid, like)
        protocol = rehearsal.protocol
        if isinstance(examples[0], ScanBatch):
            # Full scans bring their own noise, and the promise is for that.
            thinned = Rehearsal.of(grid, (scans for _, scans in rehearsal.scans(examples, settings.seed))).protocol
            protocol = replace(thinned, parts=protocol.parts)
        return rehearsal.trials(prior, examples, settings), protocol, None
    own, (operators, parts) = setup_for(prior).prior, protocol_of(prior, like)
    images = torch.stack([image for image in examples if isinstance(image, Tensor)])
    if images.shape[1:] != own.image_shape:
        raise SizeMismatch(tuple(images.shape[1:]), own.image_shape)
    if familiar := _training_images_among(own, images):
        log.warning(
            "At least %d of these images are the prior's own training images, so the intervals will be too narrow. "
            "Calibrate on images that it has not seen.",
            familiar,
        )
    low, high = own.bounds.tolist()
    bounds = low if np.isfinite(low) else float(images.min()), high if np.isfinite(high) else float(images.max())
    return trials(prior, operators, images, settings), Protocol.of(operators, parts), bounds


def _count_misses(
    prior: BasePrior, outcomes: Outcomes, units: np.ndarray, bounds: tuple[float, float] | None
) -> tuple[dict[str, Misses], dict[str, Misses], int]:
    """The misses of pixels, those of squares on the object, and the number of flagged scans."""
    count = int(units.max()) + 1
    pixels = {region: Misses.of_none(count) for region in ("object", "image")}
    regions = {side: Misses.of_none(count) for side in _REGION_SIDES}
    done, flagged, reported = 0, 0, time.monotonic()
    for truths, result in outcomes:
        assert result.draws is not None
        for truth, mean, std, draws in zip(truths, result.mean, result.std, result.draws, strict=True):
            darkest, brightest = bounds or (min(0, float(truth.min())), float(truth.max()))
            on_object = truth > darkest + _OBJECT * (brightest - darkest)
            # Intervals are clipped, so no width reaches a pixel beyond the bounds.
            beyond = (truth - prior.clip(truth)).abs() > 1e-6 * (brightest - darkest)
            errors = ((truth - mean).abs() / std.clamp(min=1e-30)).masked_fill(beyond, torch.inf)
            pixels["object"].add(units[done], errors[on_object].cpu().numpy())
            pixels["image"].add(units[done], errors.cpu().numpy())
            for side in (side for side in _REGION_SIDES if 2 * side <= min(truth.shape[1:])):
                errors = avg_pool2d(truth - mean, side).abs() / avg_pool2d(draws.double(), side).std(0)
                regions[side].add(units[done], errors[avg_pool2d(on_object.float(), side) > 0.5].cpu().numpy())
            done += 1
        flagged += 0 if result.out_of_distribution is None else int(result.out_of_distribution.sum())
        if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            log.info("%d of %d images.", done, len(units))
            reported = time.monotonic()
    if flagged > max(2, 0.1 * done):
        log.warning(
            "%d of these %d images are unlike the prior's. The promise will hold for their kind.", flagged, done
        )
    squares = {f"{side}×{side}": each for side, each in regions.items() if each.units}
    return {region: each for region, each in pixels.items() if each.units}, squares, flagged


def _region_factor(regions: dict[str, Misses], level: float, quantile: float) -> float | None:
    """A size that too few images have on their object cannot be certified, and is taken out of `regions`."""
    widths = []
    for name, misses in list(regions.items()):
        try:
            widths.append(certified_width(misses, level))
        except InputError:
            del regions[name]
    return max(widths) / quantile if widths else None


def _coverage(misses: dict[str, Misses], width: float) -> dict[str, float]:
    return {name: round(float(each.coverage(width)), 4) for name, each in misses.items()}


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
