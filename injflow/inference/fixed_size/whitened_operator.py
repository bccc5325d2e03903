"""A weighted `LinearOperator` as the matrix that a prior of one size works with, and the structure of its AᵀA."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any

import torch
from torch import Tensor

from injflow.core.arrays import Shape, derived_seed
from injflow.core.batching import batch_size
from injflow.core.noise_table import normal_numbers, normal_rows
from injflow.core.product import Product
from injflow.core.tensors import flat
from injflow.inference.cross_validation import SHARE_LEFT_OUT
from injflow.inference.fixed_size.lines import Lines, line_blocks, separate_axis
from injflow.physics.noise_weights import noise_weights
from injflow.physics.operators.base import LinearOperator, stack
from injflow.physics.protocol import Protocol

_PROBES = 64
"""Random probes of diag(AᵀA). It only preconditions, so a rough estimate serves. Not tuned."""
_PROBES_AT_ONCE = 8
"""It bounds memory. A round number, not tuned."""
_ROUNDING = 1e-5
"""The relative error, about 100 times single precision's, within which AᵀA counts as a convolution."""
_FOR_EACH_SCAN = ("weights", "white_response", "signal_to_noise")
"""The tensors whose first axis is the scan."""


def normal_draws(seed: int | Tensor, count: int, size: int, like: Tensor) -> Tensor:
    """`count` standard normal rows for one seed, or, made on the device, for each of the seeds (B,) in turn."""
    if isinstance(seed, int):
        return normal_numbers(seed, (count, size), like)
    return normal_rows(seed[:, None] + torch.arange(count, device=seed.device), size, like).flatten(0, 1)


@dataclass(frozen=True, eq=False)
class _Scaled(LinearOperator):
    """Each channel times its `scale` (C, 1, 1), and `flipped` from left to right if so. It is its own adjoint."""

    scale: Tensor
    flipped: bool

    def forward(self, x: Tensor) -> Tensor:
        return (x.flip(-1) if self.flipped else x) * self.scale

    def adjoint(self, y: Tensor) -> Tensor:
        return self.forward(y)


