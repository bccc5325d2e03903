"""What is worked out once for a prior of one size, and the loop that feeds its methods a few scans at a time."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import islice
from typing import cast
from weakref import WeakKeyDictionary

import torch

from injflow.core.posterior import Posterior, concatenate
from injflow.core.settings import ReconstructSettings
from injflow.inference.fixed_size.held_out import HeldOutStatistics, held_out_statistics
from injflow.inference.fixed_size.whitening import Whitener
from injflow.inference.guide import Guide, GuidedPrior
from injflow.inference.linear.initial import InitialEstimator
from injflow.inference.variational.search import StoredCodes
from injflow.model.base import BasePrior
from injflow.model.prior import Prior
from injflow.physics.adapters import naive_reconstruction
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened import WhitenedOperator
from injflow.physics.whitened_scan import WhitenedScan

# Round numbers that bound memory, not tuned. 2²⁴ drawn pixels are 64 MB in single precision.
_MAX_IMAGES_AT_ONCE = 32
_MAX_DRAWN_PIXELS_AT_ONCE = 2**24
_OPERATORS_KEPT = 64


class Setup:
    """A prior, and perhaps its guide, with what has been worked out about the operators met so far."""

    def __init__(self, prior: Prior, guide: Guide | None = None) -> None:
        self.prior, self.guide, self.whitener = prior, guide, Whitener(prior)
        with torch.no_grad():
            self.estimator = InitialEstimator(prior)
        self.statistics: Callable[[WhitenedOperator, bool], HeldOutStatistics] = lru_cache(_OPERATORS_KEPT)(
            partial(held_out_statistics, self.estimator)
        )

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

    def chunk_size(self, settings: ReconstructSettings) -> int:
        """How many scans are solved together."""
        size = _MAX_DRAWN_PIXELS_AT_ONCE // (settings.draws * math.prod(self.prior.image_shape))
        return min(max(size, 1), _MAX_IMAGES_AT_ONCE)


Solve = Callable[[Setup, list[WhitenedScan], ReconstructSettings], Posterior]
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
    """Whiten the scans, `solve` a chunk at a time, and add the naive reconstruction and any estimated gain."""
    setup, parts = setup_for(prior) if scans.gain is not None else setup_for(prior).without_ceiling, []
    remaining = setup.whitener.each(scans)
    while chunk := list(islice(remaining, setup.chunk_size(settings))):
        posterior = solve(setup, [WhitenedScan.of(y, operator, settings.seed) for y, operator, _ in chunk], settings)
        naive = torch.cat([naive_reconstruction(operator.physics, y) for y, operator, _ in chunk])
        gains = [gain for _, _, gain in chunk if gain is not None]
        parts.append(replace(posterior, naive=naive, gain=torch.stack(gains) if gains else None))
    return concatenate(parts)
