"""`full` for the prior of any size: an estimate, the scan's check on it, SVI for its scales, and joint draws."""

from dataclasses import replace

import torch
from torch import Tensor

from injflow.core.arrays import derived_seed
from injflow.core.batching import batch_size
from injflow.core.posterior import Posterior, concatenate
from injflow.core.settings import ReconstructSettings
from injflow.core.verdict import conclude, findings
from injflow.inference.grid import held_back
from injflow.inference.grid.doubts import SURPRISING, doubts
from injflow.inference.grid.estimate import estimate
from injflow.inference.grid.gaussian import SOLVER_STEPS, LocalGaussian
from injflow.inference.grid.prepared import PreparedScan
from injflow.inference.grid.scales import fit_scales
from injflow.inference.grid.scans import prepare
from injflow.inference.grid.summary import summarise
from injflow.inference.guide import GuidedGridPrior
from injflow.model.grid.prior import GridPrior
from injflow.physics.scans import ScanBatch

_UNSETTLED = 0.05
"""The last step's distance from the average, as a share of the peak, beyond which the iteration has not converged."""
_NARROWEST = 0.9
"""The least factor on s. Held-back lines are easier than those in wide gaps: on simulated scans, following them all the
way down took the coverage as low as 0.75."""


def reconstruct(prior: GridPrior | GuidedGridPrior, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """Each scan's posterior, in the scanner's units. With a guide, its adapted networks stand in for the prior's."""
    own, name = (prior, "grid") if isinstance(prior, GridPrior) else (prior.guide.adapted, "guided grid")
    posterior = concatenate([_posterior(own, scan, settings) for scan in prepare(own, scans, settings.seed)])
    gain = torch.ones_like(posterior.misfit) if scans.gain is None else None
    return replace(posterior, estimator=(name,) * len(scans), gain=gain)


def _posterior(prior: GridPrior, scan: PreparedScan, settings: ReconstructSettings) -> Posterior:
    found = estimate(prior, scan.model, settings.steps, scan.revise)
    model, inferred = found.model, found.inferred()
    held = held_back.check(prior, scan, model) if settings.self_check else None
    misfit = model.residual_std(found.image) / found.noise
    scales = fit_scales(held, misfit[0], settings.svi_steps)
    gaussian = LocalGaussian.about(prior, found, inferred).rescaled(scales.bands.clamp(min=_NARROWEST), scales.noise)
    # Under masks and random sensing most of the image is inferred, and that caution would cover 99% of the pixels.
    deviations = _deviations(gaussian if scan.layout == "other" else gaussian.cautious(), scan, settings)
    display = scan.display(scan.centred(found, gaussian))
    posterior = summarise(prior, scan, display, deviations, inferred, settings.level)
    settled = display.linear(found.wobble).square().mean().sqrt() < _UNSETTLED * found.peak
    unknown = misfit.new_full((), torch.nan)
    error, coverage = (unknown, unknown) if held is None else (held.error, held.coverage(settings.level))
    converged = settled & posterior.converged
    verdict, reasons = conclude(findings(bool(converged), float(misfit), False, "") + doubts(scan, found, held))
    return replace(
        posterior,
        misfit=misfit,
        converged=converged,
        elbo=scales.elbo[None],
        ood_score=error.nan_to_num(0)[None] / SURPRISING,
        out_of_distribution=error[None] > SURPRISING,
        held_back_error=error[None],
        held_back_coverage=coverage[None],
        verdict=(verdict,),
        reasons=(reasons,),
    )


def _deviations(gaussian: LocalGaussian, scan: PreparedScan, settings: ReconstructSettings) -> Tensor:
    """The first half are independent, and the second their negatives, which cost nothing and centre the draws."""
    size, steps = batch_size(scan.model.shape, gaussian.noise.device), min(SOLVER_STEPS, settings.solver_steps)
    count = (settings.draws + 1) // 2
    seeds = {first: derived_seed(f"{scan.stream} {first}") for first in range(0, count, size)}
    solved = torch.cat([gaussian.deviations(seed, min(size, count - first), steps) for first, seed in seeds.items()])
    return torch.cat([solved, -solved])[: settings.draws]
