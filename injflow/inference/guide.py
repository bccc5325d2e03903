"""Networks trained for one protocol, which give each posterior in one pass."""

from typing import Any

from torch import Tensor, nn

from injflow.core.architecture import UnrolledSpec
from injflow.core.arrays import Shape
from injflow.model.base import BasePrior
from injflow.model.spread import SpreadNetwork
from injflow.model.unrolled import UnrolledNetwork
from injflow.physics.protocol import Protocol


class Guide(nn.Module):
    """It works only with the prior whose `fingerprint` it holds, and on scans of its `protocol`.

    `report` says how training went, and how the guide scored beside the prior alone.
    """

    def __init__(self, architecture: UnrolledSpec, image_shape: Shape, prior: str, protocol: Protocol) -> None:
        super().__init__()
        self.architecture, self.image_shape, self.prior, self.protocol = architecture, image_shape, prior, protocol
        self.mean = UnrolledNetwork(image_shape, architecture)
        self.spread = SpreadNetwork(image_shape, architecture.width)
        self.report: dict[str, Any] = {}


class GuidedPrior(BasePrior):
    """A prior with a guide, which is a kind of prior with a method of its own."""

    kind = "guided"

    def __init__(self, prior: BasePrior, guide: Guide) -> None:
        super().__init__()
        self.prior, self.guide = prior, guide

    def clip(self, images: Tensor) -> Tensor:
        return self.prior.clip(images)


def with_guide(prior: BasePrior, guide: Guide | None) -> BasePrior:
    return prior if guide is None else GuidedPrior(prior, guide)
