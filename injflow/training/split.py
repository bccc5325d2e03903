"""The images that a run trains and validates on, and their codes."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from injflow.model.prior import Prior
from injflow.training.data import fits_on, is_symmetric, validation_mask

_CODE_PIXELS = 2**24
_MAX_CODES = 16_384
"""With `_CODE_PIXELS`, it bounds the time to decode and search a prior's codes. Round numbers, not tuned."""
_VALIDATION_PIXELS = 2**25
"""128 MB in single precision. A round number, not tuned."""


@dataclass(frozen=True)
class Stack:
    """Some of the user's images, standardised as they are fetched, so that a set on disk stays there.

    An entry of `order` past the end of `source` stands for the mirror image of an earlier one.
    """

    source: Tensor
    order: Tensor
    offset: Tensor
    scale: Tensor

    def __len__(self) -> int:
        return len(self.order)

    @property
    def mirrored(self) -> bool:
        return bool(self.order.max() >= len(self.source))

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        chosen = self.order[rows if isinstance(rows, slice) else rows.to(self.order.device)]
        images = self.source[chosen % len(self.source)].to(self.scale)
        mirrored = (chosen >= len(self.source)).to(images.device)[:, None, None, None]
        return torch.where(mirrored, images.flip(-1), images).sub_(self.offset).div_(self.scale)


@dataclass
class Split:
    """Standardised images in random order, on the device that trains."""

    training: Stack
    validation: Tensor
    seconds_to_encode: float
    _codes: tuple[Tensor, Tensor] | None = None

    @property
    def training_count(self) -> int:
        """How many of the user's images are trained on."""
        return len(self.training) // (2 if self.training.mirrored else 1)

    def codes(self, prior: Prior) -> tuple[Tensor, Tensor]:
        """The codes of both sets, computed once, so G must no longer change.

        A short budget would go on encoding a large set, so it gets the leading images that there is time for.
        """
        if self._codes is None:
            deadline, parts = time.monotonic() + self.seconds_to_encode, [prior.codes.clone()]
            for first in range(len(prior.codes), len(self.training), prior.flow.batch_size):
                if time.monotonic() > deadline:
                    break
                parts.append(prior.flow.encode(self.training[first : first + prior.flow.batch_size]))
            self._codes = torch.cat(parts), prior.encode(self.validation)
        return self._codes


def split(
    images: Tensor,
    subjects: np.ndarray | None,
    units: tuple[Tensor, Tensor],
    fraction: float,
    seed: int,
    mirror: bool | None,
) -> tuple[Stack, Tensor]:
    """The training and validation images, on the device of `units`, their offset and scale.

    Unless `mirror` says, mirror images are added where they look like the originals.
    """
    held_out = torch.from_numpy(validation_mask(len(images), subjects, fraction, seed))
    generator, device = torch.Generator().manual_seed(seed), units[1].device

    def shuffled(rows: Tensor) -> Tensor:
        return rows[torch.randperm(len(rows), generator=generator)]

    kept, held = shuffled((~held_out).nonzero()[:, 0]), shuffled(held_out.nonzero()[:, 0])
    if is_symmetric(images, kept, held) if mirror is None else mirror:
        kept = shuffled(torch.cat([kept, kept + len(images)]))
    validation = Stack(images, held, *units)[: max(16, _VALIDATION_PIXELS // images[0].numel())]
    if device.type == "cuda" and fits_on(device, images.nbytes):
        images, kept = images.to(device), kept.to(device)
    return Stack(images, kept, *units), validation


def code_count(count: int, pixels: int) -> int:
    """How many codes a prior keeps: as many as can be decoded and searched in a second or two."""
    return min(count, _MAX_CODES, max(256, _CODE_PIXELS // pixels))
