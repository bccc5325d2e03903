"""Scans in the form that the methods solve: data = A x + noise·N(0, I).

Images are complex (B, P, H, W). The P planes are the colour channels, or the parts of an object that overlap. Axes
before B hold several images for each scan, such as draws.
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import torch
from torch import Tensor

from injflow.core.conjugate_gradients import solve_with_ridge
from injflow.core.noise_table import normal_numbers, normal_rows
from injflow.core.tensors import flat, per_scan
from injflow.physics.operators.base import LinearOperator

MIN_NOISE = 3e-3
"""A floor on the noise, for the solvers' sake, as a share of the response to a white image of unit variance."""
CARTESIAN_STEPS, OTHER_STEPS = 4, 5
"""Conjugate-gradient steps for data consistency. They are those of training, since a prior does worse with more."""


@dataclass(frozen=True, kw_only=True)
class LinearModel:
    """`data` (B, …) is real or complex, and zero where nothing was measured. `noise` (B,) is that of each real number.

    `weights` broadcasts to the data, and is already part of both the `operator` and the data. The images have `shape`
    (P, H, W), and no imaginary part if the model is `real`. `steps` is the default for `solve`, and `spectrum`
    (B, 1, H, W) is its preconditioner, from `conditioning`.
    """

    operator: LinearOperator
    data: Tensor
    weights: Tensor
    noise: Tensor
    shape: tuple[int, ...]
    real: bool
    steps: int = CARTESIAN_STEPS
    spectrum: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        """A x."""
        return self.operator.forward(x)

    def adjoint(self, samples: Tensor) -> Tensor:
        """Aᴴ v, or its real part for a `real` model."""
        return self._real_if_needed(self.operator.adjoint(samples))

    def gram(self, x: Tensor) -> Tensor:
        """AᴴA x."""
        return self._real_if_needed(self.operator.gram(x))

    def perturbed_gram(self, x: Tensor, seeds: Tensor) -> Tensor:
        """A draw of Aᴴ(A x + e) for standard normal e, for each image (…, B, P, H, W) and its seed (…, B)."""
        return self._real_if_needed(self.operator.perturbed_gram(x, self.white_noise(seeds)))

    def solve(self, rhs: Tensor, ridge: Tensor | float, steps: int | None = None) -> Tensor:
        """(AᴴA + ridge)⁻¹ rhs, as far as `steps` of conjugate gradients get. `ridge` is a number or (B, 1)."""
        solution = solve_with_ridge(self.gram, rhs, ridge, steps or self.steps, spectrum=self.spectrum).value
        return solution if self.spectrum is None else self._real_if_needed(solution)

    @cached_property
    def measured(self) -> Tensor:
        """Which entries of `data` are measurements. It broadcasts to `data`."""
        return self.weights > 0

    @cached_property
    def backprojection(self) -> Tensor:
        """Aᴴ data."""
        return self.adjoint(self.data)

    def __getitem__(self, rows: slice) -> Self:
        """The model of some of the scans."""
        if len(self.data) == 1:
            return self
        return replace(
            self,
            operator=self.operator[rows],
            data=self.data[rows],
            weights=self.weights if len(self.weights) == 1 else self.weights[rows],
            noise=self.noise[rows],
            spectrum=None if self.spectrum is None else self.spectrum[rows],
        )

    def weighted(self, factor: Tensor) -> Self:
        """The model with A and `data` multiplied by `factor`, which has their axes. Zero leaves an entry out."""
        factor = factor.to(self.noise)
        operator = self.operator.weighted(factor)
        return replace(self, operator=operator, data=self.data * factor, weights=self.weights * factor)

    def scaled(self, factor: Tensor) -> Self:
        """The same likelihood, with A, the data and the noise multiplied by `factor` (B,)."""
        return self.weighted(per_scan(factor, self.data)).with_noise(self.noise * factor)

    def normalised(self) -> Self:
        """Divided by g, where g² = tr (AᴴA)²/tr AᴴA is 1 for any projection. One ridge then suits every operator."""
        probe = _probe(self.shape, self.real, self.noise.dtype, self.noise.device).expand(len(self.data), -1, -1, -1)
        response = flat(self.gram(probe))
        return self.scaled(((response * flat(probe)).sum(1) / response.square().sum(1)).sqrt())

    def compressed(self, images: Tensor) -> Self:
        """A cheaper model that loses almost nothing for objects like `images`. Its data may have fewer coils."""
        operator, data = self.operator.compressed(self.data, images)
        return self if operator is self.operator else replace(self, operator=operator, data=data)

    def with_noise(self, noise: Tensor) -> Self:
        """The model with another noise level. Cached values are kept, since none of them depends on it."""
        other = copy.copy(self)
        vars(other)["noise"] = noise
        return other

    def white_noise(self, seeds: Tensor) -> Tensor:
        """Standard normal numbers in the shape of the data, unmeasured entries included, for seeds (…, B)."""
        shape = self.data.shape[1:]
        if not self.data.is_complex():
            return normal_rows(seeds, shape.numel(), self.noise).unflatten(-1, shape)
        parts = normal_rows(seeds, 2 * shape.numel(), self.noise)
        return torch.view_as_complex(parts.unflatten(-1, (*shape, 2)))

    def residual_std(self, x: Tensor) -> Tensor:
        """The root mean square of data − A x over the real numbers that were measured, for each image."""
        return (flat(self.forward(x).sub_(self.data)).square_().sum(1) / self.counts).sqrt()

    @cached_property
    def counts(self) -> Tensor:
        """How many real numbers were measured, (B,) or (1,)."""
        return self.measured.flatten(1).sum(1) * (flat(self.data).shape[1] // self.measured[0].numel())

    def _real_if_needed(self, x: Tensor) -> Tensor:
        return x.real.to(x.dtype) if self.real else x


@lru_cache(16)
def _probe(shape: tuple[int, ...], real: bool, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The white image for `normalised`. In CT the gain varies with it, so stored priors depend on this seed."""
    white = normal_numbers(0, (1, *shape, 2), torch.empty(0, dtype=dtype, device=device))
    return torch.complex(white[..., 0], white[..., 1] * (not real))
