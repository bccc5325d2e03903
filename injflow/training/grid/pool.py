"""Batches of patches and operators, made on an accelerator in a number of operations that no batch size changes."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor

_FRESH = 8
"""New items in an accelerator's batch. Making them is then a small part of a step's operations. Not tuned."""
_KEPT_BATCHES = 2
_MOST_KINDS = 64
"""These two bound the memory. Images of one size need fewer kinds, and only small ones of mixed sizes need more."""


class Pool:
    """Makes items, such as patches or operators, one at a time on `device`, and stacks them into batches.

    On a CPU every item in a batch is new. An accelerator spends as long on launching each small operation as on a
    whole batch's arithmetic. So it makes only a few, and samples the batch from the latest items of their kind.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._kept: dict[Hashable, list[Tensor]] = {}

    def batch(self, kind: Hashable, make: Callable[[], Sequence[Tensor]], count: int) -> list[Tensor]:
        """Each tensor that `make` returns, stacked as (count, …). The items of one `kind` must be interchangeable.

        Within `make`, torch creates tensors on the pool's device.
        """
        on_cpu = self.device.type == "cpu"
        fresh = count if on_cpu else min(count, _FRESH)
        with nullcontext() if on_cpu else self.device:
            made = [make() for _ in range(fresh)]
        parts = [torch.stack(tensors) for tensors in zip(*made, strict=True)]
        if fresh == count:
            return parts
        if older := self._kept.pop(kind, None):
            parts = [torch.cat([new, old[: _KEPT_BATCHES * count]]) for new, old in zip(parts, older, strict=True)]
        self._kept[kind] = parts
        if len(self._kept) > _MOST_KINDS:
            del self._kept[next(iter(self._kept))]
        rows = torch.randint(len(parts[0]), (count,), device=self.device)
        return [part.index_select(0, rows) for part in parts]
