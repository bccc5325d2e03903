"""`full` for the prior of any size: a plug-and-play estimate, a held-back check, SVI for its scales, and draws."""

from dataclasses import replace

import torch
from torch import Tensor

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.core.verdict import Finding, conclude, findings
from injflow.inference.batches import solve_in_groups
from injflow.inference.grid import corrections, held_back
from injflow.inference.grid.doubts import SURPRISING, doubts
from injflow.inference.grid.estimate import plug_and_play
from injflow.inference.grid.gaussian import LocalGaussian
from injflow.inference.grid.scales import PRIORS, fit_scales
from injflow.inference.grid.summary import summarise
from injflow.inference.guide import GuidedGridPrior
from injflow.inference.preparation import Preparation
from injflow.inference.prepared import PreparedScans
from injflow.model.grid.prior import GridPrior
from injflow.physics.conditioning import conditioned
from injflow.physics.linear_model import LinearModel
from injflow.physics.scans import ScanBatch


def reconstruct(prior: GridPrior | GuidedGridPrior, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """Each scan's posterior, in the scanner's units. With a guide, its adapted networks stand in for the prior's."""
    networks, name = (prior, "grid") if isinstance(prior, GridPrior) else (prior.guide.adapted, "guided grid")
    networks = networks.for_inference()
    preparation = Preparation(scans, networks.scale, settings.seed)
    posterior = solve_in_groups(lambda group: _posterior(networks, group, settings), preparation, scans, settings.draws)
    return replace(posterior, estimator=(name,) * len(scans))


def model_for(prior: GridPrior, scans: PreparedScans) -> LinearModel:
    """The scans' model in the form that the prior was trained on. Cartesian MRI has it already."""
    if scans.groups.cartesian:
        return scans.model
    stored = prior.architecture.corrections
    return conditioned(scans.model) if stored is None else corrections.damped(scans, stored)


def _posterior(prior: GridPrior, scans: PreparedScans, settings: ReconstructSettings) -> Posterior:
    estimate = plug_and_play(prior, model_for(prior, scans), settings.steps, raw=scans.coils is not None)
    model, image = estimate.model, estimate.image
    compressed = replace(estimate, model=model.compressed(image))
    inferred = compressed.inferred()

    held = held_back.check(prior, scans, estimate) if settings.self_check else None
    misfit = model.residual_std(image) / estimate.noise
    stored = prior.architecture.corrections
    scales = fit_scales(held, misfit, settings.svi_steps, PRIORS if stored is None else corrections.priors(stored))

    gaussian = LocalGaussian.about(prior, compressed, inferred)
    if stored is None:
        gaussian, mean = replace(gaussian.rescaled(scales.bands, scales.noise), doubt=scales.doubt), image
    else:
        gaussian = gaussian.rescaled(scales.bands.clamp(min=stored.least_band_factor), scales.noise)
        mean = corrections.centred(gaussian, image, stored)
        gaussian = gaussian if scans.groups.name is None else corrections.widened(gaussian, stored)
    deviations = _deviations(gaussian, scans, settings)
    display = scans.display(model, mean)
    posterior = summarise(prior, scans, display, deviations, inferred, settings.level)

    converged = estimate.settled(display) & posterior.converged
    unknown = torch.full_like(misfit, torch.nan)
    error = unknown if held is None else held.error
    coverage = unknown if held is None else held.coverage(settings.level)
    verdict, reasons = _verdicts(converged, misfit, doubts(scans, estimate, held))
    return replace(
        posterior,
        filled=scans.filled(model, image),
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


def _deviations(gaussian: LocalGaussian, scans: PreparedScans, settings: ReconstructSettings) -> Tensor:
    """The draws minus their mean, (K, B, P, H, W). They are antithetic pairs, which halves the cost."""
    gaussian = replace(gaussian, steps=min(gaussian.steps, settings.solver_steps))
    half = gaussian.deviations(scans.seeds, (settings.draws + 1) // 2)
    return torch.cat([half, -half])[: settings.draws]


def _verdicts(
    converged: Tensor, misfit: Tensor, other_findings: list[list[Finding]]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Each scan's verdict, and its reasons."""
    rows = zip(converged.tolist(), misfit.tolist(), other_findings, strict=True)
    conclusions = (conclude(findings(settled, fit, False, "") + others) for settled, fit, others in rows)
    verdicts, reasons = zip(*conclusions, strict=True)
    return verdicts, reasons
