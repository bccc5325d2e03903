"""What is worked out once for a prior of one size, and the parts in which its methods get their scans."""

import copy
import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import cast
from weakref import WeakKeyDictionary

import torch

from injflow.core.parts import in_parts, part_size
from injflow.core.posterior import Posterior, concatenate
from injflow.core.settings import ReconstructSettings
from injflow.inference.fixed_size.held_out import HeldOutStatistics, held_out_statistics
from injflow.inference.fixed_size.linear.initial import InitialEstimator
from injflow.inference.fixed_size.variational.search import StoredCodes
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch
from injflow.inference.fixed_size.whitening import Whitener
from injflow.inference.guide import Guide, GuidedPrior
from injflow.model.base import BasePrior
from injflow.model.prior import Prior
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened import WhitenedOperator

# Round numbers that bound memory, not tuned. 2²⁴ drawn pixels are 64 MB in single precision.
_MAX_IMAGES_AT_ONCE = 32
_MAX_DRAWN_PIXELS_AT_ONCE = 2**24
_IMAGES_FOR_A_ROW = 48
"""What one row of a solve holds at most, in images, besides its measurements: chiefly an S of its own."""


class Setup:
    """A prior, and perhaps its guide, with what has been worked out about the operators met so far."""

    def __init__(self, prior: Prior, guide: Guide | None = None) -> None:
        self.prior, self.guide, self.whitener = prior, guide, Whitener(prior)
        with torch.no_grad():
            self.estimator = InitialEstimator(prior)
        self._statistics: WeakKeyDictionary[WhitenedOperator, dict[bool, HeldOutStatistics]] = WeakKeyDictionary()
        self._trying_out = threading.Lock()

    def statistics(self, operator: WhitenedOperator, refined: bool) -> HeldOutStatistics:
        """The try-out of one scan's operator, made once however many threads ask for it, and kept as long as it is."""
        with self._trying_out:
            known = self._statistics.setdefault(operator, {})
            if refined not in known:
                known[refined] = held_out_statistics(self.estimator, operator, refined)
            return known[refined]

    def operators(self, scans: ScanBatch) -> Iterator[WhitenedOperator]:
        """The scans' operators, a stack at a time."""
        whitened, size = self.whitener.parts(scans), self.chunk_size(ReconstructSettings(), scans.y[0].size)
        return (whitened(slice(first, first + size)).batch.operator for first in range(0, len(scans), size))

    @cached_property
    def stored_codes(self) -> StoredCodes:
        return StoredCodes(self.prior)

    @cached_property
    def without_ceiling(self) -> "Setup":
        """For scans of unknown gain. A pixel may be brighter than any that the prior saw, and only 0 stays a bound."""
        other = copy.copy(self)
        other.prior = copy.copy(self.prior)
        other.prior._buffers = dict(self.prior._buffers)
        other.prior.bounds = self.prior.bounds.new_tensor([float(self.prior.bounds[0]), math.inf])
        return other

    def chunk_size(self, settings: ReconstructSettings, measurements: int) -> int:
        """How many scans with that many measurements each are solved together."""
        pixels, rows = math.prod(self.prior.image_shape), settings.draws + 2 * self.prior.flow.latent_dim
        drawn = _MAX_DRAWN_PIXELS_AT_ONCE // (settings.draws * pixels)
        on_cpu = max(1, min(drawn, _MAX_IMAGES_AT_ONCE))
        return part_size(self.prior.device, 4 * rows * (_IMAGES_FOR_A_ROW * pixels + 8 * measurements), on_cpu)


Solve = Callable[[Setup, WhitenedBatch, ReconstructSettings], Posterior]
"""A method, on scans that are already whitened. Simulated scans are made in that form, and enter here."""

_SETUPS: WeakKeyDictionary[BasePrior, Setup] = WeakKeyDictionary()


def setup_for(prior: BasePrior) -> Setup:
    """The set-up of a `Prior` or a `GuidedPrior`. It lasts as long as that object, which must no longer change."""
    if prior not in _SETUPS:
        plain, guide = (prior.prior, prior.guide) if isinstance(prior, GuidedPrior) else (prior, None)
        # A shallow copy shares the weights, and does not keep its own key alive.
        _SETUPS[prior] = Setup(copy.copy(cast(Prior, plain)), guide)
    return _SETUPS[prior]


@torch.no_grad()
def in_chunks(solve: Solve, prior: BasePrior, scans: ScanBatch, settings: ReconstructSettings) -> Posterior:
    """Whiten and `solve` a part of the scans at a time, and add the naive reconstruction and any estimated gain."""
    setup = setup_for(prior) if scans.gain is not None else setup_for(prior).without_ceiling
    whitened = setup.whitener.parts(scans, settings.seed)

    def part(rows: slice) -> Posterior:
        own = whitened(rows)
        naive = own.batch.operator.unwhitened.naive(own.y)
        return replace(solve(setup, own.batch, settings), naive=naive, gain=own.gain)

    size = setup.chunk_size(settings, scans.y[0].size)
    return concatenate(in_parts(part, len(scans), size, setup.prior.device, scans.operator.threaded))
