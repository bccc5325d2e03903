"""From a batch of scans to whitened scans, in the units of a prior of one size."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import groupby

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from injflow.core.arrays import digest
from injflow.core.errors import SizeMismatch
from injflow.inference.fixed_size.gain import estimate_gain, usual_brightness
from injflow.model.prior import Prior
from injflow.physics.scans import ScanBatch
from injflow.physics.whitened import WhitenedOperator

_OPERATORS_KEPT = 8
"""A round number, not tuned. It bounds the memory that a file with a mask for each image takes."""


class Whitener:
    """Scans with the same operator and noise get the same `WhitenedOperator`, and share the cost of its set-up."""

    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        self._known: OrderedDict[str, WhitenedOperator] = OrderedDict()

    def check_size(self, scans: ScanBatch) -> None:
        """A caller's own deepinv operator states no size, and is checked when it is applied."""
        if (shape := scans.operator.image_shape) and shape != self._prior.image_shape:
            raise SizeMismatch(shape, self._prior.image_shape)

    @torch.no_grad()
    def each(self, scans: ScanBatch) -> Iterator[tuple[Tensor, WhitenedOperator, Tensor | None]]:
        """Each scan's y (1, …) divided by its gain, its operator, and that gain where it had to be estimated."""
        self.check_size(scans)
        prior, last = self._prior, None
        for y, noise_std, physics in scans.each(prior.image_shape, prior.flow.scale):
            fresh, gain = last is None or physics is not last[0], None
            if scans.gain is None:
                if fresh:
                    usual = usual_brightness(prior, physics)
                gain = estimate_gain(physics, y, usual)
                y, noise_std = y / gain, noise_std / gain
            if last is None or fresh or not torch.equal(noise_std, last[1]):
                last, operator = (physics, noise_std), self._operator(physics, noise_std)
            yield y, operator, gain

    def operators(self, scans: ScanBatch) -> Iterator[WhitenedOperator]:
        """The operator of each run of scans that share one."""
        return (operator for operator, _ in groupby(operator for _, operator, _ in self.each(scans)))

    def _operator(self, physics: LinearPhysics, noise_std: Tensor) -> WhitenedOperator:
        flow = self._prior.flow
        new = WhitenedOperator(physics, noise_std, flow.offset.expand(flow.image_shape), flow.scale)
        key = digest(new.respond(new.random("identity", 1, new.pixels)).cpu().numpy(), new.weight.cpu().numpy())
        self._known[key] = operator = self._known.pop(key, new)
        if len(self._known) > _OPERATORS_KEPT:
            self._known.popitem(last=False)
        return operator
