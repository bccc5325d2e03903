"""One convention for the phase of an MRI image whose coil maps were estimated, whichever method made it."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from injflow.core.posterior import Posterior
from injflow.physics.espirit import mixed, resized, to_image
from injflow.physics.specs import OperatorSpec
from injflow.physics.specs.coils import WithCoils


def with_common_phase(posterior: Posterior, operator: OperatorSpec) -> Posterior:
    """Move phase between each pixel's maps and its image, until the maps' product with the reference is positive.

    The data fix only the product of maps and image. A posterior without maps has used the operator's. With no stored
    `phase_reference`, the plain sum of the maps is made positive.
    """
    if not isinstance(operator, WithCoils) or not (operator.estimated_maps and operator.coils):
        return posterior
    like = posterior.mean.new_zeros((), dtype=posterior.mean.dtype.to_complex())
    if (maps := posterior.coil_maps) is None:
        given = _batch(operator.coil_maps, like)
        maps = mixed(torch.tensor(operator.unmixing).to(like), given)
    weights = torch.ones_like(maps[:1])
    if operator.phase_reference is not None:
        weights = to_image(resized(_batch(operator.phase_reference, like), maps.shape[2:]))
    angle = (weights.conj() * maps).sum(1, keepdim=True).angle().expand(len(posterior.mean), -1, -1, -1)
    phase = angle if posterior.phase is None else angle + posterior.phase
    return replace(posterior, phase=torch.exp(1j * phase).angle(), coil_maps=maps * torch.exp(-1j * angle))


def _batch(part: np.ndarray | None, like: Tensor) -> Tensor:
    """An operator's (K, h, w) or (B, K, h, w), as (1 or B, K, h, w)."""
    assert part is not None
    return torch.tensor(part.reshape(-1, *part.shape[-3:]), device="cpu").to(like)
