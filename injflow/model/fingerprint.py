"""The identity of a trained model."""

from torch import nn

from injflow.core.arrays import digest


def fingerprint(model: nn.Module) -> str:
    """A digest of the weights: the same in memory, in any file that holds them, and on any device."""
    return digest(*(weight.detach().cpu().numpy() for _, weight in sorted(model.state_dict().items())))
