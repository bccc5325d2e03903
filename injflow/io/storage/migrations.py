"""Bringing a prior of any size, or its guide, from an earlier format to the present one."""

from typing import Any

import torch
from torch import Tensor

from injflow.model.fingerprint import digest_of

Networks = tuple[dict[str, Any], dict[str, Tensor]]
"""A `GridArchitecture` as its JSON object, and a `GridPrior`'s weights."""
_FORMAT_3 = {
    "constants": {
        "momentum": 0.5,
        "first_level": 0.15,
        "decay": 0.72,
        "most_noise": 0.05,
        "wavelet": "haar",
        "solver_steps": 11,
    },
    "corrections": {
        "view_factor": 0.1,
        "least_noise": 0.004,
        "most_noise": 0.012,
        "pixels_per_sparse_view": 12,
        "density_power": 0.25,
        "share_factor": 2.8,
        "scale_factor": 0.82,
        "scale_spread": 0.3,
        "least_band_factor": 0.9,
        "shift_blur": 1.0,
    },
}
"""What the code held when that format was written."""
_FIXED_RIDGE = 0.05


def migrated(architecture: dict[str, Any], weights: dict[str, Tensor], builtin: Networks) -> Networks:
    """The networks of a format-3 prior or a format-2 guide, which give the same result under the method `full`.

    Their density of the code took no part in that result, and gives way to the `builtin` prior's flow. They keep their
    fingerprint, so that guides and calibrations still match.
    """
    fingerprint = digest_of(weights)
    builtin_architecture, builtin_weights = builtin
    architecture = architecture | _FORMAT_3 | {"flow_widths": builtin_architecture["flow_widths"]}
    weights = {name: weight for name, weight in weights.items() if not name.startswith("density.")}
    added = {name: weight for name, weight in builtin_weights.items() if name.startswith("density.")}
    added["ridge.weights"] = torch.tensor([_FIXED_RIDGE**0.5, 0], device="cpu")
    weights |= {name: weight.to(weights.get("scale", weight)) for name, weight in added.items()}
    return architecture | {"former_fingerprints": {digest_of(weights): fingerprint}}, weights
