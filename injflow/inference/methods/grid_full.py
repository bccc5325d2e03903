"""`full` for the prior of any size: an estimate, the scan's check on it, SVI for its scales, and joint draws."""

from dataclasses import replace

import torch

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.core.verdict import conclude, findings
from injflow.inference.batches import solve_in_groups
from injflow.inference.grid import held_back
from injflow.inference.grid.damping import conditioned
from injflow.inference.grid.doubts import SURPRISING, doubts
from injflow.inference.grid.estimate import estimate
from injflow.inference.grid.gaussian import SOLVER_STEPS, LocalGaussian
from injflow.inference.grid.scales import fit_scales
from injflow.inference.grid.summary import summarise
from injflow.inference.guide import GuidedGridPrior
from injflow.inference.preparation import Preparation
from injflow.inference.prepared import PreparedScans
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
    own = own.for_inference()
    preparation = Preparation(scans, own.scale, settings.seed)
    posterior = solve_in_groups(lambda group: _posterior(own, group, settings), preparation, scans, settings.draws)
    return replace(posterior, estimator=(name,) * len(scans))


def _posterior(prior: GridPrior, scans: PreparedScans, settings: ReconstructSettings) -> Posterior:
    found = estimate(prior, conditioned(scans), settings.steps, raw=scans.coils is not None)
    quicker = replace(found, model=found.model.compressed(found.image))
    inferred, held = quicker.inferred(), held_back.check(prior, scans, found) if settings.self_check else None
    misfit = found.model.residual_std(found.image) / found.noise
    scales = fit_scales(held, misfit, settings.svi_steps)
    gaussian = LocalGaussian.about(prior, quicker, inferred).rescaled(scales.bands.clamp(min=_NARROWEST), scales.noise)
    # Under masks and random sensing most of the image is inferred, and that caution would cover 99% of the pixels.
    drawn = gaussian if scans.groups.name is None else gaussian.cautious()
    solved = drawn.deviations(scans.seeds, (settings.draws + 1) // 2, min(SOLVER_STEPS, settings.solver_steps))
    # The second half are the first's negatives, which cost nothing and centre the draws.
    deviations = torch.cat([solved, -solved])[: settings.draws]
    display = scans.display(found.model, gaussian.centred(found.image))
    posterior = summarise(prior, scans, display, deviations, inferred, settings.level)
    settled = display.change(found.wobble).square().mean((1, 2, 3)).sqrt() < _UNSETTLED * found.peak
    unknown = torch.full_like(misfit, torch.nan)
    error, coverage = (unknown, unknown) if held is None else (held.error, held.coverage(settings.level))
    converged = settled & posterior.converged
    evidence = zip(converged.tolist(), misfit.tolist(), doubts(scans, found, held), strict=True)
    verdict, reasons = zip(
        *(conclude(findings(done, fit, False, "") + own) for done, fit, own in evidence), strict=True
    )
    return replace(
        posterior,
        filled=scans.filled(found.model, found.image),
        misfit=misfit,
        converged=converged,
        elbo=scales.elbo,
        ood_score=error.nan_to_num(0) / SURPRISING,
        out_of_distribution=error > SURPRISING,
        held_back_error=error,
        held_back_coverage=coverage,
        verdict=verdict,
        reasons=reasons,
    )
