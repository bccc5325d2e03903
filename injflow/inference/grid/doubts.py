"""What a scan itself says against its reconstruction."""

import math

import numpy as np
import torch
from torch import Tensor

from injflow.core.verdict import CHECK, DO_NOT_USE, UNCHECKED, Finding
from injflow.inference.grid import artefacts
from injflow.inference.grid.estimate import Estimate
from injflow.inference.grid.held_back import HeldBack
from injflow.inference.grid.iteration import LEAST_NOISE
from injflow.inference.grid.prepared import PreparedScans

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
    reliable = np.broadcast_to(scans.reliable_maps, len(scores))
    return [_in_words(maps, *own) for maps, own in zip(reliable, scores, strict=True)]


def _artefacts(scans: PreparedScans, found: Estimate, held: HeldBack | None) -> tuple[Tensor, Tensor, Tensor]:
    """The scores for a spike, for jitter and for a shift."""
    none = torch.zeros_like(found.peak)
    if scans.layout != "kspace":
        return none, none, none
    model, masks = found.model, scans.kspace_mask(found.model.measured)
    data, fitted = scans.to_kspace(model.data), scans.to_kspace(model.forward(found.image))
    spike = torch.maximum(*(artefacts.spike(x, masks, (LEAST_NOISE * found.peak) ** 2) for x in (data, data - fitted)))
    if (axis := artefacts.readout_axis(masks[0].cpu().numpy())) is None:
        return spike, none, none
    jitter = artefacts.phase_jitter(data, fitted, masks, axis, found.noise)
    if held is None:
        return spike, jitter, none
    predicted, lines = scans.to_kspace(held.prediction), scans.kspace_mask(held.entries)
    return spike, jitter, artefacts.line_shift(data, predicted, lines, axis, found.noise)


def _in_words(reliable_maps: bool, error: float, spike: float, jitter: float, shift: float) -> list[Finding]:
    findings = []
    if not reliable_maps:
        reason = (
            "Too little of the centre of k-space is fully sampled to find the coil maps from. "
            "Give --coil-maps, or scan more lines at the centre."
        )
        findings.append((CHECK, reason))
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
