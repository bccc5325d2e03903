"""From a batch of scans to whitened scans, in the units of a prior of one size."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Whitened:
    """Some scans, with their y divided by their gains, and those gains where they had to be estimated."""

    batch: WhitenedBatch
    y: Tensor
    gain: Tensor | None


class Whitener:
    """Whitens scans. Those of one protocol share a cached `WhitenedOperator`, or stand-in, and so its set-up's cost."""

    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        self._lock = threading.RLock()
        self._cache: OrderedDict[str, WhitenedOperator] = OrderedDict()

    def check_size(self, scans: ScanBatch) -> None:
        if (shape := scans.image_shape) != self._prior.image_shape:
            raise SizeMismatch(shape, self._prior.image_shape)

    @torch.no_grad()
    def parts(self, scans: ScanBatch, seed: int = 0) -> Callable[[slice], Whitened]:
        """A function that whitens some rows of the scans together. It is safe in threads."""
        self.check_size(scans)
        like = self._prior.flow.scale
        shared = None if scans.operator.image_count else scans.operator.as_stored(like)
        noise_per_scan = scans.noise_std.ndim == scans.y.ndim

        @torch.no_grad()
        def whitened(rows: slice) -> Whitened:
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
            operator = self._operator(physics, noise_std, len(y)) if varies else self._operator(physics, noise_std[:1])
            # No stand-in replaces a pattern of noise that all the scans share, or a caller's own masks.
            if (varies or noise_per_scan or noise.size == 1) and (shared or scans.operator.per_image):
                operator.stand_ins = self._stand_ins(operator, part.operator)
            operator = operator if varies else self.shared(operator)
            streams = torch.tensor([derived_seed(str(seed), row[None]) for row in part.y], device=like.device)
            return Whitened(WhitenedBatch(operator, operator.data(y), streams), y, gain)

        return whitened

    def shared(self, operator: WhitenedOperator) -> WhitenedOperator:
        """The operator of one scan, or an equal one that has been met before."""
        key = digest(_identity(operator), operator.weight.cpu().numpy(), str(len(operator.stand_ins)))
        return self._cached(key, lambda: operator)

    def _stand_ins(self, operator: WhitenedOperator, given: OperatorSpec) -> tuple[WhitenedOperator, ...]:
        """Each scan's stand-in. Its noise is uniform, at the geometric mean of the scan's levels, rounded."""
        weights = torch.where(operator.weight > 0, operator.weight * operator.white_response[..., None], 1)
        levels = (-weights.log().sum(-1) / operator.counts).exp().reshape(-1).tolist()
        if not given.per_image:
            key = _identity(operator)
            return tuple(self._with_noise(key, lambda: operator.unwhitened, level) for level in levels)

        def typical(index: int, level: float) -> WhitenedOperator:
            spec = stand_in(given.take(slice(index, index + 1)))
            key = digest(spec.kind, *spec.parts().values())
            return self._with_noise(key, lambda: spec.as_stored(operator.scale), level)

        return tuple(typical(index, level) for index, level in enumerate(levels))

    def _with_noise(self, key: str, physics: Callable[[], LinearOperator], level: float) -> WhitenedOperator:
        def make() -> WhitenedOperator:
            noiseless = self._operator(physics(), torch.zeros_like(self._prior.projection_error))
            return self._operator(noiseless.unwhitened, typical_noise(level) * noiseless.white_response)

        return self._cached(f"{key} {typical_noise(level)}", make)

    def _operator(self, physics: LinearOperator, noise_std: Tensor, scans: int = 1) -> WhitenedOperator:
        flow = self._prior.flow
        return WhitenedOperator(physics, noise_std, flow.offset.expand(flow.image_shape), flow.scale, scans)

    def _cached(self, key: str, make: Callable[[], WhitenedOperator]) -> WhitenedOperator:
        with self._lock:
            self._cache[key] = operator = self._cache.pop(key, None) or make()
            if len(self._cache) > _OPERATORS_KEPT:
                self._cache.popitem(last=False)
        return operator


def _identity(operator: WhitenedOperator) -> str:
    """A hash of the operator's response to a fixed random image. Its scans must share their physics."""
    return digest(operator.respond(operator.random("identity", 1, operator.pixels)).cpu().numpy())
