"""What the methods with no prior share: their units, the choice of a regularisation weight, and their result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from injflow.core.conjugate_gradients import Solution
from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.core.tensors import flat, per_scan
from injflow.core.verdict import CHECK, conclude, findings
from injflow.inference.batches import solve_in_groups
from injflow.inference.cross_validation import SHARE_LEFT_OUT, prediction_loss
from injflow.inference.preparation import Preparation
from injflow.inference.prepared import PreparedScans
from injflow.physics.coil_maps import refined_by_least_squares
from injflow.physics.linear_model import LinearModel
from injflow.physics.operators.base import shuffled
from injflow.physics.scans import ScanBatch

Estimator = Callable[[LinearModel, Tensor], Solution]
"""From a model and its naive image, both `in_natural_units`, to an image (1, P, H, W)."""

_NO_PRIOR = CHECK, "It is a baseline, with no learned prior and no error bars. --method full has both."
_TIE = 1e-4
"""Losses this close are a tie, as they always are for one coil's k-space. The later, lighter weight then wins."""


def each_scan(
    solve: Callable[[PreparedScans], Posterior], scans: ScanBatch, seed: int, threaded: bool = True
) -> Posterior:
    """Run `solve` on one scan at a time, `in_natural_units`. An unknown gain is taken as 1."""
    preparation = Preparation(scans, torch.zeros((), device=scans.device), seed, any_pair=False)
    return solve_in_groups(lambda scan: solve(in_natural_units(scan)), preparation, scans, None, threaded)


def in_natural_units(scan: PreparedScans) -> PreparedScans:
    """With any estimated maps refined, a noise level of 1, and a naive image whose mean square is 1."""
    model = scan.model if scan.coils is None else refined_by_least_squares(scan.model)
    scale = flat(scan.start.real if model.real else scan.start).square().mean(1).sqrt()
    scale = scale.where(scale > 0, 1)
    model = model.scaled(1 / model.noise)
    model = replace(model, operator=model.operator.weighted(per_scan(scale, model.data)))
    return replace(scan, model=model, unit=scan.unit * scale, start=scan.start / scale)


def point_estimates(estimator: Estimator | None, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """The estimator's image of each scan, or else the naive one, in the scanner's units."""

    def solve(scan: PreparedScans) -> Posterior:
        solution = estimator(scan.model, scan.start) if estimator else Solution(scan.start, torch.tensor([True]))
        display = scan.display(scan.model, solution.value)
        misfit = scan.model.residual_std(solution.value)
        verdict, reasons = conclude([*findings(solution.converged, float(misfit), False, settings.method), _NO_PRIOR])
        return Posterior.point(
            scan.naive if estimator is None else scan.unit * display.centre,
            level=settings.level,
            naive=scan.naive,
            phase=display.phase,
            coil_maps=display.coil_maps,
            misfit=misfit,
            converged=solution.met.to(misfit.device),
            verdict=(verdict,),
            reasons=(reasons,),
        )

    return each_scan(solve, scans, settings.seed)


def cross_validated(
    solve: Callable[[LinearModel, float], Tensor], model: LinearModel, weights: Sequence[float]
) -> float:
    """The weight with which `solve` best predicts a random share of the measurements from the rest.

    They are tried in order, until two in a row do no better.
    """
    order = shuffled(tuple(model.data.shape[1:])).to(model.data.device)[None]
    left_out = order < SHARE_LEFT_OUT * order.numel()
    kept_model = model.weighted(~left_out)
    best, least_loss = 0, math.inf
    for index, weight in enumerate(weights):
        loss = float(prediction_loss(model.forward(solve(kept_model, weight)) - model.data, left_out))
        if loss < least_loss * (1 + _TIE):
            best, least_loss = index, loss
        elif index - best == 2:
            break
    return weights[best]
