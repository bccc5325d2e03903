"""`full` for the prior of any size: a plug-and-play estimate, a held-back check, SVI for its scales, and draws."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from injflow.core import progress
from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.core.slabs import Slab
from injflow.core.verdict import CHECK, conclude, findings
from injflow.inference.batches import Solved, in_groups, in_order
from injflow.inference.grid import corrections
from injflow.inference.grid.checked import Checked
from injflow.inference.grid.doubts import SURPRISING, doubts
from injflow.inference.grid.gaussian import LocalGaussian
from injflow.inference.grid.scales import PRIORS, fit_scales
from injflow.inference.grid.summary import summarise
from injflow.inference.grid.together import Together, are_alike
from injflow.inference.guide import GuidedGridPrior
from injflow.inference.instrument.correct import Outcome, correct, doubt
from injflow.inference.joint_noise import JointNoise
from injflow.inference.kept import kept_scan, with_scans
from injflow.inference.preparation import Preparation
from injflow.inference.prepared import Display, PreparedScans
from injflow.inference.work import checked_steps, joint_steps, try_a_step
from injflow.model.fingerprint import fingerprint
from injflow.model.grid.prior import GridPrior
from injflow.physics.scans import ScanBatch


def reconstruct(prior: GridPrior | GuidedGridPrior, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """Each reported scan's posterior, in the scanner's units. A guide's adapted networks stand in for the prior's."""
    networks, name = (prior, "grid") if isinstance(prior, GridPrior) else (prior.guide.adapted, "guided grid")
    identity, networks = fingerprint(networks), networks.for_inference()
    preparation = Preparation(scans, networks.scale, settings.seed)
    try_a_step(networks, preparation.shared, scans.image_shape)
    groups = _each_alone(networks, preparation, scans, scans.single_rows, settings)
    together: set[int] = set()
    for slab in scans.slabs:
        joined, others = _of_slab(networks, preparation, scans, slab, settings)
        groups += joined + others
        together.update(row for rows, posterior in joined if not any(posterior.corrections or ()) for row in rows)
    names = (f"joint {name}" if row in together else name for row in scans.reported_rows)
    return with_scans(replace(in_order(groups, scans), estimator=tuple(names)), scans, scans.reported_rows, identity)


def _each_alone(
    prior: GridPrior,
    preparation: Preparation,
    scans: ScanBatch,
    rows: np.ndarray,
    settings: ReconstructSettings,
    joint: JointNoise | None = None,
) -> list[Solved]:
    """Those rows, each with an estimate of its own. Their draws may still be `joint`."""

    def solved(part: slice) -> list[Solved]:
        groups = preparation(rows[part])
        if joint is not None:
            groups = (replace(group, joint=joint[np.searchsorted(rows, group.rows)]) for group in groups)
        return [found for group in groups for found in _solved(prior, scans, group, settings)]

    return in_groups(solved, len(rows), preparation, scans, settings.draws)


def _of_slab(
    prior: GridPrior, preparation: Preparation, scans: ScanBatch, slab: Slab, settings: ReconstructSettings
) -> tuple[list[Solved], list[Solved]]:
    """The slab's kept rows: those that take the joint estimate, and those that are better alone."""
    rows, kept = np.array(slab.rows), np.array(slab.kept_places)
    prepared = preparation.together(rows, share_maps=not slab.volume)
    if slab.volume and not are_alike(prepared.naive):
        progress.expect(len(kept) * checked_steps(settings) - len(rows) * joint_steps(settings))
        return [], _each_alone(prior, preparation, scans, rows[kept], settings)
    together = Together.of(prior, prepared, slab, settings)
    better, worse = kept[together.better[kept]], kept[~together.better[kept]]
    progress.expect(len(worse) * checked_steps(settings))

    def solved(part: slice) -> list[Solved]:
        runs = np.split(better[part], np.flatnonzero(np.diff(better[part]) > 1) + 1)
        estimates = (together.checked[run[0] : run[-1] + 1] for run in runs)
        return [found for checked in estimates for found in _corrected(prior, scans, checked, settings)]

    joined, joint = in_groups(solved, len(better), preparation, scans, settings.draws), together.checked.scans.joint
    return joined, _each_alone(prior, preparation, scans, rows[worse], settings, joint and joint[worse])


def _solved(prior: GridPrior, batch: ScanBatch, group: PreparedScans, settings: ReconstructSettings) -> list[Solved]:
    return _corrected(prior, batch, Checked.of(prior, group, settings), settings)


