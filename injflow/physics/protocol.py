"""What a guide or a calibration was made for, and whether a scan is of that kind."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from injflow.core.arrays import derived_seed
from injflow.core.noise_table import normal_numbers
from injflow.physics.noise_weights import noise_weights, white_responses
from injflow.physics.operators.base import LinearOperator
from injflow.physics.projection.aliases import every_alias

NOISE_MARGIN = 1.5
"""The noise may lie this factor above or below that of the scans that a protocol was taken from."""
SIGNATURE_SIZE = 16
"""Random projections in a signature. Guides and calibrations store them, so it must not change."""
_ROUNDING = 1e-3
"""The distance between unit signatures, or the relative change of noise, that is put down to rounding. Not tuned."""


@dataclass(frozen=True)
class Protocol:
    """The operators and noise levels that something was made for.

    An operator is known by its response to a fixed random image, so its class and its units do not matter.
    """

    signatures: Tensor
    """A row for each operator, on the CPU."""
    noise: tuple[float, float]
    """The lowest and highest noise, as a share of the response to a white image."""
    parts: Mapping[str, str] = field(default_factory=dict)
    """Descriptions of the operator's parts, where a file gave it. They serve only to name a difference."""

    @classmethod
    def of(cls, operator: LinearOperator, noise_std: Tensor, scale: Tensor, scans: int = 1) -> "Protocol":
        """That of some scans alone. The arguments are those of `noise_weights`.

        A signature is R A v, scaled to length 1, for a fixed white image v and a fixed random matrix R.
        """
        _, white_response, signal_to_noise = noise_weights(operator, noise_std, scale, scans)
        with every_alias():
            response = white_responses(operator, scale, "signature", 1)[0].flatten(1) / white_response[:, None]
        sketch = response @ normal_numbers(derived_seed("sketch"), (SIGNATURE_SIZE, response.shape[1]), scale).T
        signatures = (sketch / sketch.norm(dim=1, keepdim=True)).float().cpu()
        levels = signal_to_noise.rsqrt().cpu()
        return cls(signatures, (float(levels.min()), float(levels.max())))

    @classmethod
    def covering(cls, protocols: Iterable["Protocol"], parts: Mapping[str, str]) -> "Protocol":
        """The protocol that has all their operators, and noise within `NOISE_MARGIN` of theirs."""
        signatures, ranges = zip(*((each.signatures, each.noise) for each in protocols), strict=True)
        low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
        return cls(torch.cat(signatures).unique(dim=0), (low / NOISE_MARGIN, high * NOISE_MARGIN), parts)

    def difference(self, given: "Protocol", parts: Mapping[str, str]) -> str | None:
        """The end of a sentence that begins "it was made for", or None if this one covers the `given`."""
        distances = (self.signatures - given.signatures[:, None]).norm(dim=2)
        if distances.amin(1).max() > _ROUNDING:
            return f"another operator{_first_difference(self.parts, parts)}"
        least, most = given.noise
        low, high = self.noise
        if most > high * (1 + _ROUNDING):
            return f"another noise level: this scan's is {most / high:.3g} times the highest that it covers"
        if least < low * (1 - _ROUNDING):
            return f"another noise level: this scan's is {least / low:.3g} times the lowest that it covers"
        return None


def _first_difference(made_for: Mapping[str, str], given: Mapping[str, str]) -> str:
    if not (made_for and given):
        return ""
    for name in {**made_for, **given}:
        if made_for.get(name) != given.get(name):
            return f" ({name}: {made_for.get(name, 'none')} there, {given.get(name, 'none')} here)"
    return ""
