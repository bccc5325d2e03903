"""From a user's measurements and operator to scans in the prior's units."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from injflow.core.arrays import Shape, derived_seed, digest
from injflow.inference.fixed_size.gain import estimate_gain, usual_brightness
from injflow.model.prior import Prior
from injflow.physics.adapters import for_each_image, moved
from injflow.physics.operators.mri import for_channels
from injflow.physics.whitened import WhitenedOperator
from injflow.physics.whitened_scan import WhitenedScan

_OPERATORS_KEPT = 8


@dataclass(frozen=True)
class Problem:
    """y = gain·A x + noise for B images. `noise_std` has y's shape. The gain is 1, unless it is unknown."""

    y: Tensor
    noise_std: Tensor
    physics: LinearPhysics
    unknown_gain: bool = False

    def rows(self, shape: Shape, like: Tensor) -> Iterator[tuple[Tensor, Tensor, LinearPhysics]]:
        """Each image's y, noise level and operator, on the device of `like` and at its precision."""
        probe = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0), device="cpu").to(like)
        operators = for_each_image(for_channels(moved(self.physics, probe), shape[0]), self.y, probe)
        for y, noise_std, physics in zip(self.y.split(1), self.noise_std.split(1), operators, strict=True):
            yield (
                y.to(like.device, like.dtype.to_complex() if y.is_complex() else like.dtype),
                noise_std.to(like),
                physics,
            )


@dataclass(frozen=True)
class Arrival:
    """One image's measurements, already divided by their gain."""

    y: Tensor
    operator: WhitenedOperator
    gain: Tensor | None = None

    def scan(self, seed: int) -> WhitenedScan:
        return WhitenedScan(self.operator, self.operator.data(self.y)[0], derived_seed(str(seed), self.y.cpu().numpy()))


class Intake:
    """Scans with the same operator and noise get the same operator, so that what it costs to set up is shared."""

    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        self._known: OrderedDict[str, WhitenedOperator] = OrderedDict()

    @torch.no_grad()
    def arrivals(self, problem: Problem) -> Iterator[Arrival]:
        prior, last = self._prior, None
        for y, noise_std, physics in problem.rows(prior.image_shape, prior.flow.scale):
            fresh, gain = last is None or physics is not last[0], None
            if problem.unknown_gain:
                if fresh:
                    usual = usual_brightness(prior, physics)
                gain = estimate_gain(physics, y, usual)
                y, noise_std = y / gain, noise_std / gain
            if last is None or fresh or not torch.equal(noise_std, last[1]):
                last, operator = (physics, noise_std), self._instrument(physics, noise_std)
            yield Arrival(y, operator, gain)

    def operators(self, problem: Problem) -> Iterator[WhitenedOperator]:
        """The operator of each run of images that share one."""
        return (operator for operator, _ in groupby(arrival.operator for arrival in self.arrivals(problem)))

    def _instrument(self, physics: LinearPhysics, noise_std: Tensor) -> WhitenedOperator:
        flow = self._prior.flow
        new = WhitenedOperator(physics, noise_std, flow.offset.expand(flow.image_shape), flow.scale)
        key = digest(new.respond(new.random("identity", 1, new.pixels)).cpu().numpy(), new.weight.cpu().numpy())
        self._known[key] = operator = self._known.pop(key, new)
        if len(self._known) > _OPERATORS_KEPT:
            self._known.popitem(last=False)
        return operator
