"""What the methods with no prior and no draws share: their units, their weight, and their result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from injflow.core.posterior import Posterior, concatenate
from injflow.core.settings import ReconstructSettings
from injflow.core.verdict import CHECK, conclude, findings
from injflow.inference.linear.conjugate_gradients import Solution
from injflow.physics.adapters import flat, naive_reconstruction
from injflow.physics.operators.mri import Mri
from injflow.physics.operators.non_cartesian import NonCartesian
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened import WhitenedOperator
from injflow.physics.whitened_scan import WhitenedScan

Estimate = Callable[[WhitenedScan, Tensor], Solution]
"""From a scan and its naive reconstruction (1, d), whose root mean square is 1, to an image (1, d) in those units."""

_NO_PRIOR = CHECK, "It is a baseline, with no learned prior and no error bars. --method full has both."


def each_scan(estimate: Estimate, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """A point estimate for each scan, in the scanner's units. An imported MRI scan's image is taken as complex."""
    scans, is_complex = _with_phase(scans)
    shape, parts = scans.image_shape, []
    like = torch.zeros((), device=scans.device)
    for y, noise_std, physics in scans.each(shape, like):
        # Iterative pseudo-inverses stop at absolute tolerances, so they must not see the scanner's units.
        size = _or_one(flat(y).abs().max())
        naive = naive_reconstruction(physics, y / size)
        scale = _or_one(naive.square().mean().sqrt())
        operator = WhitenedOperator(physics, noise_std / size, like.new_zeros(shape), scale)
        scan = WhitenedScan.of(y / size, operator, settings.seed)
        found = estimate(scan, naive.flatten(1) / scale)
        image, misfit = scale * found.value.view_as(naive), scan.misfit(found.value)
        phase = torch.atan2(image[:, 1:], image[:, :1]) if is_complex else None
        image, naive = (size * (each.norm(dim=1, keepdim=True) if is_complex else each) for each in (image, naive))
        verdict, reasons = conclude([*findings(found.converged, float(misfit), False, settings.method), _NO_PRIOR])
        posterior = Posterior.point(
            image,
            level=settings.level,
            naive=naive,
            phase=phase,
            misfit=misfit[None],
            converged=torch.tensor([found.converged], device=image.device),
            verdict=(verdict,),
            reasons=(reasons,),
        )
        parts.append(posterior)
    return concatenate(parts)


def cross_validated(
    solve: Callable[[WhitenedScan, float], Tensor], scan: WhitenedScan, weights: Sequence[float]
) -> float:
    """The weight with which `solve` best predicts a random share of the measurements from the rest.

    They are tried in order, until two in a row do no better. The loss is log(1 + e²), since under squared errors the
    few lowest frequencies that were left out would decide.
    """
    thinned = scan.operator.thinned
    left_out = thinned.weight != scan.operator.weight
    rest, best, least = replace(scan, operator=thinned, data=scan.data * ~left_out), 0, math.inf
    for index, weight in enumerate(weights):
        loss = float(((scan.operator.forward(solve(rest, weight)) - scan.data).square().log1p() * left_out).sum())
        if loss < least:
            best, least = index, loss
        elif index - best == 2:
            break
    return weights[best]


def _with_phase(scans: ScanBatch) -> tuple[ScanBatch, bool]:
    """The scans, and whether their two channels are real and imaginary. Estimated maps hold only a smooth phase."""
    operator = scans.operator
    if isinstance(operator, Mri) and operator.estimated_maps:
        scans = replace(scans, operator=Mri.from_parts((2, *operator.image_shape[1:]), operator.parts()))
    return scans, isinstance(operator, Mri | NonCartesian) and scans.image_shape[0] == 2


def _or_one(size: Tensor) -> Tensor:
    return torch.where(size > 0, size, 1)
