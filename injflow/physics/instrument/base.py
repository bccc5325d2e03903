"""What a fault of the instrument declares: a cheap test, its uncertain quantities, and how to undo them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from torch import Tensor
from torch.distributions import Distribution

from injflow.physics.instrument.readings import Readings
from injflow.physics.linear_model import LinearModel
from injflow.physics.scans import ScanBatch

Values = Mapping[str, Tensor]
"""Quantities by their names. One that the user has fixed is absent."""


@dataclass(frozen=True, kw_only=True)
class Residuals:
    """What one scan's reconstruction leaves to test: the `model`, with its `image` (1, P, H, W) and `noise` (1,).

    A sample of the scan is the model's, over its weight and times `unit`. `predicted` has the data's shape, and comes
    from a reconstruction without the entries that `held` marks. Both are None if nothing was held back.
    """

    model: LinearModel
    image: Tensor
    noise: Tensor
    unit: Tensor
    held: Tensor | None = None
    predicted: Tensor | None = None
    held_error: Tensor | None = None
    """The size of the errors in `predicted`, over their expected size."""

    @cached_property
    def fitted(self) -> Tensor:
        """A x."""
        return self.model.forward(self.image)

    @cached_property
    def errors(self) -> Tensor:
        """data − A x."""
        return self.model.data - self.fitted


@dataclass(frozen=True)
class Quantity:
    """An array of real numbers with independent `prior`s. The fit begins at `start`, in steps of about `step`.

    Steps can end in a local optimum. So each of the `jumps` (J, …) is also tried on each row of the array, in turn.
    """

    prior: Distribution
    start: Tensor
    step: float
    jumps: Tensor | None = None


@dataclass(frozen=True)
class Round:
    """Some `steps` of the fit, with one estimate of the coil maps.

    The flow's σ falls through `levels`, as shares of the image's peak. Steps begin at `rate` times each quantity's
    own. With a `side`, MRI's k-space is cut to about so many pixels along the image's longer side.
    It is taken up to `most` times, until it moves the quantities little and none of their jumps is better.
    """

    steps: int
    levels: tuple[float, float]
    rate: float = 1.0
    side: int | None = None
    most: int = 1

    def sides(self, whole: tuple[int, ...]) -> tuple[int, ...]:
        """Those of this round's image, for a scan whose own are `whole`."""
        if self.side is None or self.side >= max(whole):
            return whole
        return tuple(min(each, max(16, 8 * round(each * self.side / max(whole) / 8))) for each in whole)


class Fault(ABC):
    """One kind of fault, in one `scan` with these `residuals`. `shots` is the user's number of interleaved shots."""

    rounds: ClassVar[tuple[Round, ...]]
    """Faults that are fitted together take the longest of their schedules."""
    hides_others: ClassVar[bool] = False
    """Whether it spoils the other tests, so that it is corrected alone and before them."""
    least_share: ClassVar[float] = 0.0
    """Below this share of another fault's score it may be that one's side effect, and waits for its correction."""

    def __init__(self, scan: ScanBatch, residuals: Residuals, shots: int | None = None) -> None:
        self.scan, self.residuals, self.shots = scan, residuals, shots

    @abstractmethod
    def score(self) -> float:
        """The test's statistic over its limit, which at most two clean scans in a hundred exceed."""

    @abstractmethod
    def finding(self) -> str:
        """The reason to doubt an image that still has this fault, with what the user can do."""

    @abstractmethod
    def quantities(self, readings: Readings) -> dict[str, Quantity]:
        """What to fit in these readings, by names in `QUANTITY_NAMES`. It is empty if nothing can be."""

    @abstractmethod
    def undone(self, readings: Readings, values: Values) -> Readings:
        """The readings without a fault of this size. It is differentiable in the values."""

    @abstractmethod
    def words(self, values: Values) -> str:
        """What was corrected, to follow "Corrected"."""

    def revised(self, scan: ScanBatch, values: Values) -> ScanBatch:
        """The corrected scan, with whatever the correction changes beside its readings, such as their noise."""
        return scan

    def absorbed(self, scan: ScanBatch, values: Values) -> tuple[ScanBatch, Values]:
        """The scan with whatever its operator can hold exactly, and the values that are left to undo."""
        return scan, values

    def anchored(self, values: Values, stds: Values) -> tuple[Values, Values]:
        """The fitted values and their standard deviations, as they are applied and reported."""
        return values, stds

    def reported(self, values: Values, stds: Values) -> dict[str, Tensor]:
        """What a result stores of this fault's fitted quantities."""
        return {**values, **{f"{name}_std": std for name, std in stds.items()}}
