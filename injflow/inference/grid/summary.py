"""From an estimate and its draws to a `Posterior` in the scanner's units."""

from dataclasses import replace

from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from injflow.core.batching import in_batches
from injflow.core.posterior import Posterior, half_width, student_quantile
from injflow.inference.grid.estimate import peak_of
from injflow.inference.grid.prepared import Display, PreparedScan
from injflow.model.grid.prior import GridPrior

_POOLED = 2
"""About how many independent values each draw gives a pooled variance: four pixels' worth, halved for paired draws."""


def summarise(
    prior: GridPrior, scan: PreparedScan, display: Display, deviations: Tensor | None, inferred: Tensor, level: float
) -> Posterior:
    """One scan's maps and draws, from `deviations` (K, P, H, W), or a point estimate if there are none.

    The standard deviation is widened by Student's t, so that intervals hold however few the draws. The misfit is
    left for the caller.
    """
    mean, unit = display.centre, scan.unit
    flow = prior.flow_for(tuple(mean.shape[1:]), peak_of(mean)[0])
    point = Posterior.point(
        unit * mean,
        level=level,
        projection=unit * flow.project(mean),
        naive=scan.naive,
        misfit=mean.new_zeros(1),
        converged=mean.isfinite().all()[None],
        phase=display.phase,
        inferred=unit * display.linear(inferred),
    )
    if deviations is None:
        return point
    draws = in_batches(display.images, deviations, flow.batch_size)
    std = _pooled((draws - mean).square().mean(0, keepdim=True)).sqrt()
    std = unit * std * student_quantile(level, _POOLED * len(draws)) / half_width(std.new_ones(()), level)
    reach = half_width(std, level)
    lower = point.mean - reach
    log_prior = in_batches(flow.log_prob, draws, flow.batch_size) - flow.latent_dim * mean.new_tensor(unit).log()
    return replace(
        point,
        std=std,
        lower=lower if display.phase is None else lower.clamp(min=0),
        upper=point.mean + reach,
        converged=point.converged & std.isfinite().all(),
        draws=unit * draws[None],
        latent=in_batches(flow.pseudo_inverse, draws, flow.batch_size)[None],
        log_prior=log_prior[None],
    )


def _pooled(variance: Tensor) -> Tensor:
    """Smoothed by the 3×3 binomial kernel, which removes most of the draws' own noise."""
    return avg_pool2d(avg_pool2d(pad(variance, (1, 1, 1, 1), "replicate"), 2, 1), 2, 1)