@dataclass(frozen=True, eq=False)
class WhitenedOperator:
    """The forward operator in the form data = A x + N(0, I), for standardised and flattened images x (K, d).

    The image in its own units is `offset` + `scale`·x, and `offset` has its full shape. For the scanner's `physics` A₀,
    between real images and real y, A = diag(1/σ) A₀ diag(scale) and data = (y − A₀ offset)/σ, as rows (K, M). So
    nothing else depends on units, noise or masks. In the formulas of inference and training, A is this operator.

    `weights` 1/σ, `white_response` and `signal_to_noise` are those of `noise_weights`, were x white noise of unit
    variance. They have a row for each of B `scans`. One row serves any number of scans. With more, the operator is a
    stack, whose images are (B·K, d), with each scan's K together.
    """

    physics: LinearOperator
    offset: Tensor
    scale: Tensor
    weights: Tensor
    white_response: Tensor
    signal_to_noise: Tensor
    flipped: bool = False
    stand_ins: tuple[WhitenedOperator, ...] = ()
    """If given, a typical operator for each scan, whose statistics are used in place of those of its own."""

    @classmethod
    def of(
        cls, physics: LinearOperator, noise_std: Tensor, offset: Tensor, scale: Tensor, scans: int = 1
    ) -> WhitenedOperator:
        """For a `noise_std` that broadcasts to the y of so many `scans`."""
        return cls(physics, offset, scale, *noise_weights(physics, noise_std, scale.expand_as(offset), scans))

    @classmethod
    def at_level(cls, physics: LinearOperator, level: float, offset: Tensor, scale: Tensor) -> WhitenedOperator:
        """For uniform noise that is `level` times the `white_response`."""
        response = cls.of(physics, scale.new_zeros(()), offset, scale).white_response
        return cls.of(physics, level * response[0], offset, scale)

    @staticmethod
    def stack(singles: Sequence[WhitenedOperator]) -> WhitenedOperator:
        """Operators of one kind and size, as one. Where they are all the same, that one serves every scan."""
        if all(single is singles[0] for single in singles):
            return singles[0]
        rows: dict[str, Any] = {name: torch.cat([getattr(each, name) for each in singles]) for name in _FOR_EACH_SCAN}
        stand_ins = tuple((single.stand_ins or (single,))[0] for single in singles)
        return replace(singles[0], physics=stack([single.physics for single in singles]), stand_ins=stand_ins, **rows)

    def __getitem__(self, scans: slice | Tensor) -> WhitenedOperator:
        """The operator of some of a stack's scans. A single operator serves any scans, and is returned as it is."""
        if self.scans == 1 or (isinstance(scans, slice) and scans == slice(None)):
            return self
        rows = {name: getattr(self, name)[scans] for name in ("physics", *_FOR_EACH_SCAN)}
        if self.stand_ins:
            chosen = range(self.scans)[scans] if isinstance(scans, slice) else scans.tolist()
            rows["stand_ins"] = tuple(self.stand_ins[index] for index in chosen)
        part = replace(self, **rows)
        # The solvers take a part at each call, so what is costly and already known is handed down.
        for name in vars(self).keys() & {"_operator", "spectrum", "gram_diagonal"}:
            vars(part)[name] = None if vars(self)[name] is None else vars(self)[name][scans]
        return part

    @property
    def scans(self) -> int:
        return len(self.weights)

    @property
    def shape(self) -> Shape:
        return tuple(self.offset.shape)

    @property
    def pixels(self) -> int:
        """d."""
        return self.offset.numel()

    @property
    def samples(self) -> int:
        """M, which includes the entries that were not measured."""
        return self.weights.shape[1:].numel()

    @cached_property
    def counts(self) -> Tensor:
        """How many entries were measured, (B,). The others have no weight."""
        return (self.weights > 0).flatten(1).sum(1)

    @cached_property
    def batch_size(self) -> int:
        return max(batch_size(self.shape, self.offset.device), self.physics.least_batch)

    @property
    def singles(self) -> list[WhitenedOperator]:
        """The operator of each of a stack's scans."""
        return self._singles if self.scans > 1 else [self]

    def protocol(self) -> Protocol:
        """The scans' operators and noise, as a guide or a calibration knows them."""
        return Protocol.of(self.physics, 1 / self.weights, self.scale.expand(self.shape), self.scans)

    def with_noise(self, factor: float) -> WhitenedOperator:
        """The same operator, with `factor` times the noise."""
        return replace(self, weights=self.weights / factor, signal_to_noise=self.signal_to_noise / factor**2)

    @cached_property
    def mirrored(self) -> WhitenedOperator:
        """The operator that takes the same data from each image's left-right mirror image."""
        return replace(self, flipped=not self.flipped)

    @cached_property
    def thinned(self) -> WhitenedOperator:
        """The same operator, with no weight on a fixed random share of its measurements."""
        kept = self.random("thinned", *self.weights.shape[1:]) > NormalDist().inv_cdf(SHARE_LEFT_OUT)
        return replace(self, weights=self.weights * kept)

    def flip(self, images: Tensor) -> Tensor:
        """The left-right mirror image of each row (K, d)."""
        return images.reshape(-1, *self.shape).flip(-1).flatten(1)

    def random(self, purpose: str, *shape: int) -> Tensor:
        """Standard normal numbers that depend on the purpose alone."""
        return normal_numbers(derived_seed(purpose), shape, self.scale)

    def data(self, y: Tensor) -> Tensor:
        """(y − A₀ offset)/σ, from measurements as the scanner's operator gives them to rows (B, M)."""
        return (flat(y) - flat(self.physics.forward(self.offset[None]))) * flat(self.weights)

    def respond(self, images: Tensor) -> Tensor:
        """A₀(scale·x), from (K, d) to (K, M): the measurements before they are divided by σ. The scans share A₀."""
        return flat((self.physics @ _Scaled(self.scale, self.flipped)).forward(images.reshape(-1, *self.shape)))

    def forward(self, images: Tensor) -> Tensor:
        """A x, from (K, d) to (K, M)."""
        return self._on_rows(self._operator.forward, images, self.shape)

    def adjoint(self, measurements: Tensor) -> Tensor:
        """Aᵀ v, from (K, M) to (K, d)."""
        return self._on_rows(self._operator.adjoint, measurements, self.weights.shape[1:])

    def gram(self, images: Tensor) -> Tensor:
        """AᵀA x, from (K, d) to (K, d)."""
        return self._gram(images) if self.spectrum is None else self.filtered(images, self.spectrum)

    def simulate(self, images: Tensor, seed: int) -> Tensor:
        """A x + N(0, I) on the measured entries, from (K, d) to (K, M). A stack takes one image for each scan."""
        clean = self.forward(images)
        return clean + normal_numbers(seed, clean.shape, clean) * (flat(self.weights) > 0)

    def adjoint_noise(self, seed: int | Tensor, count: int) -> Tensor:
        """`count` draws of Aᵀe for standard normal e: for one seed, or for each of the scans' seeds (B,) in turn."""
        white = normal_draws(seed, count, self.samples if self.spectrum is None else self.pixels, self.scale)
        return self.adjoint(white) if self.spectrum is None else self.filtered(white, self.spectrum.sqrt())

    def filtered(self, images: Tensor, spectrum: Tensor) -> Tensor:
        """The circular convolution of rows (K, d) whose eigenvalues are `spectrum`."""
        transformed = torch.fft.rfft2(images.reshape(-1, *self.shape))
        torch.view_as_real(transformed).unflatten(0, (self.scans, -1)).mul_(spectrum[:, None])
        return torch.fft.irfft2(transformed, self.shape[1:]).flatten(1)

    @cached_property
    def spectrum(self) -> Tensor | None:
        """The eigenvalues of AᵀA where it is a circular convolution, as for one MRI coil. It is then far cheaper.

        Each is given twice along the last axis, for a real and an imaginary part.
        """
        impulse = self.scale.new_zeros(self.scans, *self.shape)
        impulse[..., 0, 0] = 1
        values = torch.fft.rfft2(self._gram(impulse.flatten(1)).view_as(impulse)).real
        values = torch.where(values > _ROUNDING / 10 * values.amax((1, 2, 3), keepdim=True), values, 0)
        spectrum = torch.stack([values, values], -1)
        probe = self.random("spectrum", 1, self.pixels).repeat(self.scans, 1)
        expected = self._gram(probe)
        fits = (self.filtered(probe, spectrum) - expected).norm(dim=1) < _ROUNDING * expected.norm(dim=1)
        return spectrum if fits.all() else None

    @cached_property
    def line_axis(self) -> int | None:
        """The axis that numbers the image's lines, if AᵀA acts on each of them apart."""
        return separate_axis(self)

    @cached_property
    def lines(self) -> Lines:
        """AᵀA line by line, for an operator with a `line_axis`."""
        assert self.line_axis is not None
        return line_blocks(self, self.line_axis)

    @cached_property
    def gram_diagonal(self) -> Tensor:
        """diag(AᵀA): exact for a convolution or a mask, and otherwise an estimate that is never negative."""
        if self.spectrum is not None:
            kernel = torch.fft.irfft2(torch.complex(self.spectrum[..., 0], 0 * self.spectrum[..., 0]), self.shape[1:])
            return kernel[..., :1, :1].expand_as(kernel).flatten(-3)
        batches = range(_PROBES // _PROBES_AT_ONCE)
        shape = _PROBES_AT_ONCE, self.samples
        probes = (self.random(f"diagonal {number}", *shape).sign().repeat(self.scans, 1) for number in batches)
        squares = [self.adjoint(probe).square().unflatten(0, (self.scans, -1)).mean(1) for probe in probes]
        return torch.stack(squares).mean(0)

    @cached_property
    def _operator(self) -> LinearOperator:
        """A. The weights take the largest scale, which frees them of units, so single precision holds their square."""
        largest = self.scale.max()
        return self.physics.weighted(largest * self.weights) @ _Scaled(self.scale / largest, self.flipped)

    @cached_property
    def _singles(self) -> list[WhitenedOperator]:
        return [self[index : index + 1] for index in range(self.scans)]

    def _gram(self, images: Tensor) -> Tensor:
        product = partial(self._on_rows, self._operator.gram, shape=self.shape)
        return Product.apply(images, product, product)

    def _on_rows(self, method: Callable[[Tensor], Tensor], rows: Tensor, shape: Shape) -> Tensor:
        """A method of a `LinearOperator`, which takes (K, B, *shape), from rows (B·K, …) to rows."""
        if self.scans == 1:
            return flat(method(rows.reshape(-1, *shape)))
        by_draw = rows.reshape(self.scans, -1, *shape).transpose(0, 1)
        return flat(method(by_draw).transpose(0, 1).flatten(0, 1))
