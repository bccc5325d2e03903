"""How estimates are compared without the truth: by predicting some of a scan's measurements from the rest."""

from torch import Tensor

from injflow.core.tensors import flat

SHARE_LEFT_OUT = 0.15
"""Of the measurements. A round number, not tuned."""


def prediction_loss(errors: Tensor, left_out: Tensor) -> Tensor:
    """Σ log(1 + e²) over the whitened errors (K, …) that were `left_out`, (K,).

    Under squared errors, the few lowest frequencies that were left out would decide.
    """
    return flat(errors * left_out).square().log1p().sum(1)
