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
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.inference.fixed_size.whitening import Whitener
from injflow.inference.guide import Guide, GuidedPrior
from injflow.model.base import BasePrior
from injflow.model.prior import Prior
from injflow.physics.scans import ScanBatch

# Round numbers that bound memory, not tuned. 2²⁴ drawn pixels are 64 MB in single precision.
_MAX_IMAGES_AT_ONCE = 32
_MAX_DRAWN_PIXELS_AT_ONCE = 2**24
_IMAGES_FOR_A_ROW = 48
"""The most memory that one row of a solve takes, in images, besides its measurements. Most is for its covariance S."""


class Setup:
    """A prior, and perhaps its guide, with what has been worked out about the operators met so far."""

    def __init__(self, prior: Prior, guide: Guide | None = None) -> None:
        self.prior = prior
        self.guide = guide
        self.whitener = Whitener(prior)
        with torch.no_grad():
            self.estimator = InitialEstimator(prior)
        self._statistics: WeakKeyDictionary[WhitenedOperator, dict[bool, HeldOutStatistics]] = WeakKeyDictionary()
        self._statistics_lock = threading.Lock()

    def statistics(self, operator: WhitenedOperator, refined: bool) -> HeldOutStatistics:
        """`held_out_statistics` for one scan's operator. They are cached while it lives, and shared between threads."""
        with self._statistics_lock:
            known = self._statistics.setdefault(operator, {})
            if refined not in known:
                known[refined] = held_out_statistics(self.estimator, operator, refined)
            return known[refined]

    def operators(self, scans: ScanBatch) -> Iterator[WhitenedOperator]:
        """The scans' operators, a stack at a time."""
        whitened = self.whitener.parts(scans)
        size = self.chunk_size(ReconstructSettings(), scans.y[0].size)
        return (whitened(slice(first, first + size))[0].operator for first in range(0, len(scans), size))

    @cached_property
    def stored_codes(self) -> StoredCodes:
        return StoredCodes(self.prior)

    @cached_property
    def without_ceiling(self) -> "Setup":
        """A copy whose prior has no upper bound on pixels, since a scan of unknown gain may be brighter than any."""
        unbounded = copy.copy(self)
        unbounded.prior = copy.copy(self.prior)
        unbounded.prior._buffers = dict(self.prior._buffers)
        unbounded.prior.bounds = self.prior.bounds.new_tensor([float(self.prior.bounds[0]), math.inf])
        return unbounded

    def chunk_size(self, settings: ReconstructSettings, measurements: int) -> int:
        """How many scans with that many measurements each are solved together."""
        pixels = math.prod(self.prior.image_shape)
        rows = settings.draws + 2 * self.prior.flow.latent_dim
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
    whiten = setup.whitener.parts(scans, settings.seed)

    def solve_part(rows: slice) -> Posterior:
        batch, y, gain = whiten(rows)
        return replace(solve(setup, batch, settings), naive=batch.operator.physics.naive(y), gain=gain)

    size = setup.chunk_size(settings, scans.y[0].size)
    return concatenate(in_parts(solve_part, len(scans), size, setup.prior.device, scans.operator.threaded))
