"""Reasons to doubt a reconstruction that can be read from the scan itself: prediction errors, spikes and motion."""

import math

import torch
from torch import Tensor

from injflow.core.verdict import CHECK, DO_NOT_USE, UNCHECKED, Finding
from injflow.inference.grid import artefacts
from injflow.inference.grid.estimate import Estimate
from injflow.inference.grid.held_back import HeldBack
from injflow.inference.grid.iteration import LEAST_NOISE
from injflow.inference.prepared import PreparedScans
from injflow.physics.centre import readout_axis

# Each limit lies between what clean and spoilt simulated scans of validation brains gave.
SURPRISING, _WILD = 1.6, 4.0
"""Held-back errors, as multiples of their expected size. Clean scans gave up to 1.1."""
_SPIKE = 24.0
"""Clean scans gave up to 10, in the data and in the residual."""
_JITTER = 2.5
"""Clean scans gave up to 1.4."""
_SHIFT = 4.0
"""Noise alone exceeds this about once in thirty scans."""


def doubts(scans: PreparedScans, estimate: Estimate, held: HeldBack | None) -> list[list[Finding]]:
    """Each scan's findings, from its held-back measurements and, in Cartesian k-space, from the estimate's residual."""
    errors = torch.full_like(estimate.peak, torch.nan) if held is None else held.error
    scores = torch.stack([errors, *_artefacts(scans, estimate, held)], 1).tolist()
    return [_in_words(*row) for row in scores]


def _artefacts(scans: PreparedScans, estimate: Estimate, held: HeldBack | None) -> tuple[Tensor, Tensor, Tensor]:
    """The scores (B,) for a spike, for phase jitter and for a shifted line. One that does not apply is 0."""
    zeros = torch.zeros_like(estimate.peak)
    if not scans.groups.cartesian:
        return zeros, zeros, zeros
    data = estimate.model.data
    fitted = estimate.model.forward(estimate.image)
    masks = estimate.model.measured.any(1).expand(-1, *data.shape[2:])
    least_power = (LEAST_NOISE * estimate.peak) ** 2
    spike = artefacts.spike(data, masks, least_power).maximum(artefacts.spike(data - fitted, masks, least_power))
    if (axis := readout_axis(masks[0].cpu().numpy())) is None:
        return spike, zeros, zeros
    jitter = artefacts.phase_jitter(data, fitted, masks, axis, estimate.noise)
    if held is None:
        return spike, jitter, zeros
    held_lines = held.entries.any(1).expand(-1, *data.shape[2:])
    return spike, jitter, artefacts.line_shift(data, held.prediction, held_lines, axis, estimate.noise)


def _in_words(error: float, spike: float, jitter: float, shift: float) -> list[Finding]:
    findings = []
    if math.isnan(error):
        findings.append(UNCHECKED)
    if error > SURPRISING:
        reason = (
            f"Held-back measurements missed their predictions by {error:.2g} times as much as expected, as they do "
            "with motion, an understated noise level or an unfamiliar object. Check any --noise-std, and rely only on "
            "features that the naive image shows too."
        )
        findings.append((DO_NOT_USE if error > _WILD else CHECK, reason))
    if spike > _SPIKE:
        reason = (
            "One sample of k-space stands far out from its neighbours, as a spike does. "
            "Look for stripes across the image, and set that sample to zero or scan again."
        )
        findings.append((CHECK, reason))
    if shift > _SHIFT or jitter > _JITTER:
        reason = (
            "Some lines of k-space are shifted against the others, as when the object moves. "
            "Look for ghosts along the phase direction, and scan again if they matter."
        )
        findings.append((CHECK, reason))
    return findings
