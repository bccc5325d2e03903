"""Batches of patches and operators, whose Python does not grow with their size on an accelerator."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor

_FRESH = 8
"""New things in an accelerator's batch. Making them is then a small part of a step's operations. Not tuned."""
_KEPT_BATCHES = 2
_MOST_KINDS = 64
"""These two bound the memory. Images of one size need fewer kinds, and only small ones of mixed sizes need more."""


class Pool:
    """Makes things one at a time on `device`, and stacks them.

    On a CPU every thing in a batch is new. An accelerator spends as long on starting each small operation as on a
    whole batch's arithmetic. So it makes only a few, and picks the batch at random from the latest of their kind.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._kept: dict[Hashable, list[Tensor]] = {}

    def batch(self, kind: Hashable, make: Callable[[], Sequence[Tensor]], count: int) -> list[Tensor]:
        """Each of the tensors that `make` gives, as (count, …). Calls with one `kind` must make the same things.

        Within `make`, torch creates tensors on the pool's device.
        """
        on_cpu = self.device.type == "cpu"
        fresh = count if on_cpu else min(count, _FRESH)
        with nullcontext() if on_cpu else self.device:
            made = [make() for _ in range(fresh)]
        parts = [torch.stack(each) for each in zip(*made, strict=True)]
        if fresh == count:
            return parts
        if older := self._kept.pop(kind, None):
            parts = [torch.cat([new, old[: _KEPT_BATCHES * count]]) for new, old in zip(parts, older, strict=True)]
        self._kept[kind] = parts
        if len(self._kept) > _MOST_KINDS:
            del self._kept[next(iter(self._kept))]
        rows = torch.randint(len(parts[0]), (count,), device=self.device)
        return [part.index_select(0, rows) for part in parts]
