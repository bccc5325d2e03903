"""What each method makes of a batch of scans, as a `Posterior` in the images' own units.

The naive reconstruction needs the raw measurements, so until the caller adds it the mean stands in.
"""

from torch import Tensor

from injflow.core.batching import in_batches
from injflow.core.posterior import Posterior, student_quantile
from injflow.inference.fixed_size.linear.draws import Draws
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch
from injflow.model.prior import Prior

_ENOUGH_DRAWS = 64
"""The default number of draws. A standard deviation from fewer is widened by Student's t, unless a guide predicted
it."""


def point_estimate(prior: Prior, scans: WhitenedBatch, codes: Tensor, converged: Tensor, level: float) -> Posterior:
    """The images G(u) of the codes u (B, n), with no spread."""
    points = prior.decode(codes)
    misfit = scans.misfit(points[:, None])
    return Posterior.point(prior.clip(prior.to_images(points)), level=level, misfit=misfit, converged=converged)


def summarise(
    prior: Prior,
    scans: WhitenedBatch,
    draws: Draws,
    level: float,
    *,
    codes: Tensor,
    projection: Tensor,
    elbo: Tensor,
    fitted: Tensor,
    estimator: tuple[str, ...],
) -> Posterior:
    """Each scan's mean and standard deviation, and the interval mean ± Φ⁻¹((1 + level)/2)·std within the bounds.

    `codes` (B, K, n) belong to the draws, and `projection` (B, n) to the range projection. `fitted` (B,) is whether
    the fit behind the draws converged, and `estimator` names what made them.
    """
    flow = prior.flow
    mean = prior.clip(prior.to_images(draws.mean))
    std = draws.variance.sqrt().view_as(mean) * flow.scale
    widening = student_quantile(level, min(codes.shape[1], _ENOUGH_DRAWS)) / student_quantile(level, _ENOUGH_DRAWS)
    std *= std.new_tensor([1.0 if name == "guided" else widening for name in estimator]).view(-1, 1, 1, 1)
    rows = codes.flatten(0, 1)
    return Posterior.point(
        mean,
        level=level,
        projection=prior.clip(prior.to_images(prior.decode(projection))),
        misfit=scans.misfit(draws.images),
        converged=fitted & draws.solved,
        elbo=elbo,
        draws=prior.to_images(draws.images),
        latent=flow.density.pseudo_inverse(rows).view_as(codes),
        log_prior=in_batches(lambda u: flow.decode_with_log_prob(u)[1], rows, flow.batch_size).view(codes.shape[:2]),
        estimator=estimator,
    ).with_intervals(std, prior.clip)
