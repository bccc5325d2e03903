"""What a scan itself says against its reconstruction."""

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
"""Held-back misses, as multiples of what was expected. Clean scans gave up to 1.1."""
_SPIKE = 24.0
"""Clean scans gave up to 10, in the data and in what the estimate leaves of them."""
_JITTER = 2.5
"""Clean scans gave up to 1.4."""
_SHIFT = 4.0
"""Chance passes this about once in thirty scans."""


def doubts(scans: PreparedScans, found: Estimate, held: HeldBack | None) -> list[list[Finding]]:
    """Each scan's findings, from its held-back measurements and from what its estimate leaves of Cartesian k-space."""
    errors = torch.full_like(found.peak, torch.nan) if held is None else held.error
    scores = torch.stack([errors, *_artefacts(scans, found, held)], 1).tolist()
    return [_in_words(*own) for own in scores]


def _artefacts(scans: PreparedScans, found: Estimate, held: HeldBack | None) -> tuple[Tensor, Tensor, Tensor]:
    """The scores for a spike, for jitter and for a shift."""
    none = torch.zeros_like(found.peak)
    if not scans.groups.cartesian:
        return none, none, none
    data, fitted = found.model.data, found.model.forward(found.image)
    masks = found.model.measured.any(1).expand(-1, *data.shape[2:])
    spike = torch.maximum(*(artefacts.spike(x, masks, (LEAST_NOISE * found.peak) ** 2) for x in (data, data - fitted)))
    if (axis := readout_axis(masks[0].cpu().numpy())) is None:
        return spike, none, none
    jitter = artefacts.phase_jitter(data, fitted, masks, axis, found.noise)
    if held is None:
        return spike, jitter, none
    predicted, lines = held.prediction, held.entries.any(1).expand(-1, *data.shape[2:])
    return spike, jitter, artefacts.line_shift(data, predicted, lines, axis, found.noise)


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
