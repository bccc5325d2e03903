"""Conjugate gradients: the one loop behind every linear solve, and the rules that stop it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from injflow.core.tensors import flat

_WINDOW = 6
"""Steps over which progress is summed, since a single one can stall. A round number, with no recorded tuning."""
_STEPS_UNWATCHED = 25
"""Asking an accelerator whether a solve is finished makes it wait, so a solve no longer than this never asks."""


@dataclass(frozen=True)
class Solution:
    """`met` (K,) says which rows met their tolerance within the steps. It stays on the device until it is asked for."""

    value: Tensor
    met: Tensor

    @property
    def converged(self) -> bool:
        return bool(self.met.all())


class StoppingRule(Protocol):
    """A row is finished once its `error` is no more than `tolerance`. An object serves one solve."""

    tolerance: Tensor | float

    def error(self, decrease: Tensor, size: Tensor) -> Tensor | None:
        """Called after each step. None passes no judgement.

        `decrease` is how far the step lowered (x − x*)ᵀP(x − x*), and `size` is rᵀM⁻¹r for the residual r = rhs − P x
        and the preconditioner M. Both are (K, 1).
        """


class SmallResidual:
    """Stop each row when rᵀM⁻¹r ≤ `tolerance`, which is a number or (K, 1)."""

    def __init__(self, tolerance: Tensor | float) -> None:
        self.tolerance = tolerance

    def error(self, decrease: Tensor, size: Tensor) -> Tensor:
        return size


class SmallProgress:
    """Stop when the last few steps have lowered (x − x*)ᵀP(x − x*) by no more than `tolerance`.

    For a posterior's precision P, that error is in units of the posterior's own variance. It is averaged over the
    rows, unless they are to be kept `apart`, so that no row's value depends on the others.
    """

    def __init__(self, tolerance: Tensor | float, apart: bool = False) -> None:
        self.tolerance, self._apart, self._steps = tolerance, apart, 0
        self._decreases: deque[Tensor] = deque(maxlen=_WINDOW)

    def error(self, decrease: Tensor, size: Tensor) -> Tensor | None:
        self._steps += 1
        self._decreases.append(decrease)
        if self._steps < _WINDOW or self._steps % 2:
            return None
        progress = torch.stack(list(self._decreases)).sum(0)
        return progress if self._apart else progress.mean()


def conjugate_gradients(
    matrix: Callable[[Tensor], Tensor],
    rhs: Tensor,
    rule: StoppingRule,
    max_steps: int,
    preconditioner: Tensor | Callable[[Tensor], Tensor] | None = None,
) -> Solution:
    """Solve P x = rhs from x = 0, for each row of rhs (K, d).

    `matrix` applies the symmetric positive definite P to such rows. `preconditioner` applies M⁻¹ ≈ P⁻¹, or is
    its diagonal, which broadcasts to rhs.
    """
    precondition = preconditioner.mul if isinstance(preconditioner, Tensor) else preconditioner
    x, residual = torch.zeros_like(rhs), rhs
    direction = rhs if precondition is None else precondition(rhs)
    size = dot(residual, direction)
    active, met = torch.ones_like(size, dtype=torch.bool), torch.zeros_like(size, dtype=torch.bool)
    for step in range(1, max_steps + 1):
        product = matrix(direction)
        length = active * size / dot(direction, product).clamp(min=1e-30)
        x = x.addcmul(length, direction)
        residual = residual.addcmul(length, product, value=-1)
        preconditioned = residual if precondition is None else precondition(residual)
        previous, size = size, dot(residual, preconditioned)
        if (error := rule.error(length * previous, size)) is not None:
            active, met = active & (error > rule.tolerance), met | (error <= rule.tolerance)
        if step == max_steps or ((rhs.is_cpu or step % _STEPS_UNWATCHED == 0) and not active.any()):
            break
        direction = torch.addcmul(preconditioned, size / previous.clamp(min=1e-30), direction)
    return Solution(x, met[..., 0])


def solve_with_ridge(
    gram: Callable[[Tensor], Tensor],
    rhs: Tensor,
    ridge: Tensor | float,
    max_steps: int,
    tolerance: float = 1e-7,
    spectrum: Tensor | None = None,
) -> Solution:
    """(AᴴA + ridge)⁻¹ rhs, for real or complex images (B, …) and a `ridge` that is a number or (B, 1).

    An image is finished once its squared residual is that `tolerance` of the squared right-hand side. A `spectrum`
    (B, 1, H, W) approximates AᴴA for complex images by a circular convolution, which preconditions the solve.
    """

    def images(rows: Tensor) -> Tensor:
        return torch.view_as_complex(rows.view(*rhs.shape, 2)) if rhs.is_complex() else rows.view(rhs.shape)

    def matrix(rows: Tensor) -> Tensor:
        return flat(gram(images(rows))) + ridge * rows

    def deconvolved(rows: Tensor) -> Tensor:
        return flat(torch.fft.ifft2(torch.fft.fft2(images(rows)).mul_(inverse)))

    if spectrum is not None:
        inverse = 1 / (spectrum + (ridge[..., None, None] if isinstance(ridge, Tensor) else ridge))
    rows = flat(rhs).contiguous()
    rule = SmallResidual(tolerance * dot(rows, rows if spectrum is None else deconvolved(rows)))
    solution = conjugate_gradients(matrix, rows, rule, max_steps, None if spectrum is None else deconvolved)
    return Solution(images(solution.value), solution.met)


def joined(parts: list[Solution]) -> Solution:
    """The solutions for consecutive batches of rows, as one."""
    return Solution(torch.cat([part.value for part in parts]), torch.cat([part.met for part in parts]))


def dot(a: Tensor, b: Tensor) -> Tensor:
    """The inner product of each pair of rows, (K, 1)."""
    return (a * b).sum(-1, keepdim=True)
