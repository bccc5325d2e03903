"""Networks trained for one protocol, which give each posterior in one pass."""

from typing import Any

from torch import Tensor, nn

from injflow.core.architecture import UnrolledSpec
from injflow.core.arrays import Shape
from injflow.core.errors import MadeForOther
from injflow.model.base import BasePrior
from injflow.model.grid.prior import GridPrior
from injflow.model.spread import SpreadNetwork
from injflow.model.unrolled import UnrolledNetwork
from injflow.physics.protocol import Protocol


class BaseGuide(nn.Module):
    """A guide of either kind, which is public as `injflow.Guide`.

    It works only with the `prior` whose fingerprint it holds, and on scans of its `protocol`. `report` says how
    training went, and how the guide scored beside the prior alone.
    """

    def __init__(self, image_shape: Shape, prior: str, protocol: Protocol) -> None:
        super().__init__()
        self.image_shape, self.prior, self.protocol = image_shape, prior, protocol
        self.report: dict[str, Any] = {}


class Guide(BaseGuide):
    """A guide for a fixed-size prior: networks for the posterior's `mean` and `spread`."""

    def __init__(self, architecture: UnrolledSpec, image_shape: Shape, prior: str, protocol: Protocol) -> None:
        super().__init__(image_shape, prior, protocol)
        self.architecture = architecture
        self.mean = UnrolledNetwork(image_shape, architecture)
        self.spread = SpreadNetwork(image_shape, architecture.width)


class GuidedPrior(BasePrior):
    """A prior with a guide, which is a kind of prior with a method of its own."""

    kind = "guided"

    def __init__(self, prior: BasePrior, guide: Guide) -> None:
        super().__init__()
        self.prior, self.guide = prior, guide

    def clip(self, images: Tensor) -> Tensor:
        return self.prior.clip(images)


class GridGuide(BaseGuide):
    """A guide for the prior of any size: that prior's networks, `adapted` to one protocol."""

    def __init__(self, adapted: GridPrior, prior: str, protocol: Protocol) -> None:
        super().__init__(adapted.image_shape, prior, protocol)
        self.adapted = adapted
        self.architecture = adapted.architecture


class GuidedGridPrior(BasePrior):
    """The prior of any size, with a guide."""

    kind = "guided_grid"

    def __init__(self, prior: GridPrior, guide: GridGuide) -> None:
        super().__init__()
        self.prior, self.guide = prior, guide


AnyGuide = Guide | GridGuide


def grid_prior_in(model: BasePrior) -> GridPrior | None:
    """The prior of any size, with or without its guide, or None for the other kind."""
    if isinstance(model, GuidedGridPrior):
        return model.prior
    return model if isinstance(model, GridPrior) else None


def with_guide(prior: BasePrior, guide: AnyGuide | None) -> BasePrior:
    """The prior and its guide as one model. A guide for the other kind of prior is refused."""
    if guide is None:
        return prior
    if isinstance(prior, GridPrior) and isinstance(guide, GridGuide):
        return GuidedGridPrior(prior, guide)
    if isinstance(prior, GridPrior) or isinstance(guide, GridGuide):
        raise MadeForOther("guide", "another prior")
    return GuidedPrior(prior, guide)
