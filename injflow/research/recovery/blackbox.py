"""The only place that calls the function: it checks the answers and counts the queries."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from injflow.core.errors import InputError, dimensions
from injflow.research.recovery.algebra import Array, extent

BATCH = 8192
# Cancellation inside the network makes its rounding errors larger than its outputs suggest.
ROUNDING_ALLOWANCE = 200
# A copy misses a point when it is off by this much, relative to the size of the function there.
MISS = 1e-8


@dataclass(frozen=True)
class Sample:
    """Inputs (B, n) with the black box's outputs (B, m)."""

    x: Array
    y: Array

    def __add__(self, other: "Sample") -> "Sample":
        return Sample(np.concatenate([self.x, other.x]), np.concatenate([self.y, other.y]))

    def __getitem__(self, index: Array) -> "Sample":
        return Sample(self.x[index], self.y[index])


class BlackBox:
    """The function f from Rⁿ to Rᵐ, on NumPy arrays, with a count of its queries."""

    def __init__(self, f: Callable[[torch.Tensor], torch.Tensor], n: int) -> None:
        self._f = f
        self.n = n
        self.m = 0
        self.queries = 0
        # The largest |f(x)| / (1 + |x|) so far. Tolerances are relative to it, so the outputs' units do not matter.
        self.gain = 1e-100

    def __call__(self, x: Array) -> Array:
        """(..., n) to (..., m)."""
        points = x.reshape(-1, self.n)
        answers = [self._ask(points[start : start + BATCH]) for start in range(0, len(points), BATCH)]
        return (np.concatenate(answers) if answers else np.empty(0)).reshape(*x.shape[:-1], self.m)

    def sample(self, x: Array) -> Sample:
        """The inputs x (B, n) with their outputs."""
        return Sample(x, self(x))

    def rounding(self, x: Array) -> Array:
        """The typical rounding error of f(x)."""
        return np.finfo(np.float64).eps * self.gain * extent(x)

    def is_zero(self, difference: Array, x: Array) -> Array:
        """Whether a difference (..., m) of outputs near x (..., n) is rounding alone."""
        return np.abs(difference).max(axis=-1) <= ROUNDING_ALLOWANCE * self.rounding(x)

    def _ask(self, x: Array) -> Array:
        # Both directions copy, because f may write to its input or reuse its output's memory.
        with torch.no_grad():
            answer = self._f(torch.tensor(x, dtype=torch.float64, device="cpu"))
        self.queries += len(x)
        if not isinstance(answer, torch.Tensor):
            raise InputError(f"f returned a {type(answer).__name__}, not a tensor.\nReturn a float64 torch tensor.")
        if answer.ndim != 2 or len(answer) != len(x) or answer.shape[1] == 0:
            raise InputError(
                f"f returned the shape {dimensions(answer.shape)} for inputs of shape {dimensions(x.shape)}.\n"
                "Return one row of outputs for each input, even where the row holds a single number."
            )
        if self.m not in (0, answer.shape[1]):
            raise InputError(
                f"f changed shape from {self.m} outputs to {answer.shape[1]}.\nReturn the same number on every call."
            )
        if answer.dtype != torch.float64:
            raise InputError(
                f"f returned {answer.dtype}, which is too coarse to locate the boundaries of its linear regions.\n"
                "Compute in float64, for example with network.double()."
            )
        y = answer.detach().cpu().numpy().copy()
        if not np.isfinite(y).all():
            at = np.array2string(x[~np.isfinite(y).all(axis=1)][0], precision=3, threshold=8)
            raise InputError(
                f"f returned {'NaN' if np.isnan(y).any() else 'infinity'} at the input {at}.\n"
                "A ReLU network is finite everywhere: check its weights."
            )
        self.m = y.shape[1]
        self.gain = max(self.gain, float((np.abs(y).max(axis=1) / extent(x)).max()))
        return y
