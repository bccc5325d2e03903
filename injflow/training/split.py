"""The images that a run trains and validates on, and their codes."""

import time
from dataclasses import dataclass

import torch
from torch import Tensor

from injflow.model.prior import Prior

_CODE_PIXELS = 2**24
_MAX_CODES = 16_384


@dataclass
class Split:
    """Standardised images, on the device that trains. The training images are in random order."""

    training: Tensor
    validation: Tensor
    seconds_to_encode: float
    _codes: tuple[Tensor, Tensor] | None = None

    def codes(self, prior: Prior) -> tuple[Tensor, Tensor]:
        """The codes of both sets, computed once, so G must no longer change.

        A short budget would go on encoding a large set, so it gets the leading images that there is time for.
        """
        if self._codes is None:
            deadline, parts = time.monotonic() + self.seconds_to_encode, [prior.codes.clone()]
            for batch in self.training[len(prior.codes) :].split(prior.flow.batch_size):
                if len(batch) == 0 or time.monotonic() > deadline:
                    break
                parts.append(prior.flow.encode(batch))
            self._codes = torch.cat(parts), prior.encode(self.validation)
        return self._codes


def code_count(images: Tensor) -> int:
    """How many codes a prior keeps: as many as can be decoded and searched in a second or two."""
    return min(len(images), _MAX_CODES, max(256, _CODE_PIXELS // images[0].numel()))
