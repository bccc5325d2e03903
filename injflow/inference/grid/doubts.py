"""What a scan itself says against its reconstruction."""

from injflow.core.verdict import CHECK, DO_NOT_USE, Finding
from injflow.inference.grid import artefacts
from injflow.inference.grid.estimate import Estimate
from injflow.inference.grid.held_back import HeldBack
from injflow.inference.grid.iteration import LEAST_NOISE
from injflow.inference.grid.prepared import PreparedScan

# Each limit lies between what clean and spoilt simulated scans of validation brains gave.
SURPRISING, _WILD = 1.6, 4.0
"""Held-back misses, as multiples of what was expected. Clean scans gave up to 1.1."""
_SPIKE = 24.0
"""Clean scans gave up to 10, in the data and in what the estimate leaves of them."""
_JITTER = 2.5
"""Clean scans gave up to 1.4."""
_SHIFT = 4.0
"""Chance passes this about once in thirty scans."""


def doubts(scan: PreparedScan, found: Estimate, held: HeldBack | None) -> list[Finding]:
    """Findings from the held-back measurements and, for Cartesian MRI, from what the estimate leaves of k-space."""
    findings = []
    if not scan.reliable_maps:
        findings.append((CHECK, "Too little of the centre of k-space is fully sampled to find the coil maps from."))
    if held is not None and (error := float(held.error)) > SURPRISING:
        reason = (
            f"Held-back measurements missed their predictions by {error:.2g} times as much as expected, as they do "
            "with motion, an understated noise level or an unfamiliar object."
        )
        findings.append((DO_NOT_USE if error > _WILD else CHECK, reason))
    if scan.layout != "kspace":
        return findings
    model, mask = found.model, scan.kspace_mask(found.model.measured)
    data, fitted = scan.to_kspace(model.data), scan.to_kspace(model.forward(found.image))
    least = (LEAST_NOISE * found.peak).square()
    if max(artefacts.spike(samples, mask, least) for samples in (data, data - fitted)) > _SPIKE:
        findings.append((CHECK, "One sample of k-space stands far out from its neighbours, as a spike does."))
    shift = 0.0
    if held is not None:
        shift = artefacts.line_shift(data, scan.to_kspace(held.prediction), scan.kspace_mask(held.entries), found.noise)
    if shift > _SHIFT or artefacts.phase_jitter(data, fitted, mask, found.noise) > _JITTER:
        findings.append((CHECK, "Some lines of k-space are shifted against the others, as when the object moves."))
    return findings
