"""From a batch of scans to whitened scans, in the units of a prior of one size."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from injflow.core.arrays import derived_seed, digest
from injflow.core.errors import SizeMismatch
from injflow.inference.fixed_size.gain import estimate_gains
from injflow.inference.fixed_size.stand_ins import stand_in, typical_noise
from injflow.model.prior import Prior
from injflow.physics.adapters import for_each_image, members, moved
from injflow.physics.operators import Operator
from injflow.physics.operators.mri_physics import for_channels
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened import WhitenedOperator
from injflow.physics.whitened_batch import WhitenedBatch

if TYPE_CHECKING:
    from deepinv.physics import LinearPhysics

_OPERATORS_KEPT = 16
"""A round number, not tuned. It bounds memory."""


@dataclass(frozen=True)
class Whitened:
    """Some scans, with their y divided by their gains, and those gains where they had to be estimated."""

    batch: WhitenedBatch
    y: Tensor
    gain: Tensor | None


class Whitener:
    """Scans of one protocol share a `WhitenedOperator`, or a stand-in for theirs, and so the cost of its set-up."""

    def __init__(self, prior: Prior) -> None:
        self._prior, self._lock = prior, threading.RLock()
        self._known: OrderedDict[str, WhitenedOperator] = OrderedDict()

    def check_size(self, scans: ScanBatch) -> None:
        """A caller's own deepinv operator states no size, and is checked when it is applied."""
        if (shape := scans.operator.image_shape) and shape != self._prior.image_shape:
            raise SizeMismatch(shape, self._prior.image_shape)

    @torch.no_grad()
    def parts(self, scans: ScanBatch, seed: int = 0) -> Callable[[slice], Whitened]:
        """A function that whitens some rows of the scans together. It is safe in threads."""
        self.check_size(scans)
        like, shape = self._prior.flow.scale, self._prior.image_shape
        all_physics, own = for_channels(moved(scans.physics, like), shape[0]), bool(scans.operator.per_image)
        if not scans.operator.image_shape:
            probe = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0), device="cpu").to(like)
            own = for_each_image(all_physics, torch.tensor(scans.y), probe)[0] is not all_physics
        all_noise = np.asarray(scans.noise_std, np.float32)
        own_noise = all_noise.ndim == scans.y.ndim

        @torch.no_grad()
        def whitened(rows: slice) -> Whitened:
            physics = members(all_physics, rows, len(scans)) if own else all_physics
            values, noise = scans.y[rows], all_noise[rows] if own_noise and len(all_noise) > 1 else all_noise
            if scans.gain is not None and scans.gain != 1:
                values, noise = values / scans.gain, noise / abs(scans.gain)
            y = torch.tensor(values).to(like.device, like.dtype.to_complex() if np.iscomplexobj(values) else like.dtype)
            noise_std, gain = torch.tensor(noise).to(like), None
            if scans.gain is None:
                gain = estimate_gains(self._prior, physics, y, own)
                y, noise_std = (each / gain.view(-1, *[1] * (y.ndim - 1)) for each in (y, noise_std))
            varies = own or gain is not None or (own_noise and (noise != noise[:1]).any())
            if varies:
                operator = self._operator(physics, noise_std, len(y), own)
            else:
                operator = self._operator(physics, noise_std[:1] if own_noise else noise_std)
            # A pattern of noise that all the scans share is kept, and so are a caller's own masks.
            if (varies or own_noise or noise.size == 1) and (scans.operator.image_shape or not own):
                operator.stand_ins = self._stand_ins(operator, scans.operator.take(rows))
            operator = operator if varies else self.shared(operator)
            streams = torch.tensor([derived_seed(str(seed), row[None]) for row in values], device=like.device)
            return Whitened(WhitenedBatch(operator, operator.data(y), streams), y, gain)

        return whitened

    def shared(self, operator: WhitenedOperator) -> WhitenedOperator:
        """The operator of one scan, or an equal one that has been met before."""
        key = digest(_identity(operator), operator.weight.cpu().numpy(), str(len(operator.stand_ins)))
        return self._kept(key, lambda: operator)

    def _stand_ins(self, operator: WhitenedOperator, given: Operator) -> tuple[WhitenedOperator, ...]:
        """Each has even noise, near the geometric mean of its scan's."""
        weights = torch.where(operator.weight > 0, operator.weight * operator.white_response[..., None], 1)
        levels = (-weights.log().sum(-1) / operator.counts).exp().reshape(-1).tolist()
        if not given.per_image:
            key = _identity(operator)
            return tuple(self._with_noise(key, lambda: operator.physics, level) for level in levels)

        def typical(index: int, level: float) -> WhitenedOperator:
            spec, like = stand_in(given.take(slice(index, index + 1))), operator.scale
            return self._with_noise(
                digest(spec.kind, *spec.parts().values()), lambda: moved(spec.physics(like.device), like), level
            )

        return tuple(typical(index, level) for index, level in enumerate(levels))

    def _with_noise(self, key: str, physics: Callable[[], LinearPhysics], level: float) -> WhitenedOperator:
        def make() -> WhitenedOperator:
            noiseless = self._operator(physics(), torch.zeros_like(self._prior.projection_error))
            return self._operator(noiseless.physics, typical_noise(level) * noiseless.white_response)

        return self._kept(f"{key} {typical_noise(level)}", make)

    def _operator(
        self, physics: LinearPhysics, noise_std: Tensor, scans: int = 1, own: bool = False
    ) -> WhitenedOperator:
        flow = self._prior.flow
        return WhitenedOperator(physics, noise_std, flow.offset.expand(flow.image_shape), flow.scale, scans, own)

    def _kept(self, key: str, make: Callable[[], WhitenedOperator]) -> WhitenedOperator:
        with self._lock:
            self._known[key] = operator = self._known.pop(key, None) or make()
            if len(self._known) > _OPERATORS_KEPT:
                self._known.popitem(last=False)
        return operator


def _identity(operator: WhitenedOperator) -> str:
    """Of an operator whose scans share their physics."""
    return digest(operator.respond(operator.random("identity", 1, operator.pixels)).cpu().numpy())
