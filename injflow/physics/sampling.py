"""How sparsely a scan was measured, in words."""

import math

import numpy as np

from injflow.physics.scans import ScanBatch


def sampling(scans: ScanBatch) -> str:
    """Such as "4.0× acceleration" or "30 views", for a figure's title. It is empty for a caller's own physics."""
    operator = scans.operator
    if operator.kind == "given":
        return ""
    if operator.kind == "ct":
        return f"{len(operator.array)} views"
    if operator.kind == "non_cartesian":
        return f"{operator.array.shape[-3]} shots"
    share = float(np.mean(operator.measured))
    if operator.kind == "mri":
        return f"{1 / share:.1f}× acceleration"
    return f"{share * math.prod(operator.measurement_shape) / math.prod(operator.image_shape):.2g} values per pixel"