def _corrected(prior: GridPrior, batch: ScanBatch, checked: Checked, settings: ReconstructSettings) -> list[Solved]:
    """The posteriors of a `checked` group of the `batch`. Each scan that was corrected is summarised alone."""
    rows, joint = checked.scans.rows, checked.scans.joint
    singles = (batch.take(slice(row, row + 1)) for row in rows)
    outcomes = [correct(prior, scan, checked.residuals(place), settings) for place, scan in enumerate(singles)]
    groups = [
        (rows[[place]], _posterior(prior, outcome.checked, [outcome], joint and joint[place : place + 1], settings))
        for place, outcome in enumerate(outcomes)
        if outcome.checked is not None
    ]
    if places := [place for place, outcome in enumerate(outcomes) if outcome.checked is None]:
        uncorrected = _posterior(prior, checked, [Outcome(each.faults) for each in outcomes], joint, settings)
        groups.append((rows[places], uncorrected[places] if groups else uncorrected))
    return groups


def _posterior(
    prior: GridPrior, checked: Checked, outcomes: list[Outcome], joint: JointNoise | None, settings: ReconstructSettings
) -> Posterior:
    scans, estimate, held = checked.scans, checked.estimate, checked.held
    model, image = estimate.model, estimate.image
    compressed = replace(estimate, model=model.compressed(image))
    inferred = compressed.inferred()

    misfit = model.residual_std(image) / estimate.noise
    stored = prior.architecture.corrections
    scales = fit_scales(held, misfit, settings.svi_steps, PRIORS if stored is None else corrections.priors(stored))

    gaussian = replace(LocalGaussian.about(prior, compressed, inferred), joint=joint)
    if stored is None:
        gaussian, mean = replace(gaussian.rescaled(scales.bands, scales.noise), doubt=scales.doubt), image
    else:
        gaussian = gaussian.rescaled(scales.bands.clamp(min=stored.least_band_factor), scales.noise)
        mean = corrections.centred(gaussian, image, stored)
        gaussian = gaussian if scans.groups.name is None else corrections.widened(gaussian, stored)
    display = scans.display(model, mean)
    changes = _changes(prior, gaussian, scans.seeds, display, outcomes[0], settings)
    posterior = summarise(prior, scans, display, changes, inferred, settings.level)

    converged = estimate.settled(display) & posterior.converged
    unknown = torch.full_like(misfit, torch.nan)
    error = unknown if held is None else held.error
    coverage = unknown if held is None else held.coverage(settings.level)
    verdict, reasons = _verdicts(converged, misfit, error, outcomes)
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
        kept=[
            kept_scan(each.corrections[-1].absorbed().corrected()) if each.corrections else None for each in outcomes
        ],
        corrections=tuple(" ".join(each.words() for each in outcome.corrections) for outcome in outcomes),
        instrument={name: part[None] for each in outcomes[0].corrections for name, part in each.reported().items()},
    )


def _changes(
    prior: GridPrior,
    gaussian: LocalGaussian,
    seeds: Tensor,
    display: Display,
    outcome: Outcome,
    settings: ReconstructSettings,
) -> Tensor:
    """The draws minus their mean, (K, B, C, H, W). They are antithetic pairs, which halves the cost."""
    progress.stage("drawing")
    half, mirrored = (settings.draws + 1) // 2, settings.draws // 2
    changes = display.centre.new_empty(settings.draws, *display.centre.shape)
    for block, deviations in replace(gaussian, steps=min(gaussian.steps, settings.solver_steps)).blocks(seeds, half):
        changes[block] = display.change(deviations)
    if outcome.corrections:
        for draw, error in enumerate(doubt(prior, outcome, half, settings.seed)):
            changes[draw] += display.change(error)
    torch.neg(changes[:mirrored], out=changes[half:])
    return changes


def _verdicts(
    converged: Tensor, misfit: Tensor, error: Tensor, outcomes: list[Outcome]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Each scan's verdict, and its reasons."""
    conclusions = []
    for settled, fit, surprise, outcome in zip(
        converged.tolist(), misfit.tolist(), error.tolist(), outcomes, strict=True
    ):
        faults = [(CHECK, fault.finding()) for fault in outcome.faults]
        conclusions.append(conclude(findings(settled, fit, False, "") + doubts(surprise) + faults))
    verdicts, reasons = zip(*conclusions, strict=True)
    return verdicts, reasons
