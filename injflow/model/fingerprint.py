"""The identity of a trained model."""

from collections.abc import Mapping

from torch import Tensor, nn

from injflow.core.architecture import GridArchitecture
from injflow.core.arrays import digest


def fingerprint(model: nn.Module, method: str = "full") -> str:
    """A digest of the weights: the same in memory, in any file that holds them, and on any device.

    A model from an earlier format keeps the digest that it had there, until its weights change. That holds only for
    the `method` full, since the others use the flow, which was replaced.
    """
    present = digest_of(model.state_dict())
    architecture = getattr(model, "architecture", None)
    if method == "full" and isinstance(architecture, GridArchitecture):
        return architecture.former_fingerprints.get(present, present)
    return present


def digest_of(weights: Mapping[str, Tensor]) -> str:
    """A digest of the values, in the order of their names."""
    return digest(*(weight.detach().cpu().numpy() for _, weight in sorted(weights.items())))
