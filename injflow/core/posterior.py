"""What a reconstruction returns."""

from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Result:
    """Maps are (B, C, H, W), in the training images' units. Every tensor's first axis is the image.

    A point estimate has std = 0 and lower = upper = mean, and no draws or ELBO.
    """

    level: float
    mean: Tensor
    std: Tensor
    lower: Tensor
    upper: Tensor
    projection: Tensor
    naive: Tensor
    misfit: Tensor
    """(B,): the root mean square of (y − A x)/σ over the draws. It is near 1 where the model holds."""
    converged: Tensor
    """(B,), boolean."""
    calibrated: bool = False
    out_of_distribution: Tensor | None = None
    """(B,), boolean: whether the scan is unlike the prior's held-out images. `dpi` has no prior, and flags none."""
    ood_score: Tensor | None = None
    """(B,): the score behind that flag, as a multiple of its threshold."""
    gain: Tensor | None = None
    """(B,): the factor on A, where it was estimated."""
    elbo: Tensor | None = None
    """(B, steps)."""
    draws: Tensor | None = None
    """(B, K, C, H, W), not clipped."""
    latent: Tensor | None = None
    """(B, K, n): each draw's z."""
    log_prior: Tensor | None = None
    """(B, K): Lemma 8's value at each draw's F(z)."""

    def tensors(self) -> dict[str, Tensor]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}


def concatenate(results: list[Result], device: torch.device) -> Result:
    parts = [result.tensors() for result in results]
    joined: dict[str, Any] = {name: torch.cat([part[name] for part in parts]).to(device) for name in parts[0]}
    return Result(level=results[0].level, calibrated=results[0].calibrated, **joined)
