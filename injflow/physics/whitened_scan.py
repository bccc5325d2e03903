"""One image's measurements, with its own random stream."""

from dataclasses import dataclass

from torch import Tensor

from injflow.core.arrays import derived_seed
from injflow.physics.whitened import WhitenedOperator, normal_numbers


@dataclass(frozen=True)
class WhitenedScan:
    """`data` (M,) = A x + N(0, I), for the whitened operator A and a standardised, flattened image x."""

    operator: WhitenedOperator
    data: Tensor
    stream: int
    """A seed that follows from the user's and from the measurements, so that order and chunking do not matter."""

    @classmethod
    def of(cls, y: Tensor, operator: WhitenedOperator, seed: int) -> "WhitenedScan":
        """From one image's measurements (1, …), as the forward operator gives them, and the user's seed."""
        return cls(operator, operator.data(y)[0], derived_seed(str(seed), y.cpu().numpy()))

    def seed(self, purpose: str) -> int:
        """A seed that depends on the stream and the purpose."""
        return derived_seed(str(self.stream), purpose)

    def random(self, purpose: str, *shape: int) -> Tensor:
        """Standard normal numbers that depend on the stream and the purpose, and on no device."""
        return normal_numbers(self.seed(purpose), shape, self.data)

    def errors(self, images: Tensor) -> Tensor:
        """‖y − A x‖²/σ², from images (K, d) to (K,)."""
        return (self.operator.forward(images) - self.data).square().sum(1)

    def misfit(self, images: Tensor) -> Tensor:
        """The root mean square of (y − A x)/σ, over the measurements and the K images."""
        return (self.errors(images).mean() / self.operator.count).sqrt()
