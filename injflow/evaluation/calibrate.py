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
from injflow.evaluation.scores import object_floor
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
"""With fewer subjects, images are counted as the independent units. A level of 0.9 needs 10 units, and with five times
as many the intervals are little wider than they need be."""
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

    `examples` are images (B, C, H, W) or, for the prior of any size, full raw scans. `subjects` (B,) names the subject
    of each. The pixels' factor holds both on the object and on the whole image, and the regions' for every size of
    square. A full scan's background is noise, so with full scans only the object counts.
    """
    rows, units, unit_name = choose(len(examples), subjects, settings)
    check_enough(int(units.max()) + 1, unit_name, settings.level)
    if settings.method not in ("full", "range"):
        raise InputError(f"only the methods full and range can be calibrated, not {settings.method}.")
    outcomes, protocol, bounds = _trials(prior, [examples[row] for row in rows], like, settings)
    pixels, regions, flagged = _count_misses(prior, outcomes, units, bounds)
    if isinstance(examples[0], ScanBatch):
        del pixels["image"]
    if not pixels:
        raise InputError("no full scan shows an object above its noise, so there is nothing to calibrate on.")
    z = _normal_quantile(settings.level)
    t = student_quantile(settings.level, settings.draws - 1)
    factor = max(certified_width(misses, settings.level) for misses in pixels.values()) / z
    region_factor = _region_factor(regions, settings.level, t)
    report: dict[str, Any] = {
        "level": settings.level,
        "factor": round(factor, 4),
        "images": len(rows),
        "units": f"{units.max() + 1} {unit_name}" + ", assumed independent" * (unit_name == "images"),
        "flagged": flagged,
        "coverage_before": _coverage(pixels, z),
        "coverage_after": _coverage(pixels, z * factor),
        "curve": _curve(next(iter(pixels.values())), factor, settings.level),
    }
    if region_factor is not None:
        before, after = _coverage(regions, t), _coverage(regions, t * region_factor)
        report["regions"] = {"factor": round(region_factor, 4), "coverage_before": before, "coverage_after": after}
    prior_fingerprint, guide_fingerprint = fingerprints(prior, settings.method)
    return Calibration(
        factor=factor,
        level=settings.level,
        method=settings.method,
        prior=prior_fingerprint,
        guide=guide_fingerprint,
        protocol=protocol,
        report=report,
        region_factor=region_factor,
        settings=width_settings(settings.model_dump()),
    )


def choose(count: int, subjects: np.ndarray | None, settings: CalibrateSettings) -> tuple[np.ndarray, np.ndarray, str]:
    """The rows of the images to use, the number of each one's independent unit, and "subjects" or "images".

    The choice is random, but every subject gives one image before any gives two.
    """
    rows = np.random.default_rng(settings.seed).permutation(count)
    owners = subject_numbers(count, subjects)[rows]
    order = owners.argsort(kind="stable")
    rank_in_subject = np.empty(count, dtype=int)
    rank_in_subject[order] = np.arange(count) - np.searchsorted(owners[order], owners[order])
    taken = rank_in_subject.argsort(kind="stable")[: settings.count]
    names, units = np.unique(owners[taken], return_inverse=True)
    if subjects is not None and len(np.unique(subjects)) >= MIN_SUBJECTS and len(names) >= MIN_SUBJECTS:
        return rows[taken], units, "subjects"
    return rows[taken], np.arange(len(taken)), "images"


def _trials(
    prior: BasePrior, examples: list[Subject], like: Iterable[ScanBatch], settings: CalibrateSettings
) -> tuple[Outcomes, Protocol, tuple[float, float] | None]:
    """Reconstruct scans of the examples, made in the protocol of the scans `like`.

    Returns the outcomes, that protocol, and the darkest and brightest value if all the images share one range.
    """
    if (grid := grid_prior_in(prior)) is not None:
        rehearsal = Rehearsal.of(grid, like)
        protocol = rehearsal.protocol
        if isinstance(examples[0], ScanBatch):
            # Full scans bring their own noise, and the promise is for that.
            thinned = Rehearsal.of(grid, (scans for _, scans in rehearsal.scans(examples, settings.seed))).protocol
            protocol = replace(thinned, parts=protocol.parts)
        return rehearsal.trials(prior, examples, settings), protocol, None
    base = setup_for(prior).prior
    operators, parts = protocol_of(prior, like)
    images = torch.stack([image for image in examples if isinstance(image, Tensor)])
    if images.shape[1:] != base.image_shape:
        raise SizeMismatch(tuple(images.shape[1:]), base.image_shape)
    if familiar := _training_images_among(base, images):
        log.warning(
            "At least %d of these images are the prior's own training images, so the intervals will be too narrow. "
            "Calibrate on images that it has not seen.",
            familiar,
        )
    low, high = base.bounds.tolist()
    bounds = low if np.isfinite(low) else float(images.min()), high if np.isfinite(high) else float(images.max())
    protocol = Protocol.covering((operator.protocol() for operator in operators), parts)
    return trials(prior, operators, images, settings), protocol, bounds


def _count_misses(
    prior: BasePrior, outcomes: Outcomes, units: np.ndarray, bounds: tuple[float, float] | None
) -> tuple[dict[str, Misses], dict[str, Misses], int]:
    """The misses of pixels, those of squares on the object, and the number of flagged scans."""
    count = int(units.max()) + 1
    pixels = {region: Misses.of_none(count) for region in ("object", "image")}
    regions = {side: Misses.of_none(count) for side in _REGION_SIDES}
    done = flagged = 0
    reported = time.monotonic()
    for truths, result in outcomes:
        assert result.draws is not None
        for truth, mean, std, draws in zip(truths, result.mean, result.std, result.draws, strict=True):
            darkest, brightest = bounds or (min(0, float(truth.min())), float(truth.max()))
            on_object = truth > object_floor(darkest, brightest)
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
    squares = {f"{side}×{side}": misses for side, misses in regions.items() if misses.units}
    return {region: misses for region, misses in pixels.items() if misses.units}, squares, flagged


def _region_factor(regions: dict[str, Misses], level: float, quantile: float) -> float | None:
    """The factor on `quantile` that certifies every size of square, or None if no size can be certified.

    A size that too few images have on their object is removed from `regions`.
    """
    widths = []
    for name, misses in list(regions.items()):
        try:
            widths.append(certified_width(misses, level))
        except InputError:
            del regions[name]
    return max(widths) / quantile if widths else None


def _coverage(groups: dict[str, Misses], width: float) -> dict[str, float]:
    return {name: round(float(misses.coverage(width)), 4) for name, misses in groups.items()}


def _training_images_among(prior: Prior, images: Tensor) -> int:
    """How many of the images the prior was trained on, as far as the codes that it stores can tell."""
    codes = torch.cat([prior.encode(prior.flow.standardise(part.to(prior.codes))) for part in images.split(64)])
    distances = torch.stack([((prior.codes - code) / prior.code_spread).abs().amax(1).min() for code in codes])
    count = len(codes[distances < _SAME_CODE].cpu().unique(dim=0))
    # One match proves nothing, since a blank image is in many sets.
    return count if count > 1 else 0


def _curve(misses: Misses, factor: float, level: float) -> dict[str, list[float]]:
    levels = sorted({*_CURVE, level})
    widths = np.array([_normal_quantile(nominal) for nominal in levels])
    before, after = (misses.coverage(scale * widths).round(4).tolist() for scale in (1, factor))
    return {"level": levels, "before": before, "after": after}


def _normal_quantile(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2)
