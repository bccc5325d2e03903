"""`tv`: total variation, by the alternating direction method of multipliers."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from injflow.core.posterior import Posterior
from injflow.core.settings import ReconstructSettings
from injflow.inference.baseline import cross_validated, each_scan
from injflow.inference.linear.conjugate_gradients import SmallResidual, Solution, conjugate_gradients
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened_scan import WhitenedScan

# Round numbers, for images whose mean square is 1. None is tuned.
_WEIGHTS = tuple(2.0**power for power in range(8, -3, -1))
"""λ, whose inverse is the mean size of the gradient under the prior. Each solve starts from the one before."""
_SHRINKAGE = 0.1
"""λ/ρ, by which each round shortens the gradients."""
_STEPS_IN_A_ROUND = 5
_ROUNDS_TO_TRY = 15
_TOLERANCE = 5e-4
"""The root mean square change in a round at which the image has settled."""


def reconstruct(prior: None, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """argmin ‖A x − y‖²/2σ² + λ Σ|∇x|, with λ chosen by cross-validation on each scan. Channels share their edges."""

    def estimate(scan: WhitenedScan, naive: Tensor) -> Solution:
        # The naive image has seen the measurements that are left out, so the trials start from nothing.
        trial = _Admm(torch.zeros_like(naive), scan.operator.shape)
        weight = cross_validated(lambda rest, weight: trial.run(rest, weight, _ROUNDS_TO_TRY).value, scan, _WEIGHTS)
        return _Admm(trial.image, scan.operator.shape).run(scan, weight, settings.solver_steps // _STEPS_IN_A_ROUND)

    return each_scan(estimate, scans, settings)


class _Admm:
    """The image x (1, d) and the scaled multiplier u (2, C, H, W) for the constraint z = ∇x."""

    def __init__(self, image: Tensor, shape: tuple[int, ...]) -> None:
        self.image, self._shape, self._multiplier = image, shape, image.new_zeros(2, *shape)

    def run(self, scan: WhitenedScan, weight: float, rounds: int) -> Solution:
        """z ← shrink(∇x + u), u ← u + ∇x − z, and a few steps towards (AᵀA + ρ∇ᵀ∇) x = Aᵀy + ρ∇ᵀ(z − u)."""
        penalty, backprojection = weight / _SHRINKAGE, scan.operator.adjoint(scan.data[None])

        def matrix(x: Tensor) -> Tensor:
            return scan.operator.normal(x) + penalty * _gradient_transposed(self._gradient(x))

        for _ in range(rounds):
            wanted = self._gradient(self.image) + self._multiplier
            edges = wanted * (1 - _SHRINKAGE / wanted.square().sum((0, 1)).sqrt().clamp(min=_SHRINKAGE))
            self._multiplier = wanted - edges
            rhs = backprojection + penalty * _gradient_transposed(edges - self._multiplier) - matrix(self.image)
            change = conjugate_gradients(matrix, rhs, SmallResidual(0.0), _STEPS_IN_A_ROUND).value
            self.image = self.image + change
            if change.square().mean() < _TOLERANCE**2:
                return Solution(self.image, True)
        return Solution(self.image, False)

    def _gradient(self, x: Tensor) -> Tensor:
        """Forward differences down and across, which are zero on the last row and column."""
        image = x.view(self._shape)
        return torch.stack([pad(image.diff(dim=1), (0, 0, 0, 1)), pad(image.diff(dim=2), (0, 1))])


def _gradient_transposed(gradient: Tensor) -> Tensor:
    down, across = pad(gradient[0, :, :-1], (0, 0, 1, 1)), pad(gradient[1, :, :, :-1], (1, 1))
    return -(down.diff(dim=1) + across.diff(dim=2)).reshape(1, -1)
