"""Bringing a prior of any size, or its guide, from an earlier format to the present one."""

from typing import Any

from torch import Tensor

from injflow.model.fingerprint import digest_of

Networks = tuple[dict[str, Any], dict[str, Tensor]]
"""A `GridArchitecture` as its JSON object, and a `GridPrior`'s weights."""


def migrated(architecture: dict[str, Any], weights: dict[str, Tensor], builtin: Networks) -> Networks:
    """The networks of a format-3 prior or a format-2 guide, which give the same result under the method `full`.

    Their density of the code took no part in that result, and gives way to the `builtin` prior's flow. They keep their
    fingerprint, so that guides and calibrations still match.
    """
    fingerprint = digest_of(weights)
    builtin_architecture, builtin_weights = builtin
    architecture = architecture | {"flow_widths": builtin_architecture["flow_widths"]}
    weights = {name: weight for name, weight in weights.items() if not name.startswith("density.")}
    flow = {name: weight for name, weight in builtin_weights.items() if name.startswith("density.")}
    weights |= {name: weight.to(weights.get("scale", weight)) for name, weight in flow.items()}
    return architecture | {"former_fingerprints": {digest_of(weights): fingerprint}}, weights
