"""What the path from a scan to its posterior knows of a prior."""

from typing import ClassVar

from torch import Tensor, nn


class BasePrior(nn.Module):
    """A prior of any kind, which is public as `injflow.Prior`.

    `kind` chooses its methods in `injflow.core.registry`. All else about it is known to those methods alone.
    """

    kind: ClassVar[str]

    def clip(self, images: Tensor) -> Tensor:
        """Images (…, C, H, W), brought within the values that a pixel can take."""
        return images
