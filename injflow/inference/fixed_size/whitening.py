"""From a batch of scans to whitened scans, in the units of a prior of one size."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from injflow.core.arrays import derived_seed, digest
from injflow.core.errors import SizeMismatch
from injflow.core.tensors import matching, per_scan
from injflow.inference.fixed_size.gain import estimate_gains
from injflow.inference.fixed_size.stand_ins import stand_in, typical_noise
from injflow.inference.fixed_size.whitened_batch import WhitenedBatch
from injflow.inference.fixed_size.whitened_operator import WhitenedOperator
from injflow.model.prior import Prior
from injflow.physics.operators.base import LinearOperator
from injflow.physics.scans import ScanBatch
from injflow.physics.specs import OperatorSpec

_OPERATORS_KEPT = 16
"""A round number, not tuned. It bounds memory."""


class Whitener:
    """Whitens scans. Those of one protocol share a cached `WhitenedOperator`, or stand-in, and so its set-up's cost."""

    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        self._units = prior.flow.offset.expand(prior.image_shape), prior.flow.scale
        self._lock = threading.Lock()
        self._cache: OrderedDict[str, WhitenedOperator] = OrderedDict()

    def check_size(self, scans: ScanBatch) -> None:
        if (shape := scans.image_shape) != self._prior.image_shape:
            raise SizeMismatch(shape, self._prior.image_shape)

    @torch.no_grad()
    def parts(self, scans: ScanBatch, seed: int = 0) -> Callable[[slice], tuple[WhitenedBatch, Tensor, Tensor | None]]:
        """A function that whitens some rows of the scans together. It is safe in threads.

        It also returns their y over their gains, and those gains where they had to be estimated.
        """
        self.check_size(scans)
        like = self._prior.flow.scale
        shared = None if scans.operator.image_count else scans.operator.as_stored(like)
        noise_per_scan = scans.noise_std.ndim == scans.y.ndim

        @torch.no_grad()
        def whitened(rows: slice) -> tuple[WhitenedBatch, Tensor, Tensor | None]:
            part = scans.take(rows)
            physics = shared or part.operator.as_stored(like)
            noise = part.noise_std.astype(np.float32)
            y = matching(torch.tensor(part.y), like)
            noise_std = torch.tensor(noise).to(like)
            gain = None
            if y.is_complex():
                y, noise_std = torch.view_as_real(y), noise_std[..., None]
            if scans.gain is None:
                gain = estimate_gains(self._prior, physics, y)
                y, noise_std = (values / per_scan(gain, y) for values in (y, noise_std))
            varies = shared is None or gain is not None or (noise != noise[:1]).any()
            count = len(y) if varies else 1
            operator = WhitenedOperator.of(physics, noise_std[:count], *self._units, count)
            # No stand-in replaces a pattern of noise that all the scans share, or a caller's own masks.
            if (varies or noise_per_scan or noise.size == 1) and (shared or scans.operator.per_image):
                operator = replace(operator, stand_ins=self._stand_ins(operator, part.operator))
            operator = operator if varies else self.shared(operator)
            streams = torch.tensor([derived_seed(str(seed), row[None]) for row in part.y], device=like.device)
            return WhitenedBatch(operator, operator.data(y), streams), y, gain

        return whitened

    def shared(self, operator: WhitenedOperator) -> WhitenedOperator:
        """The operator of one scan, or an equal one that has been met before."""
        key = digest(_identity(operator), operator.weights.cpu().numpy(), str(len(operator.stand_ins)))
        return self._cached(key, lambda: operator)

    def _stand_ins(self, operator: WhitenedOperator, given: OperatorSpec) -> tuple[WhitenedOperator, ...]:
        """Each scan's stand-in. Its noise is uniform, at the geometric mean of the scan's levels, rounded."""
        weights = operator.weights.flatten(1) * operator.white_response[:, None]
        levels = (-weights.where(weights > 0, 1).log().sum(1) / operator.counts).exp().tolist()
        if not given.per_image:
            key = _identity(operator)
            return tuple(self._at_level(key, lambda: operator.physics, level) for level in levels)

        def typical(index: int, level: float) -> WhitenedOperator:
            spec = stand_in(given.take(slice(index, index + 1)))
            key = digest(spec.kind, *spec.parts().values())
            return self._at_level(key, lambda: spec.as_stored(operator.scale), level)

        return tuple(typical(index, level) for index, level in enumerate(levels))

    def _at_level(self, key: str, physics: Callable[[], LinearOperator], level: float) -> WhitenedOperator:
        level = typical_noise(level)
        return self._cached(f"{key} {level}", lambda: WhitenedOperator.at_level(physics(), level, *self._units))

    def _cached(self, key: str, make: Callable[[], WhitenedOperator]) -> WhitenedOperator:
        with self._lock:
            self._cache[key] = operator = self._cache.pop(key, None) or make()
            if len(self._cache) > _OPERATORS_KEPT:
                self._cache.popitem(last=False)
        return operator


def _identity(operator: WhitenedOperator) -> str:
    """A hash of the operator's response to a fixed random image. Its scans must share their physics."""
    return digest(operator.respond(operator.random("identity", 1, operator.pixels)).cpu().numpy())
