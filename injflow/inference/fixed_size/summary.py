"""What each method makes of a chunk of scans, as a `Posterior` in the images' own units.

The naive reconstruction needs the raw measurements, so until the caller adds it the mean stands in.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.core.posterior import Posterior, half_width, student_quantile
from injflow.inference.linear.draws import Draws
from injflow.model.prior import Prior
from injflow.physics.whitened_scan import WhitenedScan

_ENOUGH_DRAWS = 64
"""The default, at which coverage was measured. A variance from fewer is widened by Student's t. A guide's is not from
the draws."""


def point_estimate(
    prior: Prior, scans: list[WhitenedScan], codes: Tensor, converged: Tensor, level: float
) -> Posterior:
    """The images G(u) of the codes u (B, n), with no spread."""
    points = prior.decode(codes)
    misfit = torch.stack([scan.misfit(point[None]) for scan, point in zip(scans, points, strict=True)])
    return Posterior.point(prior.clip(prior.to_images(points)), level=level, misfit=misfit, converged=converged)


@dataclass(frozen=True)
class ScanDraws:
    """What became of one scan. `codes` (K, n) belong to its draws, and `projection` (n,) to its range projection.

    `fitted` is whether the fit behind these draws converged, and `estimator` names what made them.
    """

    draws: Draws
    codes: Tensor
    projection: Tensor
    elbo: Tensor
    fitted: bool
    estimator: str


def summarise(prior: Prior, scans: list[WhitenedScan], outcomes: list[ScanDraws], level: float) -> Posterior:
    """Each scan's mean and standard deviation, and the interval mean ± Φ⁻¹((1 + level)/2)·std within the bounds."""
    flow, drawn = prior.flow, [each.draws for each in outcomes]
    codes, projection = (torch.stack([getattr(each, name) for each in outcomes]) for name in ("codes", "projection"))
    mean = prior.clip(prior.to_images(torch.stack([each.mean for each in drawn])))
    std = torch.stack([each.variance for each in drawn]).sqrt().view_as(mean) * flow.scale
    widening = student_quantile(level, min(codes.shape[1], _ENOUGH_DRAWS)) / student_quantile(level, _ENOUGH_DRAWS)
    std *= std.new_tensor([1.0 if each.estimator == "guided" else widening for each in outcomes]).view(-1, 1, 1, 1)
    reach = half_width(std, level)
    solved = torch.tensor([each.fitted and each.draws.solved for each in outcomes], device=codes.device)
    return Posterior(
        level=level,
        mean=mean,
        std=std,
        lower=prior.clip(mean - reach),
        upper=prior.clip(mean + reach),
        projection=prior.clip(prior.to_images(prior.decode(projection))),
        naive=mean,
        misfit=torch.stack([scan.misfit(each.images) for scan, each in zip(scans, drawn, strict=True)]),
        converged=solved & (mean + reach).isfinite().flatten(1).all(1),
        elbo=torch.stack([each.elbo for each in outcomes]),
        draws=prior.to_images(torch.stack([each.images for each in drawn])),
        latent=flow.density.pseudo_inverse(codes.flatten(0, 1)).view_as(codes),
        log_prior=torch.stack([flow.decode_with_log_prob(own)[1] for own in codes]),
        estimator=tuple(each.estimator for each in outcomes),
    )
