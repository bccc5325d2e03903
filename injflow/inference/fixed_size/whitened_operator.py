"""An operator with its noise level, on the standardised and flattened images of a prior of one size."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from statistics import NormalDist

import torch
from torch import Tensor

from injflow.core.arrays import derived_seed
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
_FOR_EACH_SCAN = ("weight", "counts", "white_response", "signal_to_noise", "_offset_response")
"""A stack's tensors whose first axis is the scan."""
_DERIVED = ("spectrum", "gram_diagonal", "line_axis", "lines", "mirrored", "thinned", "_weighted", "_singles")
"""The cached properties, which a copy with other weights must drop."""


def normal_draws(seed: int | Tensor, count: int, size: int, like: Tensor) -> Tensor:
    """`count` standard normal rows for one seed, or, made on the device, for each of the seeds (B,) in turn."""
    if isinstance(seed, int):
        return normal_numbers(seed, (count, size), like)
    return normal_rows(seed[:, None] + torch.arange(count, device=seed.device), size, like).flatten(0, 1)


class WhitenedOperator:
    """The forward operator in the form data = A x + N(0, I), for standardised and flattened images x (K, d).

    For the scanner's operator A₀ and noise level σ, A = diag(1/σ) A₀ diag(scale) and data = (y − A₀ offset)/σ, as real
    rows (K, M). Entries that were not measured have zero weight, and `counts` is the number of the others. So nothing
    else depends on units, noise or masks. In the formulas of inference and training, A is this operator.
    `white_response` and `signal_to_noise` are those of `noise_weights`, were x white noise of unit variance.

    A stack holds the operators of B `scans`. Its rows are then (B·K, …), with each scan's K together, and `weight`,
    `counts`, `white_response`, `signal_to_noise`, `spectrum` and `gram_diagonal` gain a first axis of B.
    """

    def __init__(
        self, unwhitened: LinearOperator, noise_std: Tensor, offset: Tensor, scale: Tensor, scans: int = 1
    ) -> None:
        """`unwhitened` is A₀, between real images and real y. `noise_std` broadcasts to the y of so many `scans`.

        The image in its own units is `offset` + `scale`·x. `offset` has the image's full shape.
        """
        self.unwhitened = unwhitened
        self.shape = tuple(offset.shape)
        self.pixels = offset.numel()
        self.scale = scale
        self.scans = scans
        self._flipped = False
        self.batch_size = max(batch_size(self.shape, offset.device), unwhitened.least_batch)
        self.stand_ins: tuple[WhitenedOperator, ...] = ()
        """If given, a typical operator for each scan, whose statistics are used in place of those of its own."""
        offset_response = unwhitened.forward(offset[None])
        self._offset_response = offset_response.expand(scans, *offset_response.shape[1:])
        weights = noise_weights(unwhitened, noise_std, scale.expand(self.shape), scans)
        self.weight, self.white_response, self.signal_to_noise = (each.squeeze(0) for each in weights)
        self.counts = (self.weight > 0).sum(-1)

    @staticmethod
    def stack(singles: Sequence[WhitenedOperator]) -> WhitenedOperator:
        """Operators of one kind and size, as one. Where they are all the same, that one serves every scan."""
        if all(single is singles[0] for single in singles):
            return singles[0]
        other = singles[0]._copy()
        for name in _FOR_EACH_SCAN:
            join = torch.cat if name == "_offset_response" else torch.stack
            setattr(other, name, join([vars(single)[name] for single in singles]))
        other.scans = len(singles)
        other.unwhitened = stack([single.unwhitened for single in singles])
        other.stand_ins = tuple((single.stand_ins or (single,))[0] for single in singles)
        return other

    def __getitem__(self, scans: slice | Tensor) -> WhitenedOperator:
        """The operator of some of a stack's scans. A single operator serves any scans, and is returned as it is."""
        if self.scans == 1 or (isinstance(scans, slice) and scans == slice(None)):
            return self
        other = self._copy()
        other.scans = len(self._offset_response[scans])
        for name in (*_FOR_EACH_SCAN, "spectrum", "gram_diagonal"):
            if name in vars(self):
                part = None if vars(self)[name] is None else vars(self)[name][scans]
                setattr(other, name, part if part is None or name == "_offset_response" else part.squeeze(0))
        other.unwhitened = self.unwhitened[scans]
        if self.stand_ins:
            chosen = range(self.scans)[scans] if isinstance(scans, slice) else scans.tolist()
            other.stand_ins = tuple(self.stand_ins[index] for index in chosen)
        return other

    @property
    def singles(self) -> list[WhitenedOperator]:
        """The operator of each of a stack's scans."""
        return self._singles if self.scans > 1 else [self]

    def protocol(self) -> Protocol:
        """The scans' operators and noise, as a guide or a calibration knows them."""
        noise_std = 1 / self.weight.view(self._offset_response.shape)
        return Protocol.of(self.unwhitened, noise_std, self.scale.expand(self.shape), self.scans)

    def with_noise(self, factor: float) -> WhitenedOperator:
        """The same operator, with `factor` times the noise."""
        other = self._copy()
        spectrum = self.spectrum
        other.weight = self.weight / factor
        other.signal_to_noise = self.signal_to_noise / factor**2
        other.spectrum = None if spectrum is None else spectrum / factor**2
        other.gram_diagonal = self.gram_diagonal / factor**2
        return other

    @cached_property
    def mirrored(self) -> WhitenedOperator:
        """The operator that takes the same data from each image's left-right mirror image."""
        other = self._copy()
        other._flipped = not self._flipped
        other.gram_diagonal = self.flip(self.gram_diagonal).view_as(self.gram_diagonal)
        return other

    @cached_property
    def thinned(self) -> WhitenedOperator:
        """The same operator, with no weight on a fixed random share of its measurements."""
        kept = self.random("thinned", self.weight.shape[-1]) > NormalDist().inv_cdf(SHARE_LEFT_OUT)
        other = self._copy()
        other.weight = self.weight * kept
        return other

    def flip(self, images: Tensor) -> Tensor:
        """The left-right mirror image of each row (K, d)."""
        return images.reshape(-1, *self.shape).flip(-1).flatten(1)

    def random(self, purpose: str, *shape: int) -> Tensor:
        """Standard normal numbers that depend on the purpose alone."""
        return normal_numbers(derived_seed(purpose), shape, self.scale)

    def data(self, y: Tensor) -> Tensor:
        """(y − A₀ offset)/σ, from measurements as the scanner's operator gives them to rows (B, M)."""
        return (flat(y) - flat(self._offset_response)) * self.weight

    def respond(self, images: Tensor) -> Tensor:
        """A₀(scale·x), from (K, d) to (K, M): the measurements before they are divided by σ."""
        return _by_scans(self.unwhitened.forward, self._images(images) * self.scale, self.unwhitened.scans)

    def forward(self, images: Tensor) -> Tensor:
        """A x, from (K, d) to (K, M)."""
        return self._times_weights(self.respond(images))

    def simulate(self, images: Tensor, seed: int) -> Tensor:
        """A x + N(0, I) on the measured entries, from (K, d) to (K, M). A stack takes one image for each scan."""
        clean = self.forward(images)
        return clean + normal_numbers(seed, clean.shape, clean) * (self.weight > 0)

    def adjoint(self, measurements: Tensor) -> Tensor:
        """Aᵀ v, from (K, M) to (K, d)."""
        weighted = self._times_weights(measurements).view(-1, *self._offset_response.shape[1:])
        images = _by_scans(self.unwhitened.adjoint, weighted, self.unwhitened.scans)
        return self._images(images.view(-1, *self.shape) * self.scale).flatten(1)

    def gram(self, images: Tensor) -> Tensor:
        """AᵀA x, from (K, d) to (K, d)."""
        return self._gram(images) if self.spectrum is None else self.filtered(images, self.spectrum)

    def adjoint_noise(self, seed: int | Tensor, count: int) -> Tensor:
        """`count` draws of Aᵀe for standard normal e: for one seed, or for each of the scans' seeds (B,) in turn."""
        size = self.weight.shape[-1] if self.spectrum is None else self.pixels
        white = normal_draws(seed, count, size, self.scale)
        return self.adjoint(white) if self.spectrum is None else self.filtered(white, self.spectrum.sqrt())

    def filtered(self, images: Tensor, spectrum: Tensor) -> Tensor:
        """The circular convolution of rows (K, d) whose eigenvalues are `spectrum`."""
        transformed = torch.fft.rfft2(images.reshape(-1, *self.shape))
        torch.view_as_real(transformed).unflatten(0, (self.scans, -1)).mul_(spectrum.unsqueeze(-5))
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
        spectrum = torch.stack([values, values], -1).squeeze(0)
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
        shape = _PROBES_AT_ONCE, self.weight.shape[-1]
        probes = (self.random(f"diagonal {number}", *shape).sign().repeat(self.scans, 1) for number in batches)
        squares = [self.adjoint(probe).square().unflatten(0, (self.scans, -1)).mean(1) for probe in probes]
        return torch.stack(squares).mean(0).squeeze(0)

    @cached_property
    def _weighted(self) -> LinearOperator:
        """diag(1/σ) A₀ times the largest scale. That has no units, so that single precision holds its square."""
        return self.unwhitened.weighted(self.scale.max() * self.weight.view(self._offset_response.shape))

    @cached_property
    def _singles(self) -> list[WhitenedOperator]:
        return [self[index : index + 1] for index in range(self.scans)]

    def _images(self, rows: Tensor) -> Tensor:
        """Rows (K, d) as images in the operator's own orientation. This map is its own adjoint."""
        return (self.flip(rows) if self._flipped else rows).reshape(-1, *self.shape)

    def _times_weights(self, measurements: Tensor) -> Tensor:
        return (measurements.unflatten(0, (self.scans, -1)) * self.weight.unsqueeze(-2)).flatten(0, 1)

    def _copy(self) -> WhitenedOperator:
        """A shallow copy, without the values that were derived from the weights."""
        other = copy.copy(self)
        for name in _DERIVED:
            vars(other).pop(name, None)
        return other

    def _gram(self, images: Tensor) -> Tensor:
        relative_scale = self.scale / self.scale.max()

        def product(rows: Tensor) -> Tensor:
            result = _by_scans(self._weighted.gram, self._images(rows) * relative_scale, self.scans)
            return self._images(result.view(-1, *self.shape) * relative_scale).flatten(1)

        return Product.apply(images, product, product)


def _by_scans(function: Callable[[Tensor], Tensor], rows: Tensor, scans: int) -> Tensor:
    """An operator's method, on rows (B·K, …) that have each scan's K together. The result is flattened, (B·K, n)."""
    if scans == 1:
        return flat(function(rows))
    by_draw = rows.unflatten(0, (scans, -1)).transpose(0, 1)
    return flat(function(by_draw).transpose(0, 1).flatten(0, 1))
